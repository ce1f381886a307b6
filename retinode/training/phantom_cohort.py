"""Cohorts of phantoms, drawn straight to examples through the preparation that serving uses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retinode.findings import EYES, Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.phantoms import Phantom, draw_bscans, draw_faf, draw_ir
from retinode.imaging.phantoms.bscans import RASTER_MM
from retinode.imaging.phantoms.phantom import CHEW_GRADES, chance
from retinode.imaging.preparation import crop_view, resize, view_offsets_mm
from retinode.manifest import SCREENER_CLASSES, ImagePreparation, ViewPreparation
from retinode.training.examples import UNLISTED, Examples, ExampleWriter
from retinode.training.progress import track

# The networks read images so small that drawing them at full size would only cost time.
EN_FACE_PIXELS = 192
COLUMNS = (256, 384, 512)
FOVEAL_LINES = (-1, 0, 1, 2)
IMAGE_RASTERS = (25, 49, 49, 97, 261)
VIEW_RASTERS = (49, 49, 49, 97)


def gene_clinic(first_seed: int, per_gene: int, others: int) -> list[Phantom]:
    """Patients for each gene, then others with a healthy eye or a look-alike. Half also have MacTel."""
    genes = [*EYE2GENE_CLASSES * per_gene, *[None] * others]
    phantoms = []
    for seed, gene in enumerate(genes, first_seed):
        rng = chance(seed, "clinic")
        severity = rng.uniform(0, CHEW_GRADES) if rng.random() < 0.5 else None
        phantoms.append(_patient(seed, gene, severity))
    return phantoms


def mactel_clinic(first_seed: int, count: int) -> list[Phantom]:
    """Severities spread evenly, and a few eyes without MacTel. Most patients also have a gene's signs."""
    without = count // 20
    severities = np.linspace(0, CHEW_GRADES, count - without, endpoint=False).tolist()
    phantoms = []
    for seed, severity in enumerate([*[None] * without, *severities], first_seed):
        rng = chance(seed, "clinic")
        gene = str(rng.choice(EYE2GENE_CLASSES)) if rng.random() < 0.75 else None
        phantoms.append(_patient(seed, gene, severity))
    return phantoms


def _patient(seed: int, gene: str | None, severity: float | None) -> Phantom:
    rng = chance(seed, "patient")
    return Phantom(seed, gene, lookalike=rng.random() < (0.03 if gene else 0.4), mactel_severity=severity)


def draw_images(
    phantoms: Sequence[Phantom], preparation: ImagePreparation, folder: Path, *, whole_studies: bool
) -> dict[Modality, Examples]:
    """Labelled by gene. Short of whole studies, a patient gives one eye's FAF, IR and one foveal B-scan."""
    writers = {modality: ExampleWriter(folder / f"{modality}-{phantoms[0].seed}") for modality in Modality}
    for phantom in track(phantoms, "drawing images"):
        rng = chance(phantom.seed, "protocol")
        label = EYE2GENE_CLASSES.index(phantom.gene) if phantom.gene else UNLISTED
        lines = FOVEAL_LINES if whole_studies else (rng.choice(FOVEAL_LINES),)
        offsets = np.multiply(lines, rng.choice([-1, 1]) * RASTER_MM / (rng.choice(IMAGE_RASTERS) - 1))
        for eye in EYES if whole_studies else (EYES[rng.integers(2)],):
            drawn = {
                Modality.FAF: [draw_faf(phantom, eye, EN_FACE_PIXELS)],
                Modality.IR: [draw_ir(phantom, eye, EN_FACE_PIXELS)],
                Modality.OCT: list(draw_bscans(phantom, eye, offsets.tolist(), COLUMNS[0])),
            }
            for modality, images in drawn.items():
                for image in images:
                    writers[modality].add(resize(image, preparation), label, phantom.seed)
    return {modality: writer.finish() for modality, writer in writers.items()}


def as_screened(faf: Examples) -> Examples:
    """The same images, labelled by whether they show any gene's disease."""
    other, ird = map(SCREENER_CLASSES.index, ("other", "IRD"))
    return replace(faf, labels=np.where(faf.labels == UNLISTED, other, ird))


def draw_volumes(phantoms: Sequence[Phantom], preparation: ViewPreparation, folder: Path) -> Examples:
    """One eye of each patient, labelled by Chew grade. An eye without MacTel has none of its features."""
    writer = ExampleWriter(folder / f"volumes-{phantoms[0].seed}")
    for phantom in track(phantoms, "drawing volumes"):
        rng = chance(phantom.seed, "protocol")
        step, columns = RASTER_MM / (rng.choice(VIEW_RASTERS) - 1), int(rng.choice(COLUMNS))
        nearest = np.round(np.divide(view_offsets_mm(preparation.views), step))
        lines, line_of_view = np.unique(nearest, return_inverse=True)
        bscans = draw_bscans(phantom, EYES[rng.integers(2)], (lines * step).tolist(), columns)
        crops = np.stack([crop_view(bscan, preparation, RASTER_MM / columns) for bscan in bscans])
        writer.add(crops[line_of_view], phantom.grade or 0, phantom.seed)
    return writer.finish()
