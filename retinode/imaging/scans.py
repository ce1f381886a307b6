"""The scans that a study holds, as selection finds them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from retinode.findings import Eye, LeftOut, Modality, UsedScan

Grey = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A file's header, without its pixels."""

    path: Path
    header: Dataset


@dataclass(frozen=True, eq=False)
class Scan:
    """A 55° FAF image, a 30° IR image, or a macular OCT raster."""

    modality: Modality
    eye: Eye
    files: tuple[DicomFile, ...]
    acquired: str  # a DICOM date-time, or empty

    def left_out(self, reason: str) -> tuple[LeftOut, ...]:
        """How a report lists this scan when a task cannot use it."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Volume(Scan):
    step_mm: float  # between neighbouring B-scans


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
