"""The multi-view network, fitted whole or as a head on a frozen backbone, and its two graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retinode.inference.engine import Engine, Floats
from retinode.training.examples import Examples
from retinode.training.export import Outputs, export
from retinode.training.fitting import fit
from retinode.training.framework import keras, tf
from retinode.training.frozen import cached_features
from retinode.training.frozen_backbone import FrozenBackbone
from retinode.training.heads import LEAST_SPREAD, fit_heads
from retinode.training.mactel.recipe import MacTelRecipe
from retinode.training.networks import Classifier, backbone
from retinode.training.recipes import Head

layers = keras.layers

HEAD_FOLDS = 5


@dataclass(frozen=True)
class Graphs:
    views: bytes
    head: bytes
    features: Floats  # [training volumes, views, F], as the views' graph gives them


def fit_graphs(volumes: Examples, classes: int, recipe: MacTelRecipe, seed: int, work: Path) -> Graphs:
    if recipe.head:
        return _on_frozen_backbone(volumes, classes, recipe, recipe.head, seed, work)
    pooled = volumes if recipe.pooling == (1, 1) else volumes.pooled(recipe.pooling, work / "mactel-pooled")
    network = fit(multi_view_classifier, pooled, classes, recipe, seed, "mactel", work)

    def describe(pixels: tf.Tensor) -> Outputs:
        if recipe.pooling != (1, 1):
            blocks = tf.nn.avg_pool2d(pixels[..., None], recipe.pooling, recipe.pooling, "VALID")
            pixels = tf.squeeze(blocks, -1)
        return {"features": network.backbone(pixels)[0]}

    views = export(describe, "pixels", volumes.pixels(0)[:2])
    features = _features(views, volumes, work)
    return Graphs(views, export(network.head, "features", features[:1]), features)


def multi_view_classifier(recipe: MacTelRecipe, shape: tuple[int, ...], classes: int) -> Classifier:
    """Views pass through the backbone as one batch. The last feature layer is their mean."""
    views, *view_shape = shape
    body = backbone(recipe.backbone, tuple(view_shape), recipe.weights)
    features = keras.Input((views, body.outputs[0].shape[-1]))
    embedding = joined = layers.GlobalAveragePooling1D(dtype="float32")(features)
    if recipe.hidden_units:
        both = layers.Concatenate()([embedding, layers.GlobalMaxPooling1D()(features)])
        joined = layers.Dense(recipe.hidden_units, activation="swish")(both)
    softmax = layers.Dense(classes, activation="softmax", dtype="float32")
    dropped = layers.Dropout(recipe.dropout)(joined)
    head = keras.Model(features, {"probabilities": softmax(dropped), "embedding": embedding})

    pixels = keras.Input(shape)
    per_view, _ = body(tf.reshape(pixels, (-1, *view_shape)))
    outputs = head(tf.reshape(per_view, (-1, *features.shape[1:])))
    if not recipe.ordinal_weight:
        return Classifier(body, head, keras.Model(pixels, outputs["probabilities"]))
    from_middle = layers.Dense(1, kernel_initializer="zeros", dtype="float32")(outputs["embedding"])
    model = _Ordinal(pixels, [outputs["probabilities"], from_middle[:, 0] + (classes - 1) / 2])
    model.ordinal_weight = recipe.ordinal_weight
    return Classifier(body, head, model)


class _Ordinal(keras.Model):  # type: ignore[misc]
    """Also reads a position off the last feature layer, which may lie anywhere within its grade.

    A grade is a stretch of a continuum. Cross entropy alone draws all of its eyes to one point.
    """

    ordinal_weight: float

    def compute_loss(
        self, x: tf.Tensor, y: tf.Tensor, y_pred: Sequence[tf.Tensor], sample_weight: tf.Tensor
    ) -> tf.Tensor:
        probabilities, position = y_pred
        outside = tf.nn.relu(tf.abs(position - tf.cast(y, tf.float32)) - 0.5)
        ordinal = tf.nn.compute_average_loss(tf.square(outside), sample_weight)
        return super().compute_loss(x, y, probabilities, sample_weight) + self.ordinal_weight * ordinal


def _on_frozen_backbone(
    volumes: Examples, classes: int, recipe: MacTelRecipe, settings: Head, seed: int, work: Path
) -> Graphs:
    """The last feature layer is the views' mean, standardised. The head is the mean of its folds'."""
    frozen = FrozenBackbone.export(recipe, settings.stages, volumes.pixels(0)[:2], seed)
    features = _features(frozen.graph, volumes, work)
    means = features.mean(axis=1)
    heads = fit_heads(
        means,
        frozen.groups,
        volumes,
        classes,
        members=HEAD_FOLDS,
        penalties=settings.penalties,
        weighting=recipe.weighting,
        seed=seed,
    )
    spread = means.std(axis=0)
    spread = np.maximum(spread, max(LEAST_SPREAD * np.median(spread), 1e-6))
    weights, bias = heads.weights.mean(axis=1).astype(np.float32), heads.bias.mean(axis=0).astype(np.float32)

    def join(views: tf.Tensor) -> Outputs:
        centred = tf.reduce_mean(views, axis=1) - np.asarray(heads.centre)
        return {"probabilities": tf.nn.softmax(centred @ weights + bias), "embedding": centred / spread}

    return Graphs(frozen.graph, export(join, "features", features[:1]), features)


def _features(views: bytes, volumes: Examples, work: Path) -> Floats:
    network = Engine.choose().load(views)
    return cached_features(lambda pixels: network(pixels)["features"], volumes, work, "mactel")
