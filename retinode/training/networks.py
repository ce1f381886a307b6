"""Network definitions. Each reads grey levels from 0 to 255 and does its own scaling."""

from collections.abc import Callable
from dataclasses import dataclass

from retinode.errors import RetinodeError
from retinode.training.framework import keras, tf
from retinode.training.recipes import Recipe

layers = keras.layers


def _convolutions(pixels: tf.Tensor, widths: tuple[int, ...]) -> tf.Tensor:
    """Each step halves the image."""
    maps = layers.Rescaling(1 / 64, offset=-1.5)(pixels[..., None])
    for width in widths:
        maps = layers.Conv2D(width, 3, strides=2, padding="same", use_bias=False)(maps)
        maps = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(maps))
    return maps


def _features(inputs: tf.Tensor, count: int) -> tf.Tensor:
    return layers.BatchNormalization(momentum=0.9)(layers.Dense(count, use_bias=False)(inputs))


def _tiny(pixels: tf.Tensor) -> tf.Tensor:
    return _features(layers.Flatten()(_convolutions(pixels, (8, 16, 32, 32))), 24)


BACKBONES: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {"tiny": _tiny}  # [N, H, W] to [N, features]


def backbone(name: str, shape: tuple[int, ...]) -> keras.Model:
    if name not in BACKBONES:
        raise RetinodeError(f"There is no network named {name!r}. Choose from: {', '.join(BACKBONES)}.")
    pixels = keras.Input(shape)
    return keras.Model(pixels, BACKBONES[name](pixels))


@dataclass(frozen=True)
class Classifier:
    """A backbone from images to features, and a head from features to probabilities and an embedding."""

    backbone: keras.Model
    head: keras.Model
    model: keras.Model  # the two together, from an example to its probabilities


def image_classifier(recipe: Recipe, shape: tuple[int, ...], classes: int) -> Classifier:
    """Eye2Gene's form: the backbone's features, dropout and a softmax layer."""
    body = backbone(recipe.backbone, shape)
    features = keras.Input(body.output_shape[1:])
    head = keras.Model(features, [_softmax(features, recipe, classes), features])
    pixels = keras.Input(shape)
    return Classifier(body, head, keras.Model(pixels, head(body(pixels))[0]))


def multi_view_classifier(recipe: Recipe, shape: tuple[int, ...], classes: int) -> Classifier:
    """The MacTel paper's form: views pass through the backbone as one batch, and a head joins them."""
    views, *view_shape = shape
    body = backbone(recipe.backbone, tuple(view_shape))
    features = keras.Input((views, body.output_shape[-1]))
    joined = layers.Concatenate()(
        [layers.GlobalAveragePooling1D()(features), layers.GlobalMaxPooling1D()(features)]
    )
    embedding = layers.Dense(32, activation="swish")(joined)
    head = keras.Model(features, [_softmax(embedding, recipe, classes), embedding])
    pixels = keras.Input(shape)
    per_view = body(tf.reshape(pixels, (-1, *view_shape)))
    per_volume = tf.reshape(per_view, (-1, *features.shape[1:]))
    return Classifier(body, head, keras.Model(pixels, head(per_volume)[0]))


def _softmax(features: tf.Tensor, recipe: Recipe, classes: int) -> tf.Tensor:
    return layers.Dense(classes, activation="softmax")(layers.Dropout(recipe.dropout)(features))
