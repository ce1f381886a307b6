"""Cohorts of phantoms, drawn straight to examples through the preparation that serving uses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from retinode.findings import EYES, Eye, Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.phantoms import Phantom, draw_bscans, draw_faf, draw_ir
from retinode.imaging.phantoms.bscans import RASTER_MM
from retinode.imaging.phantoms.phantom import CHEW_GRADES, chance
from retinode.imaging.preparation import prepare_views, resize
from retinode.imaging.scans import DicomFile, Frame, Grey, Volume
from retinode.manifest import SCREENER_CLASSES, ImagePreparation, ViewPreparation
from retinode.training.examples import UNLISTED, Examples, ExampleWriter
from retinode.training.progress import track

# The networks read images so small that drawing them at full size would only cost time.
EN_FACE_PIXELS = 192
IMAGE_COLUMNS = 256
FOVEAL_LINES = (-1, 0, 1, 2)
IMAGE_RASTERS = (25, 49, 49, 97, 261)
VIEW_RASTERS = (49, 49, 49, 97)
VIEW_COLUMNS = (256, 384, 512)
TRAINING_COLUMNS = (160, 192, 256)
FINDER_ERROR_MM = (0.04, 0.1)  # up and across

OFF_CENTRE_SHARE = 0.25
MOST_OFF_CENTRE_MM = 0.8  # each way
FADED = (0.5, 0.9)  # the range of expression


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
    """Severities spread evenly, and a few eyes without MacTel. Most patients also have a gene's signs.

    Those fixate centrally: their pit is often hidden, and the views would then miss what they are graded on.
    """
    without = count // 20
    severities = np.linspace(0, CHEW_GRADES, count - without, endpoint=False).tolist()
    phantoms = []
    for seed, severity in enumerate([*[None] * without, *severities], first_seed):
        rng = chance(seed, "clinic")
        gene = str(rng.choice(EYE2GENE_CLASSES)) if rng.random() < 0.75 else None
        patient = _patient(seed, gene, severity)
        phantoms.append(replace(patient, fovea_offset_mm=(0.0, 0.0)) if gene else patient)
    return phantoms


def partly_faded(phantoms: Sequence[Phantom]) -> list[Phantom]:
    """Every other one has signs that are faint or missing, so that some genes are in doubt."""
    return [
        replace(each, expression=chance(each.seed, "fading").uniform(*FADED)) if each.seed % 2 else each
        for each in phantoms
    ]


def scanned_twice(phantoms: Sequence[Phantom]) -> list[Phantom]:
    """The same disease, with new noise, exposure and alignment."""
    return [replace(each, visit=visit) for each in phantoms for visit in (0, 1)]


def _patient(seed: int, gene: str | None, severity: float | None) -> Phantom:
    rng = chance(seed, "patient")
    lookalike = rng.random() < (0.03 if gene else 0.4)
    reach = MOST_OFF_CENTRE_MM if rng.random() < OFF_CENTRE_SHARE else 0
    nasal, superior = rng.uniform(-reach, reach, 2).tolist()
    return Phantom(seed, gene, lookalike, severity, fovea_offset_mm=(nasal, superior))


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
        if preparation.centring == "fovea":  # where it was put, since finding it would take 15 more B-scans
            offsets += phantom.fovea_offset_mm[1]
        for eye in EYES if whole_studies else (EYES[rng.integers(2)],):
            drawn = {
                Modality.FAF: [draw_faf(phantom, eye, EN_FACE_PIXELS)],
                Modality.IR: [draw_ir(phantom, eye, EN_FACE_PIXELS)],
                Modality.OCT: list(draw_bscans(phantom, eye, offsets.tolist(), IMAGE_COLUMNS)),
            }
            for modality, images in drawn.items():
                for image in images:
                    writers[modality].add(resize(image, preparation), label, phantom.seed)
    return {modality: writer.finish() for modality, writer in writers.items()}


def as_screened(faf: Examples) -> Examples:
    """The same images, labelled by whether they show any gene's disease."""
    other, ird = map(SCREENER_CLASSES.index, ("other", "IRD"))
    return replace(faf, labels=np.where(faf.labels == UNLISTED, other, ird))


def draw_volumes(
    phantoms: Sequence[Phantom], preparation: ViewPreparation, folder: Path, *, as_served: bool
) -> Examples:
    """One eye of each patient, labelled by Chew grade. An eye without MacTel has none of its features.

    A patient who is listed twice gives the same eye, each time by a protocol drawn afresh. Unless
    `as_served`, views are centred near where the fovea was put, since finding it would double the drawing.
    """
    writer = ExampleWriter(folder / f"volumes-{phantoms[0].seed}")
    for phantom in track(phantoms, "drawing volumes"):
        eye = EYES[chance(phantom.seed, "scanned eye").integers(2)]
        rng = chance(phantom.seed, "protocol", phantom.visit)
        columns = int(rng.choice(VIEW_COLUMNS if as_served else TRAINING_COLUMNS))
        volume, rule = drawn_volume(phantom, eye, int(rng.choice(VIEW_RASTERS)), columns), preparation
        if not as_served:
            nasal, superior = phantom.fovea_offset_mm
            up, right = rng.uniform(-1, 1, 2) * FINDER_ERROR_MM + (superior, nasal if eye == "R" else -nasal)
            volume = replace(volume, centre_mm=float(up), centre_right_mm=float(right))
            rule = preparation.model_copy(update={"centring": "raster"})
        writer.add(prepare_views(volume, rule).pixels, phantom.grade or 0, phantom.seed)
    return writer.finish()


def drawn_volume(phantom: Phantom, eye: Eye, lines: int, columns: int) -> Volume:
    """A raster with no file behind it. Only the B-scans that are read get drawn."""
    offsets = np.linspace(-RASTER_MM / 2, RASTER_MM / 2, lines)

    class Drawings(dict[Frame, Grey]):
        def __contains__(self, frame: object) -> bool:
            return True

        def __missing__(self, frame: Frame) -> Grey:
            self[frame] = draw_bscans(phantom, eye, [offsets[frame.number - 1]], columns)[0]
            return self[frame]

    file = DicomFile(Path(), Dataset())
    frames = tuple(Frame(file, number) for number in range(1, lines + 1))
    step_mm, lateral_mm = RASTER_MM / (lines - 1), RASTER_MM / columns
    return Volume(Modality.OCT, eye, (file,), "", frames, step_mm, lateral_mm, decoded=Drawings())
