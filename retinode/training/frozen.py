"""A backbone that stays as it is: one pass over the examples, kept on disk."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from retinode.imaging.scans import Grey
from retinode.inference.engine import Floats
from retinode.training.examples import Examples
from retinode.training.progress import track
from retinode.training.workspace import saved_progress

IMAGES_AT_ONCE = 8


def cached_features(describe: Callable[[Grey], Floats], examples: Examples, work: Path, name: str) -> Floats:
    """[examples, F], or [examples, views, F] for volumes, mapped from a file that a killed run continues.

    `describe` goes from images [N, H, W] to features [N, F]. Its answer for the first example tells it
    from any other backbone or weights.
    """
    views, image = examples.shape[:-2], examples.shape[-2:]

    def features(which: slice) -> Floats:
        described = describe(examples.pixels(which).reshape(-1, *image))
        return np.asarray(described, np.float32).reshape(-1, *views, described.shape[-1])

    first = features(slice(1))
    path = saved_progress(work, f"{name}-features", examples.digest, first.tobytes()) / "features"
    at_once = 1 if views else IMAGES_AT_ONCE
    with path.open("ab") as file:
        done = file.tell() // (first.nbytes * at_once) * at_once
        file.truncate(done * first.nbytes)
        for start in track(range(done, len(examples), at_once), name):
            file.write(features(slice(start, start + at_once)).tobytes())
    return np.memmap(path, np.float32, "r", shape=(len(examples), *first.shape[1:]))
