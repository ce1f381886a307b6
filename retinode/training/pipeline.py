"""Examples as a stream of shuffled, augmented and weighted batches."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from retinode.imaging.scans import Grey
from retinode.training.examples import Examples, Indices
from retinode.training.framework import tf
from retinode.training.recipes import Augmentation, Recipe
from retinode.training.weighting import example_weights


def steps_per_epoch(examples: Examples, recipe: Recipe) -> int:
    return math.ceil(len(examples) / recipe.batch_size)


def batches(examples: Examples, recipe: Recipe, seed: int, first_step: int = 0) -> tf.data.Dataset:
    """Pixels, labels and weights for each step that is left. Only row numbers are shuffled, never pixels.

    A batch depends on nothing but the seed and its step, so a run can resume anywhere.
    """
    steps, size = steps_per_epoch(examples, recipe), recipe.batch_size
    weights = example_weights(examples.labels, examples.patients, recipe.weighting).astype(np.float32)

    @lru_cache(2)
    def shuffled(epoch: int) -> Indices:
        """The last batch is filled up from the first."""
        return np.resize(np.random.default_rng([seed, epoch]).permutation(len(examples)), (steps, size))

    def read(step: np.int64) -> tuple[Grey, Indices, NDArray[np.float32]]:
        rows = shuffled(int(step) // steps)[step % steps]
        return examples.pixels(rows), examples.labels[rows], weights[rows]

    def load(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pixels, labels, weight = tf.numpy_function(read, [step], (tf.uint8, tf.int64, tf.float32), False)
        pixels = tf.cast(tf.ensure_shape(pixels, (size, *examples.shape)), tf.float32)
        augmented = augment(pixels, recipe.augmentation, tf.stack([seed, step]))
        return augmented, tf.ensure_shape(labels, [size]), tf.ensure_shape(weight, [size])

    left = tf.data.Dataset.range(first_step, steps * recipe.epochs)
    return left.map(load, num_parallel_calls=4, deterministic=True).prefetch(2)


def augment(pixels: tf.Tensor, augmentation: Augmentation, seed: tf.Tensor) -> tf.Tensor:
    """Change each example of a batch, [N, H, W] or [N, views, H, W], in its own way."""
    count, *_, height, width = pixels.shape
    flip, brightness, turn, right, down = tf.unstack(tf.random.stateless_uniform((5, count), seed, -1, 1))
    each = (count,) + (1,) * (len(pixels.shape) - 1)
    if augmentation.flip:
        pixels = tf.where(tf.reshape(flip, each) < 0, tf.reverse(pixels, [-1]), pixels)
    if augmentation.rotation_degrees or augmentation.shift:
        angle = turn * math.radians(augmentation.rotation_degrees)
        pixels = _move(pixels, angle, right * augmentation.shift * width, down * augmentation.shift * height)
    return tf.minimum(pixels * (1 + augmentation.brightness * tf.reshape(brightness, each)), 255)


def _move(pixels: tf.Tensor, angle: tf.Tensor, right: tf.Tensor, down: tf.Tensor) -> tf.Tensor:
    """Turn each example about its centre, and shift it. A volume's views go as one image's channels."""
    count, *_, height, width = pixels.shape
    x, y = (width - 1) / 2, (height - 1) / 2
    cos, sin, zero = tf.cos(angle), tf.sin(angle), tf.zeros(count)
    across, along = x - cos * x + sin * y + right, y - sin * x - cos * y + down
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.transpose(tf.reshape(pixels, (count, -1, height, width)), (0, 2, 3, 1)),
        transforms=tf.stack([cos, -sin, across, sin, cos, along, zero, zero], axis=1),
        output_shape=(height, width),
        fill_value=0.0,
        fill_mode="NEAREST",
        interpolation="BILINEAR",
    )
    return tf.reshape(tf.transpose(moved, (0, 3, 1, 2)), pixels.shape)
