"""From scored cases to an evaluation's page, tables and predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from retinode.findings import Figure, Task
from retinode.training.evaluation import accuracy, averaging, binary, page, results, sets
from retinode.training.evaluation.bootstrap import RESAMPLES, Estimate
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.embeddings import embeddings
from retinode.training.evaluation.page import Cell
from retinode.training.evaluation.rankings import Ranking, comparisons
from retinode.training.evaluation.results import Part
from retinode.training.evaluation.subgroups import subgroups
from retinode.training.performance import GATE_FIGURES, quoted_ks

_TITLES = {Task.GENES: "Gene model", Task.SCREENER: "IRD screener", Task.QUALITY: "Quality gate"}
_FEW_FAMILIES = 30


@dataclass(frozen=True)
class Trial:
    """What was scored, and how."""

    task: Task
    everyone: Cases
    validation: Cases
    columns: Sequence[str]  # of the cohort, for subgroups
    account: Sequence[str]  # what preparation left out
    source: str  # the cohort and the model, in a sentence
    about: Mapping[str, object]  # the same for programs
    has_phantoms: bool


def write_report(trial: Trial, out: Path, rankings: Sequence[Ranking], *, with_umap: bool) -> list[Figure]:
    """Gives the figures that a report would quote."""
    cases = trial.everyone.listed()
    results.write_predictions(out / "predictions.csv", cases)
    results.write_image_predictions(out / "image_predictions.csv", trial.everyone)
    if trial.task is Task.GENES:
        results.write_predictions(out / "raw_predictions.csv", cases, raw=True)
        results.write_predictions(out / "unlisted_predictions.csv", trial.everyone.unlisted())
        overall = accuracy.overall(cases)
        quoted = {f"top-{k} accuracy": len(cases) for k in quoted_ks(len(cases.classes))}
        shown = [*quoted, "balanced accuracy", "macro AUROC"]
        parts = [
            accuracy.by_class(cases),
            averaging.by_modality(cases, trial.validation),
            subgroups(cases, trial.columns, accuracy.in_brief),
            sets.calibration(cases, trial.validation),
            averaging.ensembles(cases),
            accuracy.unlisted_genes(cases, trial.everyone.unlisted()),
            comparisons(cases, rankings),
            embeddings(trial.everyone, with_umap=with_umap),
        ]
    else:
        overall = binary.overall(cases)
        quoted = {"sensitivity": int(cases.labels.sum()), "specificity": int((cases.labels == 0).sum())}
        shown = [*quoted, "AUROC"]
        parts = [
            binary.operating_point(cases),
            binary.by_modality(cases),
            subgroups(cases, trial.columns, binary.in_brief),
        ]
    served, families = overall.rows["served"], len(set(cases.families))
    counts = {"patients": len({case.patient for case in cases}), "families": families}
    tiles: dict[str, Cell] = {"scans" if trial.task is Task.QUALITY else "patients": len(cases)}
    tiles |= {name: served[name] for name in shown}
    method = page.text(
        f"Intervals come from {RESAMPLES:,} resamples of the {families} families, unless marked "
        "exact. A share of 0 or 1 gets an exact interval, as resampling would claim certainty. "
        "Resamples lose classes that have few patients, so intervals of means over classes are then rough."
    )
    parts = [
        Part("Overall", [*_cautions(trial, families), page.tiles(tiles), overall]),
        *parts,
        Part("Data", [method, page.preformatted(trial.account)]),
    ]
    about = {"task": trial.task, **trial.about, "phantoms": trial.has_phantoms, **counts}
    results.write_results(out, f"{_TITLES[trial.task]}: evaluation", trial.source, about, parts)
    names = GATE_FIGURES if trial.task is Task.QUALITY else {}
    return [
        Figure(name=names.get(name, name), value=found.value, interval=found.interval, patients=count)
        for name, count in quoted.items()
        if isinstance(found := served[name], Estimate) and found.value is not None
    ]


def _cautions(trial: Trial, families: int) -> list[page.Block]:
    cautions = {
        "These cases are phantoms. The figures say nothing about patients.": trial.has_phantoms,
        "The model was fitted on phantoms, and is a demonstration.": (
            trial.everyone.members[0].model.trained_on_phantoms and not trial.has_phantoms
        ),
        f"With only {families} families, even the intervals are rough.": families < _FEW_FAMILIES,
    }
    return [page.caution(words) for words, applies in cautions.items() if applies]
