"""The retina's inner limiting membrane (ILM) and pigment epithelium (RPE) in a B-scan.

They are found closely enough to centre a crop and to see a pit, but not to measure a retina by.
"""

import numpy as np
import scipy  # loads ndimage on first use, which a look at headers never reaches
from numpy.typing import NDArray
from PIL import Image

from retinode.imaging.scans import Grey, Layers

STRIPS = 64
WHITE = 240  # and above: JPEG ripples a white border
_ROWS, _SAMPLES_PER_STRIP = 248, 4  # a row is about 8 µm deep
_MIN_THICKNESS_ROWS, _USUAL_THICKNESS_ROWS, _MAX_THICKNESS_ROWS = 8, 36, 120
_MIN_CONTRAST = 6  # grey levels above the vitreous
_MIN_SIGNAL_TO_NOISE = 6


def find_layers(bscan: Grey) -> Layers:
    brightness, noise = _above_background(bscan)
    peak = brightness.max(axis=0)
    found = peak > max(_MIN_CONTRAST, _MIN_SIGNAL_TO_NOISE * noise, 0.3 * np.percentile(peak, 75))
    if not found.any():
        middle = np.full(STRIPS, len(bscan) / 2)
        return Layers(middle, middle, found, found)

    # The ILM tops the band with the most light. A detached hyaloid has little, and haze lies far off.
    rows = np.arange(_ROWS, dtype=np.float32)[:, None]
    tissue = brightness > 0.3 * peak
    nearness = 1 - np.abs(rows - np.argmax(brightness, axis=0).astype(np.float32)) / _MAX_THICKNESS_ROWS
    light = np.cumsum(brightness * tissue * np.maximum(nearness, 0), axis=0)
    inside = np.argmax(light > 0.03 * light[-1], axis=0)
    ilm = _last(~tissue & (rows < inside), default=-1) + 1

    # The nerve fibre layer can outshine the RPE, so take the deepest of the bright rows.
    outer = brightness * (rows >= np.minimum(ilm + _MIN_THICKNESS_ROWS, _ROWS - 1))
    rpe = _last(outer >= 0.8 * outer.max(axis=0), default=_ROWS - 1)

    # The edge may cut through a dark layer. Then there is too little room for a retina.
    over_top = (ilm == 0) | (rpe < _USUAL_THICKNESS_ROWS / 2)
    under_bottom = (rpe == _ROWS - 1) | (ilm > _ROWS - _USUAL_THICKNESS_ROWS)
    cut_off = found & (over_top | under_bottom)
    scale = len(bscan) / _ROWS
    return Layers(_smooth(ilm, found) * scale, _smooth(rpe, found) * scale, found, cut_off)


def _above_background(bscan: Grey) -> tuple[NDArray[np.float32], float]:
    """A small, smooth copy with dark borders, less the vitreous's grey level; and the noise left in it."""
    size = (STRIPS * _SAMPLES_PER_STRIP, _ROWS)
    small = np.asarray(Image.fromarray(bscan).resize(size, Image.Resampling.NEAREST))
    scanned = small * ~_white_border(small)
    strips = np.asarray(Image.fromarray(scanned).reduce((_SAMPLES_PER_STRIP, 1)), np.float32)
    smooth: NDArray[np.float32] = scipy.ndimage.gaussian_filter(strips, (1.5, 0.5), mode="nearest")
    sample = smooth[::4]
    is_data = sample > 0  # realignment pads with black or white, and neither is vitreous
    if is_data.mean() < 0.4:  # the vitreous itself was clipped to black
        return smooth, 0.0
    noise = np.median(np.abs(sample - np.roll(sample, 2, axis=1))[is_data])
    return np.maximum(smooth - np.float32(np.percentile(sample[is_data], 30)), 0), float(noise)


def _white_border(image: Grey) -> NDArray[np.bool_]:
    """White that reaches an edge in a straight line, and its blurred rim."""
    white = image > int(image.max()) * WHITE // 255  # dimming an image dims its border too
    border = np.zeros_like(white)
    for turns in range(4):
        facing, marked = np.rot90(white, turns), np.rot90(border, turns)
        if facing[0].any():
            marked |= np.logical_and.accumulate(facing, axis=0)
    for _ in range(2):
        for turns in range(4):
            marked = np.rot90(border, turns)
            marked[1:] |= marked[:-1].copy()
    return border


def _last(mask: NDArray[np.bool_], default: int) -> NDArray[np.intp]:
    return np.where(mask.any(axis=0), len(mask) - 1 - np.argmax(mask[::-1], axis=0), default)


def _smooth(rows: NDArray[np.intp], found: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Bridges vessel shadows and single strips that went astray."""
    steady = scipy.ndimage.median_filter(rows[found], size=7, mode="mirror")
    return np.asarray(np.interp(np.arange(STRIPS), np.flatnonzero(found), steady + 0.5))
