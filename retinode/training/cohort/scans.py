"""One patient's scans, through the selection and preparation that serving uses."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from pathlib import Path

import numpy as np
from PIL import Image

from retinode.errors import UnusableScanError
from retinode.findings import Eye, Modality, Task
from retinode.identity import Patient
from retinode.imaging.files import by_study, read_headers
from retinode.imaging.preparation import crop_view, prepare_images, prepare_views, resize
from retinode.imaging.quality import check_bscan, check_image
from retinode.imaging.scans import DicomFile, Grey, Scan, Volume
from retinode.imaging.selection import select
from retinode.inference.models import QualityModel
from retinode.inference.quality import is_gradable, judged_image, ungradable
from retinode.manifest import ImagePreparation, ViewPreparation
from retinode.settings.selection import SelectionSettings
from retinode.training.cohort.listing import Source, files_at, is_picture

MODALITIES = {
    Task.GENES: tuple(Modality),
    Task.SCREENER: (Modality.FAF,),
    Task.QUALITY: (Modality.FAF, Modality.OCT),
    Task.MACTEL: (Modality.OCT,),
}


class Stage(StrEnum):
    """Where a scan can be lost, in the paper's order."""

    UNREADABLE = "unreadable"
    NOT_SELECTED = "not 55° FAF, 30° IR or macular OCT"
    NOT_WANTED = "of a modality or eye that is not wanted"
    UNUSABLE = "blank, saturated, noise, cut off or damaged"
    UNGRADABLE = "ungradable or partly gradable"
    REPEATED = "the same image again"
    RARE_CLASS = "in a class with too few patients"


@dataclass(frozen=True, slots=True)
class Loss:
    stage: Stage
    source: Source
    path: Path
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Entry:
    """A scan of the cohort."""

    source: Source
    path: Path
    modality: Modality
    eye: Eye | None
    date: date | None
    label: str
    digest: str  # of its pixels, whatever the preparation
    visit: str = ""  # the study's UID, or else the date
    header_id: str = ""  # the patient ID in its DICOM header
    is_phantom: bool = False
    images: range = range(0)  # its rows in the cohort's store

    @property
    def patient(self) -> str:
        return self.source.patient


Outcome = tuple[Entry, Grey] | Loss  # pixels are [examples, ...]


@dataclass(frozen=True)
class Reader:
    """How a task reads scans."""

    task: Task
    preparation: ImagePreparation | ViewPreparation
    selection: SelectionSettings
    quality: QualityModel | None = None

    def read(self, sources: Sequence[Source]) -> Iterator[Outcome]:
        """The rows of one patient, together, since a volume may be listed a frame at a time."""
        listed: dict[Path, list[Source]] = {}
        for source in sources:
            for path in files_at(source.path):
                listed.setdefault(path, []).append(source)
        for path in filter(is_picture, listed):
            yield from (self._picture(source, path) for source in listed[path])
        files, unreadable = read_headers([path for path in listed if not is_picture(path)])
        for file in unreadable:
            yield Loss(Stage.UNREADABLE, listed[file.path][0], file.path, file.reason)
        for study in by_study(files).values():
            yield from self._study(study, listed)

    def _study(self, files: Sequence[DicomFile], listed: dict[Path, list[Source]]) -> Iterator[Outcome]:
        selection = select(files, self.selection)
        paths = {file.uid: file.path for file in files}
        for skipped in selection.left_out:
            path = paths[skipped.image.sop_instance_uid]
            yield Loss(Stage.NOT_SELECTED, listed[path][0], path, skipped.reason)
        rejected = ungradable(selection.scans, self.quality) if self.quality else {}
        for scan in selection.scans:
            path = scan.files[0].path
            sources = [source for source in listed[path] if self._wants(source, scan.modality, scan.eye)]
            if not sources:
                yield Loss(Stage.NOT_WANTED, listed[path][0], path)
            elif scan in rejected:
                yield Loss(Stage.UNGRADABLE, sources[0], path, rejected[scan])
            else:
                try:
                    pixels = self._prepare(scan)
                    yield from ((_entry(source, scan), pixels) for source in sources)
                except UnusableScanError as error:
                    yield Loss(Stage.UNUSABLE, sources[0], path, str(error))

    def _wants(self, source: Source, modality: Modality | None, eye: Eye | None) -> bool:
        is_picked = source.modality in (None, modality) and source.eye in (None, eye)
        return is_picked and modality in MODALITIES[self.task]

    def _prepare(self, scan: Scan) -> Grey:
        if isinstance(self.preparation, ViewPreparation):
            assert isinstance(scan, Volume)
            return prepare_views(scan, self.preparation).pixels[np.newaxis]
        if self.task is Task.QUALITY:
            return resize(judged_image(scan), self.preparation)[np.newaxis]
        return prepare_images(scan, self.preparation).pixels

    def _picture(self, source: Source, path: Path) -> Outcome:
        modality = source.modality
        if modality is None or not self._wants(source, modality, source.eye):
            return Loss(Stage.NOT_WANTED, source, path)
        try:
            image = _read_picture(path)
            if self.task is not Task.QUALITY:
                (check_bscan if modality is Modality.OCT else check_image)(image)
        except (OSError, ValueError, Image.DecompressionBombError):
            return Loss(Stage.UNREADABLE, source, path, "Not a whole PNG, JPEG or TIFF image.")
        except UnusableScanError as error:
            return Loss(Stage.UNUSABLE, source, path, str(error))
        if self.quality and not is_gradable(image, modality, self.quality):
            return Loss(Stage.UNGRADABLE, source, path)
        if isinstance(self.preparation, ViewPreparation):
            if self.preparation.views > 1:
                return Loss(
                    Stage.NOT_SELECTED, source, path, "It is one B-scan, and the model reads a volume."
                )
            pixels = crop_view(image, self.preparation, None)[np.newaxis]
        else:
            pixels = resize(image, self.preparation)
        entry = Entry(source, path, modality, source.eye, source.date, source.label, _digest(image))
        return replace(entry, visit=str(source.date or "")), pixels[np.newaxis]


def _entry(source: Source, scan: Scan) -> Entry:
    file = scan.files[0]
    patient = Patient.from_header(file.header, "")
    try:
        day: date | None = date.fromisoformat(scan.acquired[:8])
    except ValueError:
        day = source.date
    return Entry(
        source=source,
        path=file.path,
        modality=scan.modality,
        eye=scan.eye,
        date=day,
        label=source.label,
        digest=_digest(judged_image(scan)),
        visit=file.reference().study_instance_uid,
        header_id=patient.id,
        is_phantom=patient.is_phantom,
    )


def _read_picture(path: Path) -> Grey:
    with Image.open(path) as picture:
        if getattr(picture, "n_frames", 1) > 1:
            raise UnusableScanError("It has several pages. Save each as a file, or use DICOM.")
        if picture.mode.startswith("I"):  # Pillow would clip 16-bit levels rather than scale them
            levels = np.asarray(picture)
            return np.asarray(levels >> max(0, int(levels.max()).bit_length() - 8), np.uint8)
        return np.asarray(picture.convert("L"))


def _digest(image: Grey) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()
