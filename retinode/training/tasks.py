"""Training each task: fit, export, calibrate and measure, then put it in a bundle's folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from retinode.bundle import add_file, set_task
from retinode.findings import Modality, Task
from retinode.inference.engine import Engine
from retinode.inference.familiarity import fit_familiarity
from retinode.manifest import (
    QUALITY_CLASSES,
    SCREENER_CLASSES,
    Familiarity,
    GeneManifest,
    MacTelManifest,
    QualityManifest,
    ScreenerManifest,
)
from retinode.training import calibration, performance, severity
from retinode.training.ensembles import EnsembleTrainer
from retinode.training.examples import Examples, Indices, Origin, Split, patients_by_class
from retinode.training.export import export_multi_view
from retinode.training.fitting import fit
from retinode.training.networks import multi_view_classifier
from retinode.training.recipes import GeneRecipe, ImageRecipe, MacTelRecipe, Recipe
from retinode.training.scoring import Scored, ScoredPatients, patient_scores, score_volumes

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
        "gradable scans kept": test.labels == GRADABLE,
        "ungradable scans rejected": test.labels != GRADABLE,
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


def train_mactel(
    folder: Path,
    volumes: Split[Examples],
    classes: tuple[str, ...],
    recipe: MacTelRecipe,
    origin: Origin,
    seed: int,
) -> None:
    training = volumes.training
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        pooled = training.pooled(recipe.pooling, Path(scratch, "pooled"))
        network = fit(multi_view_classifier, pooled, len(classes), recipe, seed, "mactel")
    views, head = export_multi_view(network, recipe.pooling, training.pixels(0))
    served = Engine().load(views), Engine().load(head)
    scored = volumes.map(lambda each: score_volumes(*served, each))
    embeddings = scored.training.embeddings
    plane = severity.umap_plane(embeddings, recipe.umap_learning_rate)
    scale = severity.scale_graph(embeddings, severity.along_fitted_line(plane, training.labels))
    held_out = scored.calibration
    severity.check_tracks_grades(scale, held_out.embeddings, held_out.labels, recipe.least_scale_correlation)
    entry = MacTelManifest(
        trained_on_phantoms=origin.phantoms,
        data=origin.description,
        performance=performance.mactel_figures(scored.test),
        classes=classes,
        preparation=recipe.preparation,
        views=add_file(folder, "mactel-views.onnx", views),
        head=add_file(folder, "mactel-head.onnx", head),
        scale=add_file(folder, "mactel-scale.onnx", scale),
        familiarity=_familiarity(folder, "mactel", scored, recipe),
    )
    set_task(folder, Task.MACTEL, entry)


def _familiarity(folder: Path, name: str, scored: Split[Scored], recipe: Recipe) -> Familiarity:
    training, held_out = scored.training, scored.calibration
    return fit_familiarity(
        folder,
        name,
        training.embeddings,
        training.labels,
        held_out.embeddings,
        margin=recipe.familiarity_margin,
    )
