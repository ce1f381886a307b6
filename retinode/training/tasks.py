"""Training each task: fit, export, calibrate and measure, then put it in a bundle's folder."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from retinode.bundle import add_file, set_task
from retinode.findings import Modality, Task
from retinode.inference.engine import Engine
from retinode.inference.familiarity import fit_familiarity
from retinode.manifest import (
    SCREENER_CLASSES,
    Ensemble,
    Familiarity,
    GeneManifest,
    MacTelManifest,
    ScreenerManifest,
)
from retinode.training import calibration, performance, severity
from retinode.training.examples import Examples, Origin, Split
from retinode.training.export import export_image_classifier, export_multi_view
from retinode.training.fitting import fit
from retinode.training.networks import image_classifier, multi_view_classifier
from retinode.training.recipes import GeneRecipe, ImageRecipe, MacTelRecipe, Recipe
from retinode.training.scoring import Scored, patient_scores, score_examples, score_volumes

CHECKED_IMAGES = 8  # on which an exported graph must match Keras


def train_genes(
    folder: Path,
    images: Mapping[Modality, Split[Examples]],
    classes: tuple[str, ...],
    recipe: GeneRecipe,
    origin: Origin,
    seed: int,
) -> None:
    ensembles, held_out, test = {}, {}, {}
    for index, (modality, split) in enumerate(images.items()):
        ensembles[modality], scored = _train_ensemble(
            folder, f"genes-{modality}", split, len(classes), recipe, seed + index * recipe.members
        )
        held_out[modality], test[modality] = scored.calibration, scored.test
    prior = calibration.log_prior((split.training for split in images.values()), len(classes))
    calibrations = calibration.calibrate_genes(held_out, prior, recipe.coverage)
    entry = GeneManifest(
        trained_on_phantoms=origin.phantoms,
        data=origin.description,
        performance=performance.gene_figures(test, calibrations),
        classes=classes,
        preparation=recipe.preparation,
        ensembles=ensembles,
        calibrations=calibrations,
    )
    set_task(folder, Task.GENES, entry)


def train_screener(
    folder: Path, faf: Split[Examples], recipe: ImageRecipe, origin: Origin, seed: int
) -> None:
    ensemble, scored = _train_ensemble(folder, "screener", faf, len(SCREENER_CLASSES), recipe, seed)
    threshold = calibration.screener_threshold(patient_scores({Modality.FAF: scored.calibration}))
    entry = ScreenerManifest(
        trained_on_phantoms=origin.phantoms,
        data=origin.description,
        performance=performance.screener_figures(patient_scores({Modality.FAF: scored.test}), threshold),
        preparation=recipe.preparation,
        ensemble=ensemble,
        threshold=threshold,
    )
    set_task(folder, Task.SCREENER, entry)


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


def _train_ensemble(
    folder: Path, name: str, images: Split[Examples], classes: int, recipe: ImageRecipe, first_seed: int
) -> tuple[Ensemble, Split[Scored]]:
    graphs = {}
    for member in range(recipe.members):
        label = f"{name}-{member + 1}"
        network = fit(image_classifier, images.training.listed(), classes, recipe, first_seed + member, label)
        graphs[label] = export_image_classifier(network, images.training.pixels(slice(CHECKED_IMAGES)))
    networks = [Engine().load(graph) for graph in graphs.values()]
    scored = images.map(lambda each: score_examples(networks, each))
    ensemble = Ensemble(
        graphs=tuple(add_file(folder, f"{label}.onnx", graph) for label, graph in graphs.items()),
        familiarity=_familiarity(folder, name, scored, recipe),
    )
    return ensemble, scored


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
