"""Exomiser's genes TSV, and an unvalidated way to re-rank it with a study's probabilities."""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from retinode.errors import RetinodeError
from retinode.findings import Findings
from retinode.sheets import Row, Sheet, as_plain_text, read_sheet
from retinode.training.cohort.labels import LabelError, gene_symbol

_SCORE = "exomiser_gene_combined_score"
_LAST_RANK = 1_000_000
_DOUBT = 0.05  # of the probability is spread evenly, so that a score near zero cannot bury a gene


@dataclass(frozen=True)
class Candidate:
    """A gene under one mode of inheritance."""

    gene: str
    rank: int
    score: float
    cells: Mapping[str, str]


@cache
def current_name(text: str) -> str:
    """A name that cannot be resolved stays as it is."""
    with suppress(LabelError):
        return gene_symbol(text) or text
    return text


def rank_in(sheet: Sheet, row: Row, otherwise: int) -> int:
    if "rank" not in sheet.columns:
        return otherwise
    with suppress(ValueError):
        if 1 <= (rank := float(row["rank"])) <= _LAST_RANK and rank.is_integer():
            return int(rank)
    sheet.complain(row.number, f"rank {row['rank']!r} is not a whole number from 1.")
    return otherwise


def read_exomiser(path: Path) -> list[Candidate]:
    """Best first. Older versions write no rank, so it follows from the scores."""
    sheet = read_sheet(path, ["gene_symbol", _SCORE])
    scored = sorted(((_score(sheet, row), row) for row in sheet.rows), key=lambda pair: -pair[0])
    candidates = [
        Candidate(
            current_name(sheet.identifier(row, "gene_symbol")),
            rank_in(sheet, row, place),
            score,
            {column: row[column] for column in sheet.columns if column != "rank"},
        )
        for place, (score, row) in enumerate(scored, 1)
    ]
    sheet.check()
    return sorted(candidates, key=lambda candidate: candidate.rank)


def _score(sheet: Sheet, row: Row) -> float:
    with suppress(ValueError):
        if 0 <= (score := float(row[_SCORE].replace(",", "."))) <= 1:
            return score
    sheet.complain(row.number, f"{_SCORE.upper()} {row[_SCORE]!r} is not a number from 0 to 1.")
    return 0


def read_findings(path: Path) -> Findings:
    file = path / "findings.json" if path.is_dir() else path
    try:
        return Findings.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise RetinodeError(f"{file} is not a findings.json from Retinode.") from error


def prioritise(candidates: Sequence[Candidate], probabilities: Mapping[str, float]) -> list[Candidate]:
    """Reorder the genes that the model knows among their own places, by the product of both scores.

    Its probabilities assume that the gene is one of its own. They say nothing about any other gene,
    which therefore keeps its place.
    """

    def product(candidate: Candidate) -> float:
        return candidate.score * ((1 - _DOUBT) * probabilities[candidate.gene] + _DOUBT / len(probabilities))

    known = iter(
        sorted((each for each in candidates if each.gene in probabilities), key=product, reverse=True)
    )
    return [next(known) if each.gene in probabilities else each for each in candidates]


def as_tsv(candidates: Sequence[Candidate], probabilities: Mapping[str, float], label: str) -> str:
    """Exomiser's columns, between the new rank and what it came from."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    columns = map(str.upper, candidates[0].cells)
    writer.writerow(["#RANK", *columns, "EXOMISER_RANK", "IMAGE_PROBABILITY", "RERANKING"])
    for rank, each in enumerate(candidates, 1):
        cells = map(as_plain_text, each.cells.values())
        writer.writerow([rank, *cells, each.rank, probabilities.get(each.gene), label])
    return text.getvalue()
