"""Smooth shapes and textures over a grid in millimetres: `x` is a row of positions and `y` a column."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Field = NDArray[np.floating]  # single precision, for speed
_TILE = 256
_GRAIN = 4  # tile cells across one blotch


def as_field(values: ArrayLike) -> Field:
    return np.asarray(values, dtype=np.float32)


def pixel_centres(count: int, width_mm: float) -> Field:
    return as_field(((np.arange(count) + 0.5) / count - 0.5) * width_mm)


def ramp(values: Field, start: float, end: float) -> Field:
    """0 at `start` and 1 at `end`, level beyond both."""
    return as_field(np.clip((values - start) * (1 / (end - start)), 0, 1))


def bell(values: Field, width: float) -> Field:
    # Far tails would be denormal numbers, which are very slow.
    return as_field(np.exp(-np.minimum(np.square(values * (1 / width)), 20)))


def blend(image: Field, target: Field | float, weight: Field) -> Field:
    return as_field(image + (target - image) * weight)


def distance(x: Field, y: Field) -> Field:
    return as_field(np.sqrt(x * x + y * y))


def dome(x: Field, y: Field, radius: float) -> Field:
    """1 at the origin, falling smoothly to 0 at `radius`."""
    return as_field(np.maximum(1 - (x * x + y * y) * (1 / radius**2), 0) ** 2)


@cache
def _tile() -> Field:
    frequency = np.hypot(np.fft.fftfreq(_TILE)[:, None], np.fft.rfftfreq(_TILE))
    white = np.random.default_rng(0).standard_normal((_TILE, _TILE))
    smooth = np.fft.irfft2(np.fft.rfft2(white) * np.exp(-((frequency * _GRAIN * 1.6) ** 2)))
    return as_field(smooth / smooth.std())


def texture(x: Field, y: Field, blotch_mm: float, phase: tuple[float, float]) -> Field:
    """Blotches with mean 0 and unit spread. Another `phase` gives another pattern."""
    pattern = _tile()
    for axis, positions in enumerate((y, x)):
        cells = positions * (_GRAIN / blotch_mm) + phase[axis] * _TILE
        below = np.floor(cells)
        index = below.ravel().astype(int)
        pattern = blend(
            pattern.take(index % _TILE, axis), pattern.take((index + 1) % _TILE, axis), cells - below
        )
    return pattern


def spots(x: Field, y: Field, ellipses: Field) -> Field:
    """Soft spots of height 1, from rows of (x, y, half-width, half-height)."""
    across = bell((x - ellipses[:, 0:1]) / ellipses[:, 2:3], 1)
    down = bell((y.T - ellipses[:, 1:2]) / ellipses[:, 3:4], 1)
    down[down < 0.01] = 0
    total = np.zeros((y.size, x.size), np.float32)
    for profile, heights in zip(across, down, strict=True):
        rows = heights.nonzero()[0]
        total[rows] += heights[rows, None] * profile
    return total


def grain(rng: np.random.Generator, shape: tuple[int, ...]) -> Field:
    """White noise with mean 0 and unit spread."""
    return as_field((rng.random(shape, dtype=np.float32) - 0.5) * 12**0.5)
