"""Where a raster's fovea is, since patients with macular disease fixate off centre."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from retinode.errors import UnusableScanError
from retinode.imaging.layers import STRIPS
from retinode.imaging.pixels import read_frames, read_layers
from retinode.imaging.scans import Layers, Volume

Map = NDArray[np.float64]

AXIAL_MM = 0.003872  # of a Spectralis B-scan's row
MAX_OFFSET_MM = 1.5
NEAR_CENTRE_MM = 0.1  # a pit this near the raster's centre is at it
_LINE_MM = 0.247  # between the B-scans that are measured: every fourth of 97 lines
_GRID_MM = 0.05
_RIM_MM = 0.8  # from a pit's floor to its rim
_MIN_DEPTH_MM = 0.07  # a healthy pit is about 0.12 mm deep; lesions make shallower hollows
_MAX_ROUGHNESS_MM = 0.025  # between neighbouring lines; more is motion or a failed layer finder
_MAX_RIVAL = 0.6  # of the pit's depth, for any other hollow


@dataclass(frozen=True)
class Fovea:
    """From the raster's centre."""

    superior_mm: float
    right_mm: float  # as the B-scan is shown


def centred_on_fovea(volume: Volume) -> Volume:
    """The volume with its centre on a clear pit that lies away from the raster's, or else as it is."""
    fovea = find_fovea(volume)
    if fovea is None or np.hypot(fovea.superior_mm, fovea.right_mm) <= NEAR_CENTRE_MM:
        return volume
    return replace(volume, centre_mm=fovea.superior_mm, centre_right_mm=fovea.right_mm)


def find_fovea(volume: Volume) -> Fovea | None:
    """The one place where the retina is clearly thinner than on every side of it."""
    try:
        rows_mm, columns_mm, thickness = _thickness_map(volume)
    except UnusableScanError:
        return None
    if (
        len(rows_mm) < 2 * _RIM_MM / _LINE_MM
        or np.median(abs(np.diff(thickness, axis=0))) > _MAX_ROUGHNESS_MM
    ):
        return None
    surface = scipy.interpolate.RectBivariateSpline(rows_mm, columns_mm, thickness, kx=2, ky=1)
    reach = np.minimum(MAX_OFFSET_MM, np.array([min(-rows_mm[0], rows_mm[-1]), columns_mm[-1]]) - _RIM_MM / 2)
    up, right = (_GRID_MM * np.arange(-(mm // _GRID_MM), mm // _GRID_MM + 1) for mm in reach)

    def below_rim(radius: float) -> Map:
        around = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        rim = [surface(up + radius * np.sin(angle), right + radius * np.cos(angle)) for angle in around]
        return np.asarray(np.min(rim, axis=0) - surface(up, right))

    # A pit's walls start near its floor. The flat moat around a swelling has no such walls.
    depth = np.minimum(below_rim(_RIM_MM), 3 * below_rim(_RIM_MM / 2))
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    distance = np.hypot(up[:, None] - up[row], right - right[column])
    is_rivalled = (depth[distance > _RIM_MM] > _MAX_RIVAL * depth.max()).any()
    is_at_edge = row in (0, len(up) - 1) or column in (0, len(right) - 1)
    if depth.max() < _MIN_DEPTH_MM or is_rivalled or is_at_edge:
        return None
    weights = np.maximum(depth - depth.max() / 2, 0) * (distance <= _RIM_MM)
    return Fovea(
        superior_mm=round(float(np.average(up, weights=weights.sum(axis=1))), 3),
        right_mm=round(float(np.average(right, weights=weights.sum(axis=0))), 3),
    )


def shows_optic_cup(layers: Layers) -> bool:
    """The surface falls from a thick rim to below the line of the RPE, as no macular hole does."""
    strips = np.arange(STRIPS)
    is_outer = abs(strips - (STRIPS - 1) / 2) > STRIPS / 4
    if layers.found[is_outer].mean() < 0.9:
        return False
    rpe = np.polyval(np.polyfit(strips[is_outer], layers.rpe[is_outer], 2), strips)
    height_mm = (rpe - layers.ilm) * AXIAL_MM
    cup = np.flatnonzero(~is_outer & (height_mm < -0.05))
    if len(cup) < 3 or abs(rpe - layers.rpe)[is_outer].max() * AXIAL_MM > 0.06:
        return False
    return bool(min(height_mm[: cup[0]].max(), height_mm[cup[-1] :].max()) > 0.2)


def _thickness_map(volume: Volume) -> tuple[Map, Map, Map]:
    """Positions up and across, and the retina's thickness at them, all in millimetres."""
    positions = (np.arange(len(volume.frames)) - (len(volume.frames) - 1) / 2) * volume.step_mm
    lines = round((MAX_OFFSET_MM + _RIM_MM / 2) / _LINE_MM)
    wanted = np.arange(-lines, lines + 1) * _LINE_MM
    indices = np.unique(abs(positions - wanted[:, None]).round(6).argmin(axis=1))
    frames = [volume.frames[index] for index in indices]
    width_mm = read_frames(volume, frames)[0].shape[1] * volume.lateral_mm
    thickness = np.array([_floor(each) - each.ilm for each in read_layers(volume, frames)]) * AXIAL_MM
    across = ((np.arange(STRIPS) + 0.5) / STRIPS - 0.5) * width_mm
    return positions[indices], across, thickness


def _floor(layers: Layers) -> Map:
    """The RPE's smooth course. Pigment, fluid and deposits lead the layer finder off it for a stretch."""
    strips = np.arange(STRIPS)
    curve: NDArray[np.floating] = layers.rpe
    weights = np.ones(STRIPS)
    for _ in range(4):
        curve = np.polyval(np.polyfit(strips, layers.rpe, 2, w=weights), strips)
        weights = 1 / np.maximum(abs(layers.rpe - curve), 2)
    return curve.astype(np.float64)
