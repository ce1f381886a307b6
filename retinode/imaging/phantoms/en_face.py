"""Blue autofluorescence at 55° and infrared reflectance at 30°."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from retinode.findings import Eye
from retinode.imaging.phantoms.anatomy import Anatomy, View, anatomy_of, view_of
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
from retinode.imaging.phantoms.lesions import lookalike_maps, mactel_lesions, sign_maps
from retinode.imaging.phantoms.phantom import Phantom, chance
from retinode.imaging.phantoms.signs import Sign
from retinode.imaging.scans import Grey

NATIVE_SIZE = 768
FAF_WIDTH_MM = 16.13
IR_WIDTH_MM = 8.91
_CANVAS = 2 * NATIVE_SIZE  # vessels are drawn at one size and averaged down, so their calibre never varies
_SPOKES = 11


@dataclass(frozen=True)
class Light:
    """How tissue looks at one wavelength, in grey levels or as a share of the light."""

    name: str
    width_mm: float
    fundus: float
    disc: float
    cup: float
    atrophy: float
    peripheral_loss: float
    pigment_absorbs: float
    vessel_absorbs: float
    vessel_reflex: float
    vignetting: float
    noise: float


_BLUE = Light("FAF", FAF_WIDTH_MM, 138, 20, 12, 14, 52, 0.55, 0.72, 0, 0.5, 7)
_INFRARED = Light("IR", IR_WIDTH_MM, 156, 85, 150, 40, 82, 0.28, 0.42, 0.45, 0.18, 6)


def draw_faf(phantom: Phantom, eye: Eye, size: int = NATIVE_SIZE) -> Grey:
    return _draw(phantom, eye, size, _BLUE)


def draw_ir(phantom: Phantom, eye: Eye, size: int = NATIVE_SIZE) -> Grey:
    return _draw(phantom, eye, size, _INFRARED)


def _draw(phantom: Phantom, eye: Eye, size: int, light: Light) -> Grey:
    anatomy, view = anatomy_of(phantom.seed, eye), view_of(phantom, eye, light.name)
    across = pixel_centres(size, light.width_mm)[None, :]
    x, y = across + view.x, view.y - across.T
    mottle = anatomy.texture(x, y, 0.13)

    image = light.fundus * (1 - light.pigment_absorbs * bell(x, anatomy.pigment_radius) * bell(y, 0.75))
    if phantom.mactel_severity is not None:
        image = _add_mactel(image, phantom.mactel_severity, x, y)
    if phantom.lookalike:
        blister, damage = lookalike_maps(phantom, eye, x, y)
        image = blend(image, 85 + 32 * mottle, damage) * (1 - 0.35 * ramp(blister, 0, 0.3))
    image = _add_signs(image, sign_maps(phantom, eye, x, y), anatomy, light, x, y)
    image *= 1 + 0.03 * mottle + 0.03 * anatomy.texture(x, y, 1.1)

    from_disc = distance(x - anatomy.disc.real, (y - anatomy.disc.imag) * 0.92) / anatomy.disc_radius
    disc = blend(light.disc + 4 * mottle, light.cup, ramp(from_disc, 0.55, 0.15))
    image = blend(image, disc, ramp(from_disc, 1.12, 0.88))
    image *= 1 - light.vessel_absorbs * _vessels(anatomy, view, light, size)

    edge = across * (2 / light.width_mm)
    off_axis = np.square(edge - 0.12 * view.tilt) + np.square(edge.T - 0.12 * view.depth)
    image *= view.exposure / (1 + light.vignetting * off_axis * (0.5 + off_axis))
    if light is _BLUE:  # the wide-field lens has a round aperture
        image = blend(image, 8, ramp(distance(edge, edge.T), 1.08, 1.14))
    # A larger pixel averages more light, so a small drawing is as noisy as a large one shrunk.
    noise = grain(chance(phantom.seed, "noise", eye, light.name, phantom.visit), image.shape)
    image += noise * (light.noise * size / NATIVE_SIZE)
    return np.asarray(np.clip(image[:, :: 1 if eye == "R" else -1] + 0.5, 0, 254), np.uint8)


def _add_signs(
    image: Field, signs: dict[Sign, Field], anatomy: Anatomy, light: Light, x: Field, y: Field
) -> Field:
    if Sign.PERIPHERAL_LOSS in signs:
        patches = ramp(anatomy.texture(x, y, 0.6), 0.2, 0.8) * ramp(distance(x, y), 2.8, 3.6)
        image = blend(image, light.peripheral_loss * (1.25 - 0.9 * patches), signs[Sign.PERIPHERAL_LOSS])
    if Sign.ATROPHY in signs:
        image = blend(image, light.atrophy, signs[Sign.ATROPHY])
    if Sign.RING in signs:
        image = blend(image, 222, signs[Sign.RING])
    if Sign.SCHISIS in signs:
        wobble = 0.45 * anatomy.texture(x, y, 0.45)
        spokes = ramp(np.cos(_SPOKES * np.arctan2(y, x) + anatomy.phases[0] + wobble), -0.6, 0.9)
        image = as_field(image * (1 + signs[Sign.SCHISIS] * (0.08 - 0.75 * spokes)))
    if Sign.DEPOSIT in signs:
        image = blend(image, 222, ramp(signs[Sign.DEPOSIT], 0, 0.45))
    if Sign.FLECKS in signs:
        image = blend(image, 222, signs[Sign.FLECKS])
    return image


def _add_mactel(image: Field, severity: float, x: Field, y: Field) -> Field:
    mactel = mactel_lesions(severity)
    image = as_field(image + (10 + 2 * severity) * mactel.greying.section(x, y))
    for clump in mactel.pigment:
        image = as_field(image * (1 - 0.4 * clump.section(x, y) ** 2))
    return image


def _vessels(anatomy: Anatomy, view: View, light: Light, size: int) -> Field:
    """How much of each pixel lies under a vessel, from 0 to 1."""
    scale = _CANVAS / light.width_mm
    x, y, radius = np.moveaxis(anatomy.vessels, -1, 0)
    centre = ((x - view.x) + 1j * (view.y - y)) * scale + _CANVAS / 2 * (1 + 1j)
    direction = np.gradient(centre, axis=1)
    side = 1j * direction / abs(direction) * radius * scale
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    pen = ImageDraw.Draw(canvas)
    outlines = np.concatenate([centre + side, (centre - side)[:, ::-1]], axis=1).astype(np.complex64)
    shades = np.minimum(70 + 4200 * radius[:, 0], 255).astype(int).tolist()
    for outline, shade in zip(outlines[::-1], shades[::-1], strict=True):  # trunks last, on top
        pen.polygon(outline.view(np.float32).tolist(), fill=shade)
    if light.vessel_reflex:
        for line in centre[radius[:, 0] > 0.03].astype(np.complex64):
            pen.line(line[:-12].view(np.float32).tolist(), fill=round(255 * light.vessel_reflex), width=3)
    shrunk = canvas.reduce(max(_CANVAS // size, 1)).resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(shrunk, np.float32) / 255
