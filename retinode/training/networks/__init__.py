"""Network definitions. Each reads grey levels from 0 to 255 and does its own scaling."""

from collections.abc import Callable
from dataclasses import dataclass

from retinode.errors import RetinodeError
from retinode.training.framework import keras, tf
from retinode.training.networks.coatnet import CoAtNet
from retinode.training.networks.efficientnet import EfficientNet
from retinode.training.networks.tiny import tiny, tiny_with_texture
from retinode.training.recipes import Recipe

layers = keras.layers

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
    body = backbone(recipe.backbone, shape, recipe.weights)
    features = keras.Input(body.outputs[0].shape[1:])
    dropped = layers.Dropout(recipe.dropout)(features)
    softmax = layers.Dense(classes, activation="softmax", dtype="float32")  # under mixed precision too
    head = keras.Model(features, softmax(dropped))
    pixels = keras.Input(shape)
    return Classifier(body, head, keras.Model(pixels, head(body(pixels)[0])))
