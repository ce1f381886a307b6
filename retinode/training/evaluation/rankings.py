"""The model beside another ranking of the same patients' genes: Exomiser's, or a clinician's top five."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import ranksums, wilcoxon

from retinode.errors import RetinodeError
from retinode.genes import GENES
from retinode.sheets import Row, Sheet, read_sheet
from retinode.training.cohort.listing import ALIASES, same_id
from retinode.training.evaluation import page
from retinode.training.evaluation.bootstrap import shares
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.exomiser import current_name, rank_in, read_exomiser
from retinode.training.evaluation.metrics import top_ks
from retinode.training.evaluation.page import Block, Cell
from retinode.training.evaluation.results import Part, Table

_ALIASES = {"patient_id": ALIASES["patient_id"], "gene": ["gene_symbol"]}
_CHOICE = re.compile(r"(?:gene|choice|rank|top)_?(\d+)")
_EXOMISER_FILE = re.compile(r"(.+?)(?:[-_]exomiser)?\.genes\.tsv", re.IGNORECASE)


@dataclass(frozen=True)
class Ranking:
    name: str
    ranks: Mapping[str, Mapping[str, int]]  # per patient, the rank of each gene named, in lower case

    @property
    def depth(self) -> int:
        return max(rank for genes in self.ranks.values() for rank in genes.values())


def read_ranking(path: Path) -> Ranking:
    """A sheet with a row per gene or per patient, or a folder with a genes TSV from Exomiser per patient."""
    ranks = _from_exomiser(path) if path.is_dir() else _from_sheet(read_sheet(path, ["patient_id"], _ALIASES))
    if not any(ranks.values()):
        raise RetinodeError(f"{path} ranks no gene. A folder must hold files named PATIENT_ID.genes.tsv.")
    return Ranking(path.name, ranks)


def _from_exomiser(folder: Path) -> dict[str, dict[str, int]]:
    ranks = {}
    for path in sorted(folder.iterdir()):
        if named := _EXOMISER_FILE.fullmatch(path.name):
            if (patient := same_id(named[1])) in ranks:
                raise RetinodeError(f"{folder} has two files for the patient of {path.name}. Keep one.")
            ranks[patient] = {each.gene.casefold(): each.rank for each in reversed(read_exomiser(path))}
    return ranks


def _from_sheet(sheet: Sheet) -> dict[str, dict[str, int]]:
    choices = {column: int(found[1]) for column in sheet.columns if (found := _CHOICE.fullmatch(column))}
    if not choices and not {"gene", "rank"} <= set(sheet.columns):
        raise RetinodeError(f"{sheet.path} needs the columns gene and rank, or gene_1, gene_2 and so on.")
    ranks: dict[str, dict[str, int]] = defaultdict(dict)
    for row in sheet.rows:
        patient = same_id(sheet.identifier(row, "patient_id"))
        if choices and patient in ranks:
            sheet.complain(row.number, "This patient has an earlier row. Give each reader a file.")
        for text, rank in _named(sheet, row, choices):
            gene = current_name(text).casefold()
            if gene in ranks[patient] and "moi" not in sheet.columns:  # Exomiser has a row per inheritance
                sheet.complain(
                    row.number, f"{text} is ranked twice for this patient. Give each reader a file."
                )
            ranks[patient][gene] = min(rank, ranks[patient].get(gene, rank))
    sheet.check()
    return dict(ranks)


def _named(sheet: Sheet, row: Row, choices: Mapping[str, int]) -> list[tuple[str, int]]:
    if choices:
        return [(row[column], rank) for column, rank in choices.items() if row[column]]
    return [(sheet.identifier(row, "gene"), rank_in(sheet, row, 1))]


def comparisons(cases: Cases, rankings: Sequence[Ranking]) -> Part:
    items = [
        item for number, each in enumerate(rankings, 1) for item in _compare(cases, each, f"ranking_{number}")
    ]
    return Part("Other rankings", items)


def _compare(everyone: Cases, ranking: Ranking, key: str) -> list[Block | Table]:
    cases = everyone.where(lambda case: same_id(case.patient) in ranking.ranks)
    if not cases:
        return [page.caution(f"{ranking.name} names none of the evaluated patients.")]
    # A list of five says nothing about sixth place, so the model gets no credit or blame for it either.
    beyond = ranking.depth + 1
    ours = np.minimum(cases.ranks, beyond)
    theirs = np.array(
        [ranking.ranks[same_id(case.patient)].get(case.label.casefold(), beyond) for case in cases]
    )
    ks = [k for k in top_ks(len(cases.classes)) if k < beyond]
    rows: dict[str, dict[str, Cell]] = {
        name: {
            **shares({f"top-{k} accuracy": own <= k for k in ks}, cases.families),
            "median rank": float(np.median(own)),
            "ranks it higher": int((own < other).sum()),
        }
        for name, own, other in (("model", ours, theirs), ("other ranking", theirs, ours))
    }
    tests = {
        "rank-sum, as in the paper": ranksums(ours, theirs).pvalue,
        "signed-rank, paired": wilcoxon(ours, theirs).pvalue if (ours != theirs).any() else 1,
    }
    caption = (
        f"The {len(cases)} of {len(everyone)} patients who are in {ranking.name}. On both sides, a gene "
        f"beyond place {ranking.depth} or not named counts as place {beyond}."
    )
    return [
        *_strange_names(cases, ranking),
        Table(key, "", rows, caption),
        Table(
            f"{key}_tests",
            "Wilcoxon test",
            {name: {"p": float(p)} for name, p in tests.items()},
            "Two-sided. The patients are the same, so the paired test suits better. Both count relatives as "
            "independent.",
        ),
    ]


def _strange_names(cases: Cases, ranking: Ranking) -> list[Block]:
    """A misspelt gene would count against the other ranking."""
    known = {name.casefold() for name in (*GENES, *cases.classes)}
    strange = sorted({gene.upper() for genes in ranking.ranks.values() for gene in genes.keys() - known})
    words = f"{ranking.name} has {len(strange)} name(s) of no known retinal gene, which count as wrong"
    return [page.caution(f"{words}, such as {', '.join(strange[:10])}.")] if strange else []
