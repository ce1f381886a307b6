"""The demonstration bundle: every task, trained on phantoms with tiny networks."""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from retinode.bundle import MANIFEST_NAME, Bundle, set_task
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.genes import EYE2GENE_CLASSES
from retinode.inference.engine import Engine
from retinode.inference.models import GeneModel
from retinode.manifest import CHEW_GRADES, ImagePreparation, ViewPreparation
from retinode.training.calibration import calibrate_genes
from retinode.training.evaluation.card import write_card
from retinode.training.examples import Examples, Origin, Split
from retinode.training.mactel.recipe import MacTelRecipe, ScaleRecipe
from retinode.training.mactel.train import train_mactel
from retinode.training.phantom_cohort import (
    as_screened,
    draw_images,
    draw_volumes,
    gene_clinic,
    mactel_clinic,
    partly_faded,
    scanned_twice,
)
from retinode.training.recipes import Augmentation, GeneRecipe, ImageRecipe
from retinode.training.scoring import score_examples
from retinode.training.tasks import train_genes, train_screener

PHANTOMS = Origin("procedurally drawn phantoms with invented signs, not patients", phantoms=True)
FIRST_SEED = 1_000_000  # far above the seeds that people try, so that theirs are unseen
SEEDS_PER_CLINIC = 10_000

GENES = GeneRecipe(
    backbone="tiny-texture",
    preparation=ImagePreparation(size=64, resample="bilinear", centring="fovea"),
    members=5,
    epochs=30,
    batch_size=32,
    learning_rate=0.015,
    schedule="one-cycle",
    dropout=0.05,
    augmentation=Augmentation(flip=True, brightness=0.15, rotation_degrees=2, shift=0.03),
    familiarity_margin=2,
)
SCREENER = ImageRecipe(**GENES.model_dump(exclude={"coverage", "members"}))
MACTEL = MacTelRecipe(
    backbone="tiny",
    preparation=ViewPreparation(width_mm=3, centring="fovea"),
    pooling=(6, 8),
    epochs=30,
    batch_size=8,
    learning_rate=0.004,
    schedule="one-cycle",
    augmentation=Augmentation(flip=True, brightness=0.12, shift=0.03),
    familiarity_margin=2,
    hidden_units=32,
    ordinal_weight=2,
    scale=ScaleRecipe(neighbours=200, guided=True, least_correlation=0.95),
)


@dataclass(frozen=True)
class Plan:
    """How many phantoms are drawn, and how the networks learn from them."""

    per_gene: Split[int]
    others: Split[int]  # patients without a gene
    volumes: Split[int]
    repeated_eyes: int
    genes: GeneRecipe
    screener: ImageRecipe
    mactel: MacTelRecipe


PLAN = Plan(
    per_gene=Split(10, 3, 2),
    others=Split(160, 40, 40),
    volumes=Split(440, 40, 50),
    repeated_eyes=24,
    genes=GENES,
    screener=SCREENER,
    mactel=MACTEL,
)


def build_demonstration_bundle(folder: Path, plan: Plan) -> None:
    _claim(folder)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        _mactel(folder, plan, Path(scratch))
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        images = _images(plan, Path(scratch))
        train_genes(folder, images, EYE2GENE_CLASSES, plan.genes, PHANTOMS, seed=1)
        _calibrate_with_faded(folder, plan, Path(scratch))
        train_screener(folder, images[Modality.FAF].map(as_screened), plan.screener, PHANTOMS, seed=100)
    write_card(Bundle.open(folder))


def _claim(folder: Path) -> None:
    """Fail before minutes of training, and never replace a clinic's own models."""
    if (folder / MANIFEST_NAME).exists():
        tasks = Bundle.open(folder).manifest.tasks.values()
        if not all(entry.trained_on_phantoms for entry in tasks):
            raise RetinodeError(f"{folder} holds models that were trained on patients. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise RetinodeError(f"Cannot write to {folder}: {error.strerror}.") from error


def _images(plan: Plan, scratch: Path) -> dict[Modality, Split[Examples]]:
    """Held-out patients bring whole studies, since calibration must see what serving will."""
    drawn = Split(
        *(
            draw_images(
                gene_clinic(FIRST_SEED + clinic * SEEDS_PER_CLINIC, per_gene, others),
                plan.genes.preparation,
                scratch,
                whole_studies=clinic > 0,
            )
            for clinic, (per_gene, others) in enumerate(zip(plan.per_gene, plan.others, strict=True))
        )
    )
    return {modality: drawn.map(itemgetter(modality)) for modality in Modality}


def _calibrate_with_faded(folder: Path, plan: Plan, scratch: Path) -> None:
    """Plain phantoms all score near 100%, so sets fitted on them alone are empty at the slightest doubt.

    The limits of the familiar stay with the plain ones, or real images would fall within them.
    """
    bundle = Bundle.open(folder)
    assert bundle.manifest.genes
    model = GeneModel.load(bundle, bundle.manifest.genes, Engine.choose())
    phantoms = partly_faded(gene_clinic(FIRST_SEED + 7 * SEEDS_PER_CLINIC, plan.per_gene.calibration, 0))
    images = draw_images(phantoms, plan.genes.preparation, scratch, whole_studies=True)
    scored = {kind: score_examples(model.classifiers[kind].networks, each) for kind, each in images.items()}
    calibrations = calibrate_genes(scored, None, plan.genes.coverage)
    set_task(folder, Task.GENES, model.manifest.model_copy(update={"calibrations": calibrations}))


def _mactel(folder: Path, plan: Plan, scratch: Path) -> None:
    *parts, repeated = (
        mactel_clinic(FIRST_SEED + clinic * SEEDS_PER_CLINIC, count)
        for clinic, count in enumerate([*plan.volumes, plan.repeated_eyes], start=3)
    )
    draw = partial(draw_volumes, preparation=plan.mactel.preparation, folder=scratch)
    volumes = Split(*(draw(phantoms, as_served=clinic > 0) for clinic, phantoms in enumerate(parts)))
    repeats = draw(scanned_twice(repeated), as_served=True)
    entry = train_mactel(folder, volumes, repeats, CHEW_GRADES, plan.mactel, PHANTOMS, 200, scratch)
    set_task(folder, Task.MACTEL, entry)
