import numpy as np
import pytest

from retinode.training.examples import UNLISTED


def test_unlisted_examples_are_left_out_with_their_pixels(write_examples):
    pixels = np.arange(3, dtype=np.uint8).repeat(4).reshape(3, 2, 2)
    listed = write_examples(pixels, [5, UNLISTED, 7], [10, 11, 12]).listed()
    assert (listed.labels.tolist(), listed.patients.tolist()) == ([5, 7], [10, 12])
    assert np.array_equal(listed.pixels(slice(None)), pixels[[0, 2]])


def test_an_example_of_another_shape_is_refused(write_examples):
    with pytest.raises(ValueError, match="cannot join"):
        write_examples([np.zeros((2, 3), np.uint8), np.zeros((3, 2), np.uint8)], [0, 0])


def test_pooling_averages_whole_blocks_within_each_view(write_examples, tmp_path):
    volumes = np.random.default_rng(0).integers(0, 256, (2, 3, 13, 17), np.uint8)
    pooled = write_examples(volumes, [0, 1]).pooled((3, 4), tmp_path / "pooled")
    expected = volumes[..., :12, :16].reshape(2, 3, 4, 3, 4, 4).mean(axis=(3, 5))
    assert np.abs(pooled.pixels(slice(None)) - expected).max() <= 1
