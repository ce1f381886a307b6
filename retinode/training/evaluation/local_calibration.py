"""`retinode calibrate`: fitting a finished bundle's sets and thresholds on a site's own patients."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.inference.engine import Engine
from retinode.inference.familiarity import fit_familiarity
from retinode.inference.models import Classifier
from retinode.manifest import SCREENER_CLASSES, Ensemble, GeneManifest, ScreenerManifest, TaskManifest
from retinode.training import calibration
from retinode.training.cohort.ledger import record_roles
from retinode.training.cohort.listing import Role
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.splitting import shuffled
from retinode.training.cohort.uses import CohortFile, account, held_out
from retinode.training.evaluation import recording
from retinode.training.evaluation.card import describe_calibration
from retinode.training.evaluation.cases import classes_of
from retinode.training.precision import with_precision_trial
from retinode.training.scoring import Scored, patient_scores, score_examples

DEFAULT_COVERAGE = 0.9


class TooFewError(RetinodeError):
    """The cohort cannot calibrate one task, though it may suit another."""


@dataclass(frozen=True)
class Calibrated:
    bundle: Bundle
    lines: list[str]  # what was done, for the user


def calibrate_task(
    bundle: Bundle, file: CohortFile, task: Task, coverage: float | None = None, visits: int | None = 1
) -> Calibrated:
    """`visits` is for genes: the screener always reads one. With no `coverage`, the bundle's stays."""
    before = recording.entry_for(bundle, task)
    if not isinstance(before, GeneManifest | ScreenerManifest):
        raise RetinodeError("Only the tasks genes and screener are calibrated.")
    recording.check_changeable(bundle)
    classes, ensembles = classes_of(before), before.ensembles
    _check_enough(task, classes, {source.patient: source.label for source in file.listing(task).sources})
    with TemporaryDirectory(ignore_cleanup_errors=True) as work:
        whole = file.prepare(task, before.preparation, bundle, Path(work))
        usable = held_out(file, whole, bundle, Role.VALIDATION).where(
            lambda entry: entry.modality in ensembles and entry.label in classes
        )
        cohort = calibration.as_served(usable, visits if task is Task.GENES else 1)
        _check_enough(task, classes, {entry.patient: entry.label for entry in cohort.entries})
        return _calibrate(bundle, task, before, cohort, coverage, visits)


def _calibrate(
    bundle: Bundle,
    task: Task,
    before: GeneManifest | ScreenerManifest,
    cohort: Cohort,
    coverage: float | None,
    visits: int | None,
) -> Calibrated:
    classes, ensembles = classes_of(before), before.ensembles
    becomes_demonstration = _becomes_demonstration(before, cohort)
    images = _score(bundle, ensembles, cohort, classes)

    after: TaskManifest
    if isinstance(before, GeneManifest):
        after, lines = _fit_genes(before, images, coverage, visits)
    else:
        threshold = calibration.screener_threshold(patient_scores(images))
        after = before.model_copy(update={"threshold": threshold})
        lines = [
            f"Threshold {threshold:.3f}, from {len(cohort.present)} patients; it was {before.threshold:.3f}."
        ]
    if after != before and before.performance:
        after = recording.with_figures(after, ())
        lines.append(
            "Reports no longer quote the earlier figures. Measure again with `retinode evaluate --record`."
        )
    if becomes_demonstration:
        lines.append(
            "These are phantoms, so the bundle is now a demonstration. Import it again for patients."
        )

    familiar = {
        modality: _with_references(bundle, f"{task}-{modality}", ensemble, images.get(modality), cohort)
        for modality, ensemble in ensembles.items()
    }
    if fitted := [modality.name for modality in ensembles if familiar[modality] != ensembles[modality]]:
        lines.append(
            f"Stored reference cases for {', '.join(fitted)}, so that an unfamiliar scan is flagged."
        )
    roles = dict.fromkeys(cohort.present, Role.VALIDATION)
    changes = {
        **({"ensembles": familiar} if task is Task.GENES else {"ensemble": familiar[Modality.FAF]}),
        "seen": record_roles(bundle.folder, task, cohort, roles, before.seen),
        "trained_on_phantoms": before.trained_on_phantoms or becomes_demonstration,
    }
    validation = {modality: cohort.examples(modality, classes) for modality in cohort.modalities}
    after = with_precision_trial(bundle.folder, after.model_copy(update=changes), validation)
    return Calibrated(recording.save(bundle, task, after), [*account(cohort), *lines])


def _check_enough(task: Task, classes: tuple[str, ...], label_of: Mapping[str, str]) -> None:
    counts, needed = Counter(label_of.values()), calibration.MIN_PATIENTS
    if task is Task.SCREENER and min(counts[name] for name in SCREENER_CLASSES) < needed:
        found = " and ".join(f"{counts[name]} {name}" for name in SCREENER_CLASSES)
        raise TooFewError(
            f"The screener needs {needed} held-out patients of each class, and there are {found}."
        )
    if (listed := sum(counts[name] for name in classes)) < needed:
        raise TooFewError(
            f"The gene model needs {needed} held-out patients of its classes, and there are {listed}."
        )


def _becomes_demonstration(entry: TaskManifest, cohort: Cohort) -> bool:
    """Sets from phantoms promise nothing for patients. An import can be repeated; training is dearer."""
    if entry.trained_on_phantoms or not recording.has_phantoms(cohort):
        return False
    if entry.class_patients:
        raise RetinodeError("This model was trained on patients, and phantoms cannot calibrate it.")
    return True


def _score(
    bundle: Bundle, ensembles: Mapping[Modality, Ensemble], cohort: Cohort, classes: tuple[str, ...]
) -> dict[Modality, Scored]:
    engine = Engine.choose()
    return {
        modality: score_examples(
            Classifier.load(bundle, ensembles[modality], engine).networks, cohort.examples(modality, classes)
        )
        for modality in cohort.modalities
    }


def _fit_genes(
    entry: GeneManifest, images: Mapping[Modality, Scored], coverage: float | None, visits: int | None
) -> tuple[GeneManifest, list[str]]:
    """An earlier calibration that makes the same promise stays, where these patients cannot replace it."""
    coverage = coverage or next((each.coverage for each in entry.calibrations.values()), DEFAULT_COVERAGE)
    counts = [entry.class_patients.get(name, 0) for name in entry.classes]
    fitted = calibration.calibrate_genes(
        images, calibration.log_shares(counts) if any(counts) else None, coverage, visits
    )
    if not fitted:
        raise TooFewError(f"No modality has the {calibration.MIN_PATIENTS} held-out patients that it needs.")
    lines = [f"{name}: {describe_calibration(each)}." for name, each in fitted.items()]
    kept = {}
    for name, each in entry.calibrations.items():
        if name not in fitted and (each.coverage, each.visits) == (coverage, visits):
            kept[name] = each
            lines.append(f"{name}: too few patients, so the earlier calibration stays.")
        elif name not in fitted:
            lines.append(f"{name}: too few patients, so it now gets model scores and no set.")
    return entry.model_copy(update={"calibrations": fitted | kept}), lines


def _with_references(
    bundle: Bundle, name: str, ensemble: Ensemble, scored: Scored | None, cohort: Cohort
) -> Ensemble:
    """An imported network has no training cases, so half these families stand in; half set the limit."""
    if ensemble.familiarity or scored is None:
        return ensemble
    families = [cohort.family_of[cohort.patients[number]] for number in scored.patients]
    if len(set(families)) < calibration.MIN_PATIENTS:
        return ensemble
    stored = np.isin(families, shuffled(sorted(set(families)), 0)[::2])
    familiarity = fit_familiarity(
        bundle.folder,
        name,
        scored.embeddings[stored],
        scored.labels[stored],
        scored.embeddings[~stored],
    )
    return ensemble.model_copy(update={"familiarity": familiarity})
