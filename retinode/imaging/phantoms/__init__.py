"""Procedurally drawn eyes with planted disease, as pixels or as Spectralis-shaped DICOM studies."""

from retinode.imaging.phantoms.bscans import draw_bscans
from retinode.imaging.phantoms.en_face import draw_faf, draw_ir
from retinode.imaging.phantoms.phantom import Phantom
from retinode.imaging.phantoms.signs import GENE_SIGNS, Sign
from retinode.imaging.phantoms.study import make_study, save_study

__all__ = [
    "GENE_SIGNS",
    "Phantom",
    "Sign",
    "draw_bscans",
    "draw_faf",
    "draw_ir",
    "make_study",
    "save_study",
]
