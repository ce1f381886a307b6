import os

import numpy as np
import pytest

from retinode.training.examples import ExampleWriter

os.environ["NUMBA_DISABLE_JIT"] = "1"  # compiling UMAP takes far longer than running it on a few points


@pytest.fixture
def write_examples(tmp_path):
    def write(pixels, labels, patients=None):
        writer = ExampleWriter(tmp_path / f"examples-{len(list(tmp_path.iterdir()))}")
        for example in zip(pixels, labels, range(len(labels)) if patients is None else patients, strict=True):
            writer.add(*example)
        return writer.finish()

    return write


@pytest.fixture
def bars(write_examples):
    """Noisy images whose class is the row of a bright bar."""

    def draw(labels, seed=0):
        pixels = np.random.default_rng(seed).integers(0, 120, (len(labels), 16, 16), np.uint8)
        for image, label in zip(pixels, labels, strict=True):
            image[4 * label + 2 : 4 * label + 4] += 100
        return write_examples(pixels, labels)

    return draw
