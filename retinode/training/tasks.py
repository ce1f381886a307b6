"""Training the tasks that read single images: fit, export, calibrate, measure and put in a folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retinode.bundle import set_task
from retinode.findings import Modality, Task
from retinode.manifest import (
    QUALITY_CLASSES,
    SCREENER_CLASSES,
    GeneManifest,
    QualityManifest,
    ScreenerManifest,
)
from retinode.training import calibration, performance
from retinode.training.ensembles import EnsembleTrainer
from retinode.training.examples import Examples, Indices, Origin, Split, patients_by_class
from retinode.training.recipes import GeneRecipe, ImageRecipe
from retinode.training.scoring import Scored, ScoredPatients, patient_scores

GRADABLE = QUALITY_CLASSES.index("gradable")


def train_genes(
    folder: Path,
    images: Mapping[Modality, Split[Examples]],
    classes: tuple[str, ...],
    recipe: GeneRecipe,
    origin: Origin,
    seed: int,
    work: Path | None = None,
) -> None:
    trainer = EnsembleTrainer(folder, recipe, len(classes), seed, work)
    trained = {kind: trainer.train(f"genes-{kind}", kind, split) for kind, split in images.items()}
    prior = calibration.log_prior((split.training for split in images.values()), len(classes))
    held_out = {modality: each.calibration for modality, each in trained.items()}
    calibrations = calibration.calibrate_genes(held_out, prior, recipe.coverage)
    test = {modality: each.test for modality, each in trained.items()}
    entry = GeneManifest(
        **_provenance(images.values(), classes, recipe, origin, seed),
        performance=performance.gene_figures(test, calibrations),
        classes=classes,
        ensembles={modality: each.ensemble for modality, each in trained.items()},
        calibrations=calibrations,
    )
    set_task(folder, Task.GENES, entry)


def train_screener(
    folder: Path,
    faf: Split[Examples],
    recipe: ImageRecipe,
    origin: Origin,
    seed: int,
    work: Path | None = None,
) -> None:
    trainer = EnsembleTrainer(folder, recipe, len(SCREENER_CLASSES), seed, work)
    trained = trainer.train("screener", Modality.FAF, faf)
    threshold = calibration.screener_threshold(patient_scores({Modality.FAF: trained.calibration}))
    entry = ScreenerManifest(
        **_provenance([faf], SCREENER_CLASSES, recipe, origin, seed),
        performance=performance.screener_figures(patient_scores({Modality.FAF: trained.test}), threshold),
        ensemble=trained.ensemble,
        threshold=threshold,
    )
    set_task(folder, Task.SCREENER, entry)


def train_quality(
    folder: Path,
    images: Mapping[Modality, Split[Examples]],
    recipe: ImageRecipe,
    origin: Origin,
    seed: int,
    work: Path | None = None,
) -> None:
    """Each scan is judged alone. It has no familiarity, since the scans to reject are the strange ones."""
    trainer = EnsembleTrainer(folder, recipe, len(QUALITY_CLASSES), seed, work)
    trained = {
        kind: trainer.train(f"quality-{kind}", kind, split, familiarity=False)
        for kind, split in images.items()
    }
    held_out, _ = _scans([each.calibration for each in trained.values()])
    threshold = calibration.screener_threshold(held_out)  # both tasks pass their second class
    test, patients = _scans([each.test for each in trained.values()])
    is_right = (test.scores[:, GRADABLE] >= threshold) == (test.labels == GRADABLE)
    figures = {
        performance.GATE_FIGURES["sensitivity"]: test.labels == GRADABLE,
        performance.GATE_FIGURES["specificity"]: test.labels != GRADABLE,
    }
    entry = QualityManifest(
        **_provenance(images.values(), QUALITY_CLASSES, recipe, origin, seed),
        performance=tuple(
            performance.share(name, is_right[among], len(set(patients[among])))
            for name, among in figures.items()
            if among.any()
        ),
        ensembles={modality: each.ensemble for modality, each in trained.items()},
        threshold=threshold,
    )
    set_task(folder, Task.QUALITY, entry)


def _scans(scored: Sequence[Scored]) -> tuple[ScoredPatients, Indices]:
    """Every modality's scans, each counted as a case of its own, and whose they are."""
    scores = np.concatenate([each.probabilities.mean(axis=1) for each in scored])
    cases = ScoredPatients(scores, np.concatenate([each.labels for each in scored]))
    return cases, np.concatenate([each.patients for each in scored])


def _provenance(
    images: Iterable[Split[Examples]], classes: Sequence[str], recipe: ImageRecipe, origin: Origin, seed: int
) -> dict[str, Any]:
    patients = patients_by_class(split.training for split in images)
    return {
        "trained_on_phantoms": origin.phantoms,
        "data": origin.description,
        "recipe": recipe.as_used() | {"seed": seed},
        "class_patients": {name: patients[label] for label, name in enumerate(classes)},
        "preparation": recipe.preparation,
    }
