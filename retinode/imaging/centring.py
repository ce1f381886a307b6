"""Which of a raster's B-scans each model reads. All are placed around `Volume.centre_mm`."""

import numpy as np
from numpy.typing import NDArray

from retinode.errors import UnusableScanError
from retinode.imaging.scans import Frame, Volume

FOVEAL_BSCANS = 4
VIEW_STEP_MM = 0.06185  # of a 97-line raster over 20°, in an average eye
MAX_VIEW_STEP_MM = 0.16  # 49 lines over 20°, in a long eye
_EYE_SIZE_TOLERANCE = 0.2
_DECIMALS = 3  # of a B-scan's index, so that rounding in a header cannot decide a tie


def view_offsets_mm(views: int) -> NDArray[np.float64]:
    """The central B-scans of a 97-line raster, inferior first. An even count has one more inferior."""
    return (np.arange(views, dtype=np.float64) - views // 2) * VIEW_STEP_MM


def central_frame(volume: Volume) -> Frame:
    return _nearest(volume, 1)[0]


def foveal_frames(volume: Volume) -> tuple[Frame, ...]:
    """The B-scans that the gene networks read, from inferior to superior."""
    return _nearest(volume, FOVEAL_BSCANS)


def view_frames(volume: Volume, views: int) -> tuple[Frame, ...]:
    """The B-scan nearest to each view, from inferior to superior. A sparser raster repeats some."""
    if volume.step_mm > MAX_VIEW_STEP_MM:
        raise UnusableScanError(
            f"Too sparse for MacTel: its B-scans lie {volume.step_mm:.3f} mm apart, "
            f"and the limit is {MAX_VIEW_STEP_MM:g} mm (49 lines over 20°)."
        )
    positions = _centre(volume) + view_offsets_mm(views) / _step_in_average_eye(volume.step_mm)
    # A view halfway between two B-scans takes the superior one, which balances the extra inferior view.
    indices = np.floor(positions.round(_DECIMALS) + 0.5).astype(int)
    if indices[0] < 0 or indices[-1] >= len(volume.frames):
        raise UnusableScanError(
            f"Too narrow for MacTel: the raster does not span the central {views * VIEW_STEP_MM:.1f} mm."
        )
    return tuple(volume.frames[index] for index in indices)


def _centre(volume: Volume) -> float:
    return (len(volume.frames) - 1) / 2 + volume.centre_mm / volume.step_mm


def _nearest(volume: Volume, count: int) -> tuple[Frame, ...]:
    """Of two B-scans equally near the centre, the inferior one comes first."""
    distances = np.abs(np.arange(len(volume.frames)) - _centre(volume)).round(_DECIMALS)
    return tuple(volume.frames[index] for index in sorted(np.argsort(distances, kind="stable")[:count]))


def _step_in_average_eye(step_mm: float) -> float:
    """The 97- and 49-line patterns are set in degrees, so they give the same frames in an eye of any size."""
    for nominal in (VIEW_STEP_MM, 2 * VIEW_STEP_MM):
        if abs(nominal / step_mm - 1) <= _EYE_SIZE_TOLERANCE:
            return nominal
    return step_mm
