"""Checks that need no model. They refuse what is no picture of a retina, and never judge disease."""

import numpy as np
from PIL import Image

from retinode.errors import UnusableScanError
from retinode.imaging.layers import STRIPS, WHITE, find_layers
from retinode.imaging.scans import Grey, Layers

_MIN_SIDE = 32
_MAX_WHITE_SHARE = 0.7
_MIN_DEVIATION = 1.0  # grey levels; severe atrophy is dark, so darkness alone is no fault
_BLOCK = 16
_MIN_STRUCTURE = 0.03  # the share of variance that survives averaging over blocks; white noise keeps 0.004
_MIN_RETINA_SHARE = 0.25
_MAX_CUT_OFF_SHARE = 0.3
_CENTRE = slice(STRIPS // 4, -STRIPS // 4)


def check_image(image: Grey, name: str = "The image") -> None:
    if min(image.shape) < _MIN_SIDE:
        raise UnusableScanError(f"{name} is too small: {image.shape[0]} × {image.shape[1]} pixels.")
    sample = image[::3, ::3]
    if np.mean(sample >= WHITE) > _MAX_WHITE_SHARE:
        raise UnusableScanError(f"{name} is saturated: most of it is white.")
    if sample.std() < _MIN_DEVIATION:
        raise UnusableScanError(f"{name} is blank.")
    blocks = np.asarray(Image.fromarray(image).reduce(_BLOCK))
    if blocks.var() < _MIN_STRUCTURE * sample.var():
        raise UnusableScanError(f"{name} shows only noise.")


def check_bscan(bscan: Grey, name: str = "The B-scan", layers: Layers | None = None) -> None:
    check_image(bscan, name)
    layers = layers or find_layers(bscan)
    if layers.found[_CENTRE].mean() < _MIN_RETINA_SHARE:
        raise UnusableScanError(f"{name} shows no retina.")
    if layers.cut_off[_CENTRE].mean() > _MAX_CUT_OFF_SHARE:
        raise UnusableScanError(f"{name} has the retina cut off at its top or bottom edge.")
