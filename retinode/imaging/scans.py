"""The scans that a study holds, as selection finds them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from retinode.findings import Eye, ImageReference, LeftOut, Modality, UsedScan
from retinode.imaging.headers import MALFORMED, frame_count, text

Grey = NDArray[np.uint8]
MAX_INSTANCE_BYTES = 2**30  # decoded; the largest Spectralis objects have a few hundred megabytes


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A file's header, without its pixels."""

    path: Path
    header: Dataset

    @property
    def uid(self) -> str:
        return text(self.header, "SOPInstanceUID")

    def reference(self, frames: Iterable[int] = ()) -> ImageReference:
        return ImageReference(
            study_instance_uid=text(self.header, "StudyInstanceUID"),
            series_instance_uid=text(self.header, "SeriesInstanceUID"),
            sop_class_uid=text(self.header, "SOPClassUID"),
            sop_instance_uid=self.uid,
            frames=tuple(frames),
        )

    def left_out(self, eye: Eye | None, reason: str) -> LeftOut:
        try:
            description = text(self.header, "SeriesDescription")
        except MALFORMED:
            description = ""
        return LeftOut(image=self.reference(), description=description, eye=eye, reason=reason)


@dataclass(frozen=True)
class Frame:
    file: DicomFile
    number: int  # from 1, as DICOM counts


@dataclass(frozen=True, eq=False)
class Scan:
    """A 55° FAF image, a 30° IR image, or a macular OCT raster."""

    modality: Modality
    eye: Eye
    files: tuple[DicomFile, ...]
    acquired: str  # a DICOM date-time, or empty
    frames: tuple[Frame, ...]  # a raster's run from inferior to superior
    decoded: dict[Frame, Grey] = field(default_factory=dict, repr=False, kw_only=True)

    def left_out(self, reason: str) -> tuple[LeftOut, ...]:
        """How a report lists this scan when a task cannot use it."""
        return tuple(file.left_out(self.eye, reason) for file in self.files)

    def used(self, frames: Iterable[Frame]) -> UsedScan:
        """How a report lists this scan when a task has read these frames."""
        numbers: dict[DicomFile, list[int]] = {}
        for frame in dict.fromkeys(frames):
            numbers.setdefault(frame.file, []).append(frame.number)
        images = tuple(
            file.reference(read if frame_count(file.header) > 1 else ()) for file, read in numbers.items()
        )
        return UsedScan(modality=self.modality, eye=self.eye, images=images)


@dataclass(frozen=True)
class Layers:
    """Rows of the B-scan, for each of its equal strips from left to right."""

    ilm: NDArray[np.float64]
    rpe: NDArray[np.float64]
    found: NDArray[np.bool_]  # elsewhere the rows are carried over from the neighbours
    cut_off: NDArray[np.bool_]  # the retina runs into the top or bottom edge


@dataclass(frozen=True, eq=False)
class Volume(Scan):
    step_mm: float  # between neighbouring B-scans
    lateral_mm: float  # between neighbouring columns
    centre_mm: float = 0.0  # how far superior to the raster's middle the fovea is taken to be
    centre_right_mm: float = 0.0  # and how far to the right, as a B-scan is shown
    layers: dict[Frame, Layers] = field(default_factory=dict, repr=False, kw_only=True)

    def used(self, frames: Iterable[Frame]) -> UsedScan:
        is_moved = self.centre_mm or self.centre_right_mm
        return (
            super().used(frames).model_copy(update={"fovea_offset_mm": self.centre_mm if is_moved else None})
        )


@dataclass(frozen=True)
class Selection:
    scans: tuple[Scan, ...]
    left_out: tuple[LeftOut, ...]
    holds_retinal_scan: bool  # any Spectralis retinal scan, used or not


@dataclass(frozen=True)
class Prepared:
    """What a network reads, as [N, H, W], and where it came from."""

    pixels: Grey
    source: UsedScan
