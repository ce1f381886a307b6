"""The demonstration bundle: every task, trained on phantoms with tiny networks."""

from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from retinode.bundle import MANIFEST_NAME, Bundle
from retinode.errors import RetinodeError
from retinode.findings import Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.manifest import CHEW_GRADES, ImagePreparation, ViewPreparation
from retinode.training.examples import Examples, Origin, Split
from retinode.training.phantom_cohort import (
    as_screened,
    draw_images,
    draw_volumes,
    gene_clinic,
    mactel_clinic,
)
from retinode.training.recipes import Augmentation, GeneRecipe, ImageRecipe, MacTelRecipe
from retinode.training.tasks import train_genes, train_mactel, train_screener

PHANTOMS = Origin("procedurally drawn phantoms with invented signs, not patients", phantoms=True)
FIRST_SEED = 1_000_000  # far above the seeds that people try, so that theirs are unseen
SEEDS_PER_CLINIC = 10_000

GENES = GeneRecipe(
    backbone="tiny-texture",
    preparation=ImagePreparation(size=64, resample="bilinear"),
    members=5,
    epochs=30,
    batch_size=32,
    learning_rate=0.015,
    schedule="one-cycle",
    dropout=0.05,
    augmentation=Augmentation(flip=True, brightness=0.15, rotation_degrees=2, shift=0.03),
    familiarity_margin=2,
    coverage=0.99,  # phantoms are so easy that a 90% set would be empty for one in ten
)
SCREENER = ImageRecipe(**GENES.model_dump(exclude={"coverage", "members"}))
MACTEL = MacTelRecipe(
    backbone="tiny",
    preparation=ViewPreparation(width_mm=3),
    pooling=(6, 8),
    epochs=30,
    batch_size=8,
    learning_rate=0.004,
    schedule="one-cycle",
    augmentation=Augmentation(flip=True, brightness=0.12, shift=0.03),
    familiarity_margin=2,
    ordinal=True,
    umap_learning_rate=0.003,
    least_scale_correlation=0.95,
)


@dataclass(frozen=True)
class Plan:
    """How many phantoms are drawn, and how the networks learn from them."""

    per_gene: Split[int]
    others: Split[int]  # patients without a gene
    volumes: Split[int]
    genes: GeneRecipe
    screener: ImageRecipe
    mactel: MacTelRecipe


PLAN = Plan(
    per_gene=Split(10, 3, 2),
    others=Split(160, 40, 40),
    volumes=Split(420, 70, 70),
    genes=GENES,
    screener=SCREENER,
    mactel=MACTEL,
)


def build_demonstration_bundle(folder: Path, plan: Plan) -> None:
    _claim(folder)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        images = _images(plan, Path(scratch))
        train_genes(folder, images, EYE2GENE_CLASSES, plan.genes, PHANTOMS, seed=1)
        train_screener(folder, images[Modality.FAF].map(as_screened), plan.screener, PHANTOMS, seed=100)
        train_mactel(folder, _volumes(plan, Path(scratch)), CHEW_GRADES, plan.mactel, PHANTOMS, seed=200)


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


def _volumes(plan: Plan, scratch: Path) -> Split[Examples]:
    clinics = (
        mactel_clinic(FIRST_SEED + clinic * SEEDS_PER_CLINIC, count)
        for clinic, count in enumerate(plan.volumes, start=3)
    )
    return Split(*(draw_volumes(phantoms, plan.mactel.preparation, scratch) for phantoms in clinics))
