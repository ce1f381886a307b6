"""The invented code by which a phantom shows its gene: six signs give 63 sets, one for each class."""

from enum import StrEnum
from itertools import combinations

from retinode.genes import EYE2GENE_CLASSES


class Sign(StrEnum):
    FLECKS = "flecks"
    RING = "ring"
    ATROPHY = "central atrophy"
    PERIPHERAL_LOSS = "peripheral loss"
    DEPOSIT = "vitelliform deposit"
    SCHISIS = "schisis"


# These faintly recall the real diseases. Every other class takes the next free set.
_FAMILIAR = {
    "ABCA4": (Sign.FLECKS, Sign.ATROPHY),
    "BEST1": (Sign.DEPOSIT,),
    "CHM": (Sign.PERIPHERAL_LOSS,),
    "CNGA3": (Sign.ATROPHY,),
    "CRB1": (Sign.PERIPHERAL_LOSS, Sign.SCHISIS),
    "CYP4V2": (Sign.FLECKS, Sign.PERIPHERAL_LOSS),
    "GUCY2D": (Sign.RING, Sign.ATROPHY),
    "MYO7A": (Sign.RING, Sign.PERIPHERAL_LOSS, Sign.SCHISIS),
    "PRPH2": (Sign.FLECKS, Sign.DEPOSIT),
    "RDH5": (Sign.FLECKS,),
    "RPGR": (Sign.RING,),
    "RS1": (Sign.SCHISIS,),
    "USH2A": (Sign.RING, Sign.PERIPHERAL_LOSS),
}


def _assign_signs() -> dict[str, tuple[Sign, ...]]:
    every_set = (signs for count in range(len(Sign)) for signs in combinations(Sign, count + 1))
    free = (signs for signs in every_set if signs not in _FAMILIAR.values())
    return {gene: _FAMILIAR.get(gene) or next(free) for gene in EYE2GENE_CLASSES}


GENE_SIGNS = _assign_signs()
