"""Examples as a stream of shuffled, augmented and weighted batches."""

import math

import numpy as np
from numpy.typing import NDArray

from retinode.training.examples import Examples, Indices
from retinode.training.framework import tf
from retinode.training.recipes import Augmentation, Recipe


def class_weights(labels: Indices, classes: int) -> NDArray[np.float64]:
    """Eye2Gene's weights: the largest class's number of examples over each class's."""
    counts = np.bincount(labels, minlength=classes)
    return np.asarray(counts.max() / np.maximum(counts, 1))


def batches(examples: Examples, classes: int, recipe: Recipe, seed: int) -> tf.data.Dataset:
    """Endless batches of pixels, labels and weights. Only row numbers are shuffled, never pixels."""
    labels = tf.constant(examples.labels)
    weights = tf.constant(class_weights(examples.labels, classes), tf.float32)

    def load(step: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(examples.pixels, [rows], tf.uint8, stateful=False)
        pixels = tf.ensure_shape(pixels, (recipe.batch_size, *examples.shape))
        augmented = augment(tf.cast(pixels, tf.float32), recipe.augmentation, tf.stack([seed, step]))
        label = tf.gather(labels, rows)
        return augmented, label, tf.gather(weights, label)

    rows = tf.data.Dataset.range(len(examples)).shuffle(len(examples), seed).repeat()
    return rows.batch(recipe.batch_size, drop_remainder=True).enumerate().map(load).prefetch(2)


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
