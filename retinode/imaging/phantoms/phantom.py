"""What to draw: a made-up person, their disease, and one visit."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from retinode.errors import RetinodeError
from retinode.genes import EYE2GENE_CLASSES

CHEW_GRADES = 7
MAX_FOVEA_OFFSET_MM = 2.0


@dataclass(frozen=True)
class Phantom:
    seed: int  # the person's anatomy
    gene: str | None = None
    lookalike: bool = False  # a disease that is not inherited
    mactel_severity: float | None = None  # in both eyes; its floor is the Chew grade
    expression: float = 1.0  # below 1 a gene's signs fade or go missing, so that classes overlap
    fovea_offset_mm: tuple[float, float] = (0.0, 0.0)  # from the images' centre: towards the disc, superior
    pit: bool = True
    visit: int = 0  # the same anatomy with new noise, exposure and alignment

    def __post_init__(self) -> None:
        if self.seed < 0 or self.visit < 0:
            raise RetinodeError("A phantom's seed and visit cannot be negative.")
        if self.gene is not None and self.gene not in EYE2GENE_CLASSES:
            raise RetinodeError(f"No phantom has the gene {self.gene}. Use: {', '.join(EYE2GENE_CLASSES)}.")
        if self.mactel_severity is not None and not 0 <= self.mactel_severity < CHEW_GRADES:
            raise RetinodeError(f"A phantom's MacTel severity must be at least 0 and below {CHEW_GRADES}.")
        if not 0 <= self.expression <= 1:
            raise RetinodeError("A phantom's expression must be from 0 to 1.")
        if not all(abs(offset) <= MAX_FOVEA_OFFSET_MM for offset in self.fovea_offset_mm):
            raise RetinodeError(f"A phantom's fovea must be within {MAX_FOVEA_OFFSET_MM:g} mm of the centre.")

    @property
    def grade(self) -> int | None:
        """The Chew grade, or None without MacTel."""
        return None if self.mactel_severity is None else math.floor(self.mactel_severity)


def chance(seed: int, *purpose: object) -> np.random.Generator:
    """A stream of its own for each purpose, so that adding a disease moves nothing else in the picture."""
    return np.random.default_rng([seed, zlib.crc32(" ".join(map(str, purpose)).encode())])
