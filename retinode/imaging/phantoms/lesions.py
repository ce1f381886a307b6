"""Where disease lies on the retina. En-face images and B-scans both draw from these maps."""

import math
from dataclasses import dataclass

import numpy as np

from retinode.findings import Eye
from retinode.imaging.phantoms.anatomy import anatomy_of
from retinode.imaging.phantoms.fields import Field, as_field, bell, distance, dome, ramp, spots
from retinode.imaging.phantoms.phantom import Phantom, chance
from retinode.imaging.phantoms.signs import GENE_SIGNS, Sign

_SCATTERED_FLECKS = 44


def sign_maps(phantom: Phantom, eye: Eye, x: Field, y: Field) -> dict[Sign, Field]:
    """From 0 to 1 for each of the gene's signs. Both eyes have them at the same size and strength."""
    if phantom.gene is None:
        return {}
    person = chance(phantom.seed, "signs")
    sizes = dict(zip(Sign, person.uniform(0.93, 1.07, len(Sign)).tolist(), strict=True))
    strengths = np.clip(3 * phantom.expression - 2 * person.random(len(Sign)), 0, 1).tolist()
    radius = distance(x, y * 1.05) * (1 + 0.035 * anatomy_of(phantom.seed, eye).texture(x, y, 0.55))

    def shape(sign: Sign, r: Field) -> Field:
        match sign:
            case Sign.FLECKS:
                return ramp(spots(x, y, _flecks(chance(phantom.seed, "flecks", eye))), 0.2, 0.7)
            case Sign.RING:
                return ramp(abs(r - 1.7), 0.32, 0.1)
            case Sign.ATROPHY:
                return ramp(r, 1.25, 1.1)
            case Sign.PERIPHERAL_LOSS:
                return ramp(r, 2.05, 2.3)
            case Sign.DEPOSIT:
                return ramp(bell(r, 0.62), 0.1, 1)
            case Sign.SCHISIS:
                return ramp(abs(r - 2.05), 1.15, 0.7)

    return {
        sign: strength * shape(sign, radius / sizes[sign])
        for sign, strength in zip(Sign, strengths, strict=True)
        if sign in GENE_SIGNS[phantom.gene]
    }


def _flecks(rng: np.random.Generator) -> Field:
    # A sunflower's spiral spreads them evenly, and a few more lie where the foveal B-scans cut them.
    turn = np.arange(_SCATTERED_FLECKS)
    scattered = np.sqrt(4 + 0.5 * turn) * np.exp(1j * (2.4 * turn + rng.uniform(0, 2 * np.pi)))
    scattered += rng.normal(0, 0.15, turn.size) + 1j * rng.normal(0, 0.15, turn.size)
    central = np.array([-2.6, -2.05, -1.4, 1.4, 2.05, 2.6]) + rng.uniform(-0.1, 0.1, 6)
    centres = np.concatenate([scattered, central + 1j * rng.uniform(-0.08, 0.08, central.size)])
    widths = np.concatenate([rng.uniform(0.11, 0.2, turn.size), rng.uniform(0.1, 0.13, central.size)])
    heights = np.concatenate([rng.uniform(0.11, 0.2, turn.size), rng.uniform(0.3, 0.36, central.size)])
    return as_field(np.stack([centres.real, centres.imag, widths, heights], axis=1))


def lookalike_maps(phantom: Phantom, eye: Eye, x: Field, y: Field) -> tuple[Field, Field]:
    """Serous disease, unlike in the two eyes: a blister of fluid, and damaged patches that track down."""
    rng = chance(phantom.seed, "lookalike", eye)
    leak_x, leak_y = float(rng.choice([-1, 1])) * rng.uniform(1.3, 2.1), rng.uniform(-0.2, 0.4)
    blister = dome(x - leak_x, y - leak_y, rng.uniform(0.9, 1.2))
    track = [leak_x + rng.uniform(-0.3, 0.3), leak_y - 2.2, rng.uniform(0.4, 0.7), rng.uniform(1.5, 2.6)]
    patches = rng.uniform([-4, 1.2, 0.4, 0.4], [2.5, 4, 0.9, 0.9], (rng.integers(1, 3), 4))
    damage = spots(x, y, as_field([track, *patches]))
    return blister, ramp(damage * (1 + 0.3 * anatomy_of(phantom.seed, eye).texture(x, y, 0.5)), 0.25, 0.6)


@dataclass(frozen=True)
class Lesion:
    """An ellipsoid on the horizontal meridian, by its centre and half-axes in millimetres."""

    x: float
    width: float
    length: float  # from superior to inferior
    height: float  # in depth

    def section(self, x: Field, y: Field) -> Field:
        """Its thickness relative to its centre's, and 0 outside it."""
        inside = 1 - np.square((x - self.x) / self.width) - np.square(y / self.length)
        return as_field(np.sqrt(np.maximum(inside, 0)))


@dataclass(frozen=True)
class MacTel:
    """The features of the Chew grades that an eye has reached."""

    greying: Lesion  # grade 0, as is the cavity
    cavity: Lesion
    breaks: tuple[Lesion, ...]  # of the ellipsoid zone: off centre at 1, central at 2
    pigment: tuple[Lesion, ...]  # off centre at 3, central at 5
    outer_reflectivity: tuple[Lesion, ...]  # 4
    new_vessels: tuple[Lesion, ...]  # 6


def mactel_lesions(severity: float) -> MacTel:
    def from_grade(grade: int, x: float, width: float, height: float) -> tuple[Lesion, ...]:
        """Plain in the central B-scans as soon as its grade is reached, and then spreading to others."""
        if (since := severity - grade) < 0:
            return ()
        growth = 1 + 0.8 * since / (since + 0.8)
        return (Lesion(x, width * growth, 0.2 + 0.6 * math.tanh(0.7 * since), height * growth),)

    slow = severity**0.7
    return MacTel(
        greying=Lesion(-0.6, 0.35 + 0.05 * severity, 0.6 + 0.08 * severity, 0.05),
        cavity=Lesion(-0.28, 0.11 + 0.07 * slow, 0.2 + 0.3 * slow, 0.018 + 0.006 * slow),
        breaks=from_grade(1, -0.7, 0.22, 0.022) + from_grade(2, 0, 0.22, 0.022),
        pigment=from_grade(3, -0.9, 0.12, 0.02) + from_grade(5, 0.14, 0.1, 0.02),
        outer_reflectivity=from_grade(4, -0.45, 0.12, 0.036),
        new_vessels=from_grade(6, -0.8, 0.5, 0.04),
    )
