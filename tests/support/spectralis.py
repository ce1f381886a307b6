"""A two-eye study assembled from real Spectralis headers and pixels."""

import copy
import functools
import runpy

import retinode.imaging.pixels  # noqa: F401  (the real IR image is JPEG Lossless)
from tests.support.outside import shared


@functools.cache
def _script():
    shared("kermany-oct/manifest.csv")
    return runpy.run_path(str(shared("spectralis/make_study.py")))


@functools.cache
def _study(seed, lines, width):
    return _script()["make_study"](seed, lines, width)


def real_study(seed=0, lines=49, width=512):
    """Datasets to edit freely, named reflectance_R, and faf_, ir_ and oct_ with R or L. UIDs repeat."""
    return copy.deepcopy(_study(seed, lines, width))


def save_study(study, folder):
    """Writes NAME.dcm for each dataset, and returns the folder."""
    return _script()["save"](study, folder)


def write_real_study(folder, seed=0, lines=49, width=512):
    return save_study(_study(seed, lines, width), folder)
