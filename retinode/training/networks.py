"""Network definitions. Each reads grey levels from 0 to 255 and does its own scaling."""

from collections.abc import Callable
from dataclasses import dataclass

from retinode.errors import RetinodeError
from retinode.training.framework import keras, tf
from retinode.training.recipes import MacTelRecipe, Recipe

layers = keras.layers

ORDINAL_SHARPNESS = 3.0

Outputs = tuple[tf.Tensor, tf.Tensor]


def _convolutions(pixels: tf.Tensor) -> list[tf.Tensor]:
    """Four steps, each of which halves the image."""
    maps = [layers.Rescaling(1 / 64, offset=-1.5)(pixels[..., None])]
    for width in (8, 16, 32, 32):
        convolved = layers.Conv2D(width, 3, strides=2, padding="same", use_bias=False)(maps[-1])
        maps.append(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(convolved)))
    return maps[1:]


def _tiny(pixels: tf.Tensor) -> Outputs:
    features = _summary(_convolutions(pixels)[-1])
    return features, features


def _tiny_with_texture(pixels: tf.Tensor) -> Outputs:
    """Its embedding adds the early filters' mean responses, since by its class features alone a real
    image can pass for a phantom. Their offset makes cosine distance notice size as well as direction."""
    first, second, _, last = _convolutions(pixels)
    features = layers.BatchNormalization(momentum=0.9)(_summary(last))
    means = layers.Concatenate()([layers.GlobalAveragePooling2D()(maps) for maps in (first, second)])
    texture = layers.BatchNormalization(momentum=0.9, epsilon=1e-6, center=False, scale=False)(means)
    return features, layers.Concatenate()([features, layers.Rescaling(3, offset=8)(texture)])


def _summary(maps: tf.Tensor) -> tf.Tensor:
    return layers.Dense(24)(layers.Flatten()(maps))


BACKBONES: dict[str, Callable[[tf.Tensor], Outputs]] = {"tiny": _tiny, "tiny-texture": _tiny_with_texture}


def backbone(name: str, shape: tuple[int, ...]) -> keras.Model:
    """From [N, H, W] to the features that a head reads, and the embedding by which scans are compared."""
    if name not in BACKBONES:
        raise RetinodeError(f"There is no network named {name!r}. Choose from: {', '.join(BACKBONES)}.")
    pixels = keras.Input(shape)
    return keras.Model(pixels, list(BACKBONES[name](pixels)))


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
    return layers.Dense(classes, activation="softmax")(layers.Dropout(recipe.dropout)(features))


def _by_position(embedding: tf.Tensor, grades: int) -> tf.Tensor:
    """Grades read off the embedding's mean. Fitting this too lines the grades up in order; without it,
    grades that are easy to tell apart become islands, which UMAP lays out in any order."""
    position = tf.reduce_mean(embedding, axis=1, keepdims=True) - 1
    return layers.Softmax()(-ORDINAL_SHARPNESS * tf.square(position - tf.range(grades, dtype=tf.float32)))
