"""Horizontal OCT B-scans. Heights are millimetres above Bruch's membrane; brightness is in grey levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retinode.findings import Eye
from retinode.imaging.phantoms.anatomy import Anatomy, anatomy_of, vessel_cover, view_of
from retinode.imaging.phantoms.fields import (
    Field,
    as_field,
    bell,
    blend,
    distance,
    grain,
    pixel_centres,
    ramp,
)
from retinode.imaging.phantoms.lesions import MacTel, lookalike_maps, mactel_lesions, sign_maps
from retinode.imaging.phantoms.phantom import Phantom, chance
from retinode.imaging.phantoms.signs import Sign
from retinode.imaging.scans import Grey

ROWS = 496
NATIVE_COLUMNS = 512
AXIAL_MM = 0.003872
RASTER_MM = 5.94
_VITREOUS = 18.0
_FLUID = 14.0
_DEEPEST_MM = 0.55  # no light returns from further below Bruch's membrane


@dataclass
class Layer:
    thickness: Field
    brightness: Field


Layers = dict[str, Layer]  # from Bruch's membrane inwards


def draw_bscans(
    phantom: Phantom, eye: Eye, offsets_mm: Sequence[float], columns: int = NATIVE_COLUMNS
) -> Grey:
    """[N, 496, columns], at offsets from the raster's centre with superior positive."""
    frames = np.empty((len(offsets_mm), ROWS, columns), np.uint8)
    for frame, offset in zip(frames, offsets_mm, strict=True):
        frame[:] = _draw(phantom, eye, float(offset), columns)[:, :: 1 if eye == "R" else -1]
    return frames


def _draw(phantom: Phantom, eye: Eye, offset: float, columns: int) -> Field:
    anatomy, view = anatomy_of(phantom.seed, eye), view_of(phantom, eye, "OCT")
    across = pixel_centres(columns, RASTER_MM)[None, :]
    x, y = across + view.x, as_field([[offset + view.y]])
    signs = sign_maps(phantom, eye, x, y)
    mactel = None if phantom.mactel_severity is None else mactel_lesions(phantom.mactel_severity)

    layers = _healthy_layers(anatomy, x, y, phantom.pit)
    if phantom.lookalike:
        blister, damage = lookalike_maps(phantom, eye, x, y)
        layers["subretinal"].thickness += 0.14 * blister
        layers["ellipsoid"].brightness *= 1 - 0.4 * damage
    _add_signs(layers, signs, anatomy, x, y)
    if mactel:
        _thicken_for_mactel(layers, mactel, x, y)

    # Only the rows that hold tissue are worked on.
    bruch = 1.12 + 0.08 * view.depth + 0.035 * view.tilt * across - anatomy.curvature * (x * x + y * y)
    tops = np.cumsum([layer.thickness for layer in layers.values()], axis=0)
    first = max(int((bruch - tops[-1]).min() / AXIAL_MM) - 3, 0)
    last = min(int((bruch.max() + _DEEPEST_MM) / AXIAL_MM), ROWS)
    depth = as_field(np.arange(first, last)[:, None] * AXIAL_MM)
    height = as_field(bruch - depth)
    surfaces = dict(zip(layers, tops, strict=True))

    tissue = _stack(layers, (bruch - tops) / AXIAL_MM - first, bruch / AXIAL_MM - first, len(depth))
    mottle = anatomy.texture(x, depth * 3 + y, 0.05)
    tissue += _choroid(anatomy, signs, x, y, depth, -height)
    vessels = vessel_cover(anatomy, x, y.item())
    tissue *= 1 + vessels * (0.4 - 0.9 * ramp(surfaces["nerve fibres"] - height, 0.05, 0.08))
    if Sign.FLECKS in signs:
        above_rpe = height - surfaces["pigment epithelium"]
        fleck = ramp(0.11 * np.sqrt(signs[Sign.FLECKS]) - above_rpe - 0.005 * mottle, 0, 0.03) * ramp(
            above_rpe, 0, 0.004
        )
        tissue = blend(tissue, 210, fleck * ramp(signs[Sign.FLECKS], 0, 0.6))
    if mactel:
        _paint_mactel(tissue, mactel, surfaces, height + 0.002 * mottle, x, y)

    image = np.full((ROWS, columns), _VITREOUS, np.float32)
    image[first:last] += tissue * (1 + 0.06 * mottle) * (0.92 * view.exposure)
    # Speckle grows with the signal. A wider column averages more of it, as shrinking the image would.
    rng = chance(phantom.seed, "speckle", eye, phantom.visit, round(offset * 1e4))
    image += grain(rng, image.shape) * (0.07 * image + 6.5) * (columns / NATIVE_COLUMNS) ** 0.5
    return as_field(np.clip(image + 0.5, 0, 254))


def _healthy_layers(anatomy: Anatomy, x: Field, y: Field, pit: bool) -> Layers:
    r = distance(x, y)
    fovea = bell(r, anatomy.pit_radius) * pit
    inner = (1 - 0.97 * fovea) * anatomy.thickness * (1 + 0.012 * anatomy.texture(x, y, 0.5))
    crest = bell(r - 0.9, 1.3) if pit else bell(r, 2.2)
    fibres = 0.008 + 0.006 * r * (1 + 0.75 * x / (r + 0.1)) + 0.005 * abs(y)  # thickest towards the disc
    profile: dict[str, tuple[Field | float, float]] = {
        "deposit": (0, 135),
        "pigment epithelium": (0.028, 205),
        "subretinal": (0, _FLUID),
        "outer segments": (0.014 + 0.01 * fovea, 105),
        "ellipsoid": (0.015, 195),
        "myoid": (0.014, 55),
        "limiting membrane": (0.006, 100),
        "outer nuclear": ((0.058 + 0.022 * bell(r, 1.6) + 0.04 * fovea) * anatomy.thickness, 42),
        "outer plexiform": (0.026 * inner, 98),
        "inner nuclear": ((0.026 + 0.014 * crest) * inner, 56),
        "inner plexiform": ((0.032 + 0.008 * crest) * inner, 108),
        "ganglion cells": ((0.02 + 0.034 * crest) * inner, 80),
        "nerve fibres": (0.004 + fibres * inner, 170),
    }
    level = np.ones_like(x)
    return {name: Layer(level * thickness, level * grey) for name, (thickness, grey) in profile.items()}


def _add_signs(layers: Layers, signs: dict[Sign, Field], anatomy: Anatomy, x: Field, y: Field) -> None:
    """Each sign has a depth of its own, and all spare the foveal retina, which is MacTel's."""
    if Sign.DEPOSIT in signs:
        layers["deposit"].thickness += 0.11 * signs[Sign.DEPOSIT]
    if Sign.RING in signs:
        ring = signs[Sign.RING]
        layers["nerve fibres"].thickness += 0.022 * ring
        for name in ("nerve fibres", "ganglion cells"):
            layers[name].brightness = blend(layers[name].brightness, 222, ring)
    if Sign.SCHISIS in signs:
        split, nuclear = signs[Sign.SCHISIS], layers["inner nuclear"]
        pillars = ramp(np.cos(24 * x + anatomy.texture(x, y, 0.4)), 0.55, 0.95)
        nuclear.thickness += 0.075 * split
        nuclear.brightness = blend(nuclear.brightness, 2 + 95 * pillars, ramp(split, 0, 0.6))
    if Sign.PERIPHERAL_LOSS in signs:
        for name in ("ellipsoid", "outer segments", "limiting membrane"):
            layers[name].brightness = blend(layers[name].brightness, 50, signs[Sign.PERIPHERAL_LOSS])
    if Sign.ATROPHY in signs:
        layers["pigment epithelium"].thickness *= 1 - 0.4 * signs[Sign.ATROPHY]


def _thicken_for_mactel(layers: Layers, mactel: MacTel, x: Field, y: Field) -> None:
    for name in ("ganglion cells", "inner plexiform", "inner nuclear"):
        layers[name].brightness += 38 * mactel.greying.section(x, y)
    for membrane in mactel.new_vessels:
        layers["subretinal"].thickness += 2 * membrane.height * membrane.section(x, y) ** 3
        layers["subretinal"].brightness += 130 * ramp(membrane.section(x, y), 0.85, 0.95)


def _paint_mactel(
    tissue: Field, mactel: MacTel, surfaces: dict[str, Field], height: Field, x: Field, y: Field
) -> None:
    inner, outer = surfaces["nerve fibres"], surfaces["subretinal"]
    pigment_level = outer + 0.125
    for lesions, level, grey in (
        (mactel.breaks, surfaces["outer segments"] + 0.01, 8),
        ((mactel.cavity,), inner - 0.016 - mactel.cavity.height, 2),
        (mactel.outer_reflectivity, outer + 0.055, 175),
        (mactel.pigment, pigment_level, 235),
    ):
        for lesion in lesions:
            section = lesion.section(x, y)
            hit = np.flatnonzero(section)
            reach = lesion.height * section[:, hit] - abs(height[:, hit] - level[:, hit])
            inside = ramp(reach, -0.002, 0.008) * ramp(height[:, hit] - outer[:, hit], 0, 0.004)
            tissue[:, hit] = blend(tissue[:, hit], grey, inside)
    for clump in mactel.pigment:
        hit = np.flatnonzero(section := clump.section(x, y))
        below = ramp(pigment_level[:, hit] - clump.height - height[:, hit], 0, 0.01)
        tissue[:, hit] *= 1 - 0.6 * ramp(section[:, hit], 0, 0.7) * below


def _stack(layers: Layers, top_rows: Field, bruch_row: Field, rows: int) -> Field:
    """Sum the steps in brightness down each column, spreading each over three rows as the optics would."""
    edges = np.concatenate([bruch_row, top_rows[:, 0]])
    steps = -np.diff([layer.brightness[0] for layer in layers.values()], axis=0, prepend=0, append=0)
    row = np.round(edges)
    past = edges - row
    shares = ((0.5 - past) ** 2 / 2, 0.75 - past**2, (0.5 + past) ** 2 / 2)
    columns = edges.shape[1]
    changes = np.zeros((rows, columns), np.float32)
    for shift, share in enumerate(shares, start=-1):
        cells = np.clip(row + shift, 0, rows - 1).astype(int) * columns + np.arange(columns)
        np.add.at(changes.ravel(), cells.ravel(), as_field(steps * share).ravel())
    return changes.cumsum(axis=0)


def _choroid(
    anatomy: Anatomy, signs: dict[Sign, Field], x: Field, y: Field, depth: Field, below: Field
) -> Field:
    """Dark vessels in a stroma that fades with depth, and is lit up where the pigment epithelium is lost."""
    lumens = ramp(anatomy.texture(x + y, depth * 2.2 + y, 0.11), -0.3, 1.1)
    fading = ramp(below, _DEEPEST_MM, 0)
    stroma = (
        98 * fading * fading * (1 - 0.55 * lumens * ramp(abs(below / anatomy.choroid_mm - 0.55), 0.55, 0.3))
    )
    lit = np.zeros_like(x)
    if Sign.ATROPHY in signs:
        lit += signs[Sign.ATROPHY]
    if Sign.PERIPHERAL_LOSS in signs:
        stripes = ramp(np.cos(26 * x + anatomy.texture(x, y, 0.3)), -0.7, 0.7)
        lit += signs[Sign.PERIPHERAL_LOSS] * stripes
        stroma *= 1 - 0.7 * signs[Sign.PERIPHERAL_LOSS] * (1 - stripes)
    return as_field((stroma + 105 * lit * fading * ramp(below, -0.03, 0.06)) * ramp(below, -0.006, 0.002))
