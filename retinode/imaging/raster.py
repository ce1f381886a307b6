"""Where an OCT scan's B-scans lie on the retina, and whether they form a macular raster."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from retinode.imaging.centring import FOVEAL_BSCANS
from retinode.imaging.headers import (
    NotSelectedError,
    frame_count,
    frame_group,
    numbers,
    text,
    whole_number,
)
from retinode.imaging.scans import DicomFile, Frame

_LOCATION = "OphthalmicFrameLocationSequence"
_MAX_TILT_DEGREES = 20  # a raster along the fovea-disc axis tilts by about 7°
_MAX_FAN_DEGREES = 2
_MAX_OFF_CENTRE_MM = 2.5  # the disc lies about 4.5 mm from fixation
_BSCAN_WIDTH_MM = (1.0, 25.0)
_SAME_PLACE_MM = 0.001
# OCTA's structural volume has a raster's description. It samples a square grid, or over 380 lines.
_OCTA_SQUARE_LINES, _OCTA_LINES = 256, 384

Lines = NDArray[np.float64]  # [B-scan, start or end, row or column], with rows growing towards inferior


@dataclass(frozen=True)
class Raster:
    frames: tuple[Frame, ...]  # from inferior to superior
    step_mm: float
    lateral_mm: float


def localizer_uid(header: Dataset) -> str:
    return text(frame_group(header, 1, _LOCATION), "ReferencedSOPInstanceUID") or text(
        frame_group(header, 1, "ReferencedImageSequence"), "ReferencedSOPInstanceUID"
    )


def volume_key(file: DicomFile) -> tuple[str, ...]:
    """Equal for the instances that make up one volume."""
    header = file.header
    # HEYEX marks even a whole volume as part 1 of 1.
    if text(header, "ConcatenationUID") and whole_number(header, "InConcatenationTotalNumber") != 1:
        return (text(header, "ConcatenationUID"),)
    if frame_count(header) == 1:
        return text(header, "SeriesInstanceUID"), text(header, "FrameOfReferenceUID"), localizer_uid(header)
    return (file.uid,)


def macular_raster(files: Sequence[DicomFile], localizer_size: tuple[int, int] | None) -> Raster:
    frames = _all_frames(files)
    _require_lines(frames)
    columns = whole_number(files[0].header, "Columns")
    lateral_mm = _lateral_spacing(frames, columns)
    lines = _lines_on_localizer(frames)
    if lines is None:
        lines, localizer_size = _lines_in_patient(frames, columns * lateral_mm), None
    lengths = np.linalg.norm(lines[:, 1] - lines[:, 0], axis=1)
    if not (np.isfinite(lines).all() and lengths.all()):
        raise NotSelectedError("Malformed header: a B-scan's coordinates do not give a line.")
    mm_per_unit = columns * lateral_mm / float(np.median(lengths))
    heights_mm = _heights(lines) * mm_per_unit
    if len(frames) >= _OCTA_LINES or len(frames) == columns >= _OCTA_SQUARE_LINES:
        raise NotSelectedError(f"OCT angiography, by its grid: {len(frames)} B-scans of {columns} Columns.")
    if len(frames) < FOVEAL_BSCANS:
        raise NotSelectedError(f"Too few B-scans for a raster: {len(frames)}, of the {FOVEAL_BSCANS} needed.")
    step_mm = _even_step(np.sort(heights_mm))
    if len(files) > 1:
        _require_whole_stack(frames)
    if localizer_size and all(localizer_size):
        _require_central(lines, localizer_size, mm_per_unit)
    return Raster(tuple(frames[index] for index in np.argsort(heights_mm)), step_mm, lateral_mm)


def _all_frames(files: Sequence[DicomFile]) -> list[Frame]:
    parts = max(whole_number(file.header, "InConcatenationTotalNumber") for file in files)
    if len(files) < parts:
        raise NotSelectedError(
            f"Incomplete volume: InConcatenationTotalNumber is {parts}, and {len(files)} of them arrived."
        )
    if len({(text(file.header, "Rows"), text(file.header, "Columns")) for file in files}) > 1:
        raise NotSelectedError("Not one raster: its instances differ in Rows or Columns.")
    frames: list[Frame] = []
    for file in files:
        count, described = frame_count(file.header), file.header.get("PerFrameFunctionalGroupsSequence") or ()
        if count != max(len(described), 1):
            raise NotSelectedError(
                f"Unknown geometry: NumberOfFrames is {count}, "
                f"but PerFrameFunctionalGroupsSequence describes {len(described)}."
            )
        frames += (Frame(file, number) for number in range(1, count + 1))
    return frames


def _group(frame: Frame, sequence: str) -> Dataset:
    return frame_group(frame.file.header, frame.number, sequence)


def _require_lines(frames: Sequence[Frame]) -> None:
    shapes = {text(_group(frame, _LOCATION), "OphthalmicImageOrientation") for frame in frames}
    if "NONLINEAR" in shapes:
        raise NotSelectedError("Circle scan, not a raster: OphthalmicImageOrientation is NONLINEAR.")
    if "TRANSVERSE" in shapes:
        raise NotSelectedError("En-face OCT, not a raster: OphthalmicImageOrientation is TRANSVERSE.")
    if len(frames) == 1:
        raise NotSelectedError("Single line scan, not a raster: NumberOfFrames is 1.")


def _lateral_spacing(frames: Sequence[Frame], columns: int) -> float:
    spacings = [numbers(_group(frame, "PixelMeasuresSequence"), "PixelSpacing") for frame in frames]
    if any(len(spacing) != 2 for spacing in spacings):
        raise NotSelectedError("Unknown geometry: PixelMeasuresSequence gives no PixelSpacing.")
    axial, lateral = np.median(spacings, axis=0)
    narrowest, widest = _BSCAN_WIDTH_MM
    # A Spectralis samples depth more finely than width. Some converters swap the two.
    if not (0 < axial <= lateral and narrowest <= columns * lateral <= widest):
        raise NotSelectedError(
            f"Implausible geometry: PixelSpacing is {axial:g} mm in depth and {lateral:g} mm across."
        )
    return float(lateral)


def _lines_on_localizer(frames: Sequence[Frame]) -> Lines | None:
    ends = [numbers(_group(frame, _LOCATION), "ReferenceCoordinates") for frame in frames]
    if not any(ends):
        return None
    if any(len(coordinates) != 4 for coordinates in ends):
        raise NotSelectedError("Not a raster: ReferenceCoordinates does not give two ends for every B-scan.")
    return np.reshape(ends, (-1, 2, 2))


def _lines_in_patient(frames: Sequence[Frame], width_mm: float) -> Lines:
    """The patient's x runs to the left and z to the head (PS3.3 C.7.6.2.1.1)."""
    starts = [numbers(_group(frame, "PlanePositionSequence"), "ImagePositionPatient") for frame in frames]
    axes = [numbers(_group(frame, "PlaneOrientationSequence"), "ImageOrientationPatient") for frame in frames]
    if any(len(start) != 3 for start in starts) or any(len(axis) != 6 for axis in axes):
        raise NotSelectedError(
            "Unknown geometry: the B-scans have no ReferenceCoordinates, "
            "nor ImagePositionPatient with ImageOrientationPatient."
        )
    ends = np.array(starts) + width_mm * np.array(axes)[:, :3]
    return np.asarray(np.stack([np.array(starts), ends], axis=1)[..., [2, 0]] * [-1.0, 1.0])


def _heights(lines: Lines) -> NDArray[np.float64]:
    """How far superior each of a set of parallel, roughly horizontal lines lies."""
    down, across = (lines[:, 1] - lines[:, 0]).T
    doubled = np.exp(2j * np.arctan2(down, across))  # the same whichever end a line starts from
    if np.degrees(np.abs(np.angle(doubled / doubled[0]))).max() / 2 > _MAX_FAN_DEGREES:
        raise NotSelectedError(
            "Radial scan, not a raster: by their coordinates its B-scans are not parallel."
        )
    tilt = float(np.angle(doubled.mean())) / 2
    if (degrees := abs(np.degrees(tilt))) > _MAX_TILT_DEGREES:
        raise NotSelectedError(
            f"Vertical or oblique raster: its B-scans' coordinates run {degrees:.0f}° from horizontal."
        )
    rows, columns = lines.mean(axis=1).T
    return np.asarray(columns * np.sin(tilt) - rows * np.cos(tilt))


def _even_step(heights_mm: NDArray[np.float64]) -> float:
    gaps = np.diff(heights_mm)
    if gaps.min() < _SAME_PLACE_MM:
        raise NotSelectedError("Not a raster: by their coordinates several B-scans lie on the same line.")
    if gaps.max() > 1.5 * gaps.min():
        raise NotSelectedError(
            f"Incomplete or uneven raster: its B-scans lie {gaps.min():.3f} to {gaps.max():.3f} mm apart."
        )
    return float(gaps.mean())


def _require_whole_stack(frames: Sequence[Frame]) -> None:
    """Missing outer B-scans leave no gap, but would move the raster's middle."""
    last = max(
        whole_number(_group(frame, "FrameContentSequence"), "InStackPositionNumber") for frame in frames
    )
    if last > len(frames):
        raise NotSelectedError(
            f"Incomplete volume: InStackPositionNumber reaches {last}, and {len(frames)} B-scans arrived."
        )


def _require_central(lines: Lines, localizer_size: tuple[int, int], mm_per_pixel: float) -> None:
    distance = np.linalg.norm(lines.mean(axis=(0, 1)) - (np.array(localizer_size) - 1) / 2) * mm_per_pixel
    if distance > _MAX_OFF_CENTRE_MM:
        raise NotSelectedError(
            f"Not a macular raster: ReferenceCoordinates centre it {distance:.1f} mm from its localizer's "
            f"centre, and the limit is {_MAX_OFF_CENTRE_MM:g} mm."
        )
