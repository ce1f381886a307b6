"""A healthy eye, and how one visit looks at it.

Positions are millimetres from the fovea, with x towards the disc and y superior. Every eye is drawn as a
right eye, and a left eye is mirrored last.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from retinode.findings import Eye
from retinode.imaging.phantoms.fields import Field, as_field, texture
from retinode.imaging.phantoms.phantom import Phantom, chance

_POINTS = 24  # along each vessel
_AVASCULAR_MM = 0.6


@dataclass(frozen=True, eq=False)
class Anatomy:
    disc: complex
    disc_radius: float
    vessels: Field  # [vessel, point, (x, y, radius)]
    pigment_radius: float
    pit_radius: float
    thickness: float  # of the retina, relative to the usual
    choroid_mm: float
    curvature: float
    phases: Field

    def texture(self, x: Field, y: Field, blotch_mm: float) -> Field:
        """This eye's own pattern of blotches, another for each size."""
        first, second = (self.phases / blotch_mm % 1).tolist()
        return texture(x, y, blotch_mm, (first, second))


@dataclass(frozen=True)
class View:
    """One acquisition: where its centre falls on the retina, and its light."""

    x: float
    y: float
    exposure: float
    tilt: float  # from -1 to 1, as is depth
    depth: float


def view_of(phantom: Phantom, eye: Eye, modality: str) -> View:
    # The IR image is the raster's localizer, so all of a visit's images share their fixation.
    x, y = chance(phantom.seed, "fixation", eye, phantom.visit).uniform(-0.03, 0.03, 2).tolist()
    light, tilt, depth = chance(phantom.seed, "view", eye, modality, phantom.visit).uniform(-1, 1, 3).tolist()
    nasal, superior = phantom.fovea_offset_mm
    return View(x - nasal, y - superior, 1 + 0.08 * light, tilt, depth)


@lru_cache(maxsize=16)
def anatomy_of(seed: int, eye: Eye) -> Anatomy:
    person, rng = chance(seed, "person"), chance(seed, "eye", eye)
    disc = complex(person.uniform(4.2, 4.7), rng.uniform(0.2, 0.7))
    return Anatomy(
        disc=disc,
        disc_radius=person.uniform(0.75, 0.92),
        vessels=_grow_vessels(rng, disc),
        pigment_radius=person.uniform(0.6, 0.85),
        pit_radius=person.uniform(0.46, 0.58),
        thickness=person.uniform(0.95, 1.05),
        choroid_mm=person.uniform(0.18, 0.28),
        curvature=person.uniform(0.002, 0.014),
        phases=as_field(rng.uniform(1, 9, 2)),
    )


def _grow_vessels(rng: np.random.Generator, disc: complex) -> Field:
    """An artery and a vein into each quadrant, and two generations of branches. Points are complex."""
    along = np.linspace(0, 1, _POINTS)

    def grow(start: np.ndarray, heading: np.ndarray, length: np.ndarray, wander: float) -> np.ndarray:
        bends = rng.normal(0, wander, heading.shape)
        steps = np.exp(1j * (heading + 1.8 * bends + 0.35 * bends.cumsum(axis=1))) * length / _POINTS
        return np.asarray(start + steps.cumsum(axis=1) - steps[:, :1])

    # Degrees from nasal at the disc and at the far end, length and radius: temporal arcades, then nasal.
    trunks = np.array([[82, 184, 17, 0.07], [102, 194, 15.5, 0.052], [78, 105, 9, 0.05], [55, 20, 6, 0.048]])
    first, last, length, radius = np.tile(trunks, (2, 1)).T[:, :, None]
    degrees = first + (last - first) * (1 - np.exp(-3.2 * along)) + rng.normal(0, 3, first.shape)
    side = np.repeat([1, -1], len(trunks))[:, None]
    paths = [grow(disc + rng.normal(0, 0.08, first.shape), np.radians(degrees) * side, length, 0.09)]
    radii = [radius * (1 - 0.7 * along)]
    for forks, shorter in (((3, 6, 9, 12, 16), 0.3), ((6, 13), 0.5)):
        parent = np.repeat(np.arange(len(paths[-1])), len(forks))[:, None]
        at = np.resize(forks, parent.shape) + rng.integers(-1, 2, parent.shape)
        start = paths[-1][parent, at]
        turn = np.resize([1, -1], parent.shape) * rng.uniform(0.6, 1.2, parent.shape)
        heading = np.angle(paths[-1][parent, at + 1] - start) + turn * (1 - 0.25 * along)
        length = shorter * length[parent, 0] * rng.uniform(0.6, 1.2, parent.shape)
        paths.append(grow(start, heading, length, 0.15))
        radii.append(0.68 * radii[-1][parent, at] * (1 - 0.7 * along))
    points = np.concatenate(paths)
    points *= np.hypot(abs(points), _AVASCULAR_MM) / abs(points)  # none crosses the fovea
    vessels = np.stack([points.real, points.imag, np.concatenate(radii)], axis=-1)
    for _ in range(2):  # cutting corners rounds the bends
        vessels = np.repeat(vessels, 2, axis=1)
        vessels[:, 1:-1] = (vessels[:, :-2] + 2 * vessels[:, 1:-1] + vessels[:, 2:]) / 4
    return as_field(vessels[:, ::2])


def vessel_cover(anatomy: Anatomy, x: Field, y: float) -> Field:
    """How far vessels cover each point of a horizontal line, from 0 to 1."""
    start, end = anatomy.vessels[:, :-1], anatomy.vessels[:, 1:]
    crosses = (start[..., 1] > y) != (end[..., 1] > y)
    start, end = start[crosses], end[crosses]
    at = start + (end - start) * (y - start[:, 1:2]) / (end - start)[:, 1:2]
    cover = np.clip(1.5 - abs(x - at[:, 0:1]) / (at[:, 2:3] + 0.012), 0, 1) * np.minimum(at[:, 2:3] * 40, 1)
    return as_field(cover.max(axis=0, initial=0))
