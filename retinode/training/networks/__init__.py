"""Network definitions. Each reads grey levels from 0 to 255 and does its own scaling."""

from collections.abc import Callable
from dataclasses import dataclass

from retinode.errors import RetinodeError
from retinode.training.framework import keras, tf
from retinode.training.networks.coatnet import CoAtNet
from retinode.training.networks.efficientnet import EfficientNet
from retinode.training.networks.tiny import tiny, tiny_with_texture
from retinode.training.recipes import MacTelRecipe, Recipe

layers = keras.layers

ORDINAL_SHARPNESS = 3.0

Outputs = tuple[tf.Tensor, tf.Tensor]


def _coatnet(pixels: tf.Tensor) -> Outputs:
    features, _ = CoAtNet(tuple(pixels.shape[1:]))(pixels)
    return features, features


def _efficientnet(pixels: tf.Tensor, weights: str | None = None) -> Outputs:
    maps = EfficientNet(tuple(pixels.shape[1:]), weights)(pixels)
    features = layers.GlobalAveragePooling2D(dtype="float32")(maps[-1])
    return features, features


BACKBONES: dict[str, Callable[[tf.Tensor], Outputs]] = {
    "coatnet0": _coatnet,
    "efficientnet-b0": _efficientnet,
    "tiny": tiny,
    "tiny-texture": tiny_with_texture,
}


def backbone(name: str, shape: tuple[int, ...], weights: str | None = None) -> keras.Model:
    """From [N, H, W] to the features that a head reads, and the embedding by which scans are compared.

    `weights` is a model's name on Hugging Face, or a folder with its files; without it they are random.
    For the maps of several stages, use the layer `EfficientNet` instead.
    """
    if name not in BACKBONES:
        raise RetinodeError(f"There is no network named {name!r}. Choose from: {', '.join(BACKBONES)}.")
    if weights and BACKBONES[name] is not _efficientnet:
        raise RetinodeError(f"Only efficientnet-b0 takes pretrained weights; {name} starts from random ones.")
    pixels = keras.Input(shape)
    return keras.Model(pixels, list(_efficientnet(pixels, weights) if weights else BACKBONES[name](pixels)))


def with_attention(body: keras.Model) -> keras.Model:
    """A backbone with its attention map as a third output, if it has one."""
    maps = [layer.output[1] for layer in body.layers if isinstance(layer, CoAtNet)]
    return keras.Model(body.input, [*body.outputs, *maps]) if maps else body


@dataclass(frozen=True)
class Classifier:
    backbone: keras.Model
    head: keras.Model
    model: keras.Model  # what is fitted: from an example to one or more sets of class probabilities


def image_classifier(recipe: Recipe, shape: tuple[int, ...], classes: int) -> Classifier:
    """Eye2Gene's form: the backbone's features, dropout and a softmax layer."""
    body = backbone(recipe.backbone, shape)
    features = keras.Input(body.outputs[0].shape[1:])
    head = keras.Model(features, _softmax(features, recipe, classes))
    pixels = keras.Input(shape)
    return Classifier(body, head, keras.Model(pixels, head(body(pixels)[0])))


def multi_view_classifier(recipe: MacTelRecipe, shape: tuple[int, ...], classes: int) -> Classifier:
    """The MacTel paper's form: views pass through the backbone as one batch, and a head joins them."""
    views, *view_shape = shape
    body = backbone(recipe.backbone, tuple(view_shape))
    features = keras.Input((views, body.outputs[0].shape[-1]))
    joined = layers.Concatenate()(
        [layers.GlobalAveragePooling1D()(features), layers.GlobalMaxPooling1D()(features)]
    )
    last_layer = layers.Dense(32, activation="swish")(joined)
    head = keras.Model(features, [_softmax(last_layer, recipe, classes), last_layer])
    pixels = keras.Input(shape)
    per_view, _ = body(tf.reshape(pixels, (-1, *view_shape)))
    probabilities, embedding = head(tf.reshape(per_view, (-1, *features.shape[1:])))
    fitted = [probabilities, _by_position(embedding, classes)] if recipe.ordinal else probabilities
    return Classifier(body, head, keras.Model(pixels, fitted))


def _softmax(features: tf.Tensor, recipe: Recipe, classes: int) -> tf.Tensor:
    dropped = layers.Dropout(recipe.dropout)(features)
    return layers.Dense(classes, activation="softmax", dtype="float32")(dropped)  # under mixed precision too


def _by_position(embedding: tf.Tensor, grades: int) -> tf.Tensor:
    """Grades read off the embedding's mean. Fitting this too lines the grades up in order; without it,
    grades that are easy to tell apart become islands, which UMAP lays out in any order."""
    position = tf.reduce_mean(embedding, axis=1, keepdims=True) - 1
    return layers.Softmax()(-ORDINAL_SHARPNESS * tf.square(position - tf.range(grades, dtype=tf.float32)))
