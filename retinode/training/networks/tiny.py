"""Networks small enough to ship with the package, for the demonstration bundle."""

from retinode.training.framework import keras, tf

layers = keras.layers


def _convolutions(pixels: tf.Tensor) -> list[tf.Tensor]:
    """Four steps, each of which halves the image."""
    maps = [layers.Rescaling(1 / 64, offset=-1.5)(pixels[..., None])]
    for width in (8, 16, 32, 32):
        convolved = layers.Conv2D(width, 3, strides=2, padding="same", use_bias=False)(maps[-1])
        maps.append(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(convolved)))
    return maps[1:]


def tiny(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    features = _summary(_convolutions(pixels)[-1])
    return features, features


def tiny_with_texture(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Its embedding adds the early filters' mean responses, since by its class features alone a real
    image can pass for a phantom. Their offset makes cosine distance notice size as well as direction."""
    first, second, _, last = _convolutions(pixels)
    features = layers.BatchNormalization(momentum=0.9)(_summary(last))
    means = layers.Concatenate()([layers.GlobalAveragePooling2D()(maps) for maps in (first, second)])
    texture = layers.BatchNormalization(momentum=0.9, epsilon=1e-6, center=False, scale=False)(means)
    return features, layers.Concatenate()([features, layers.Rescaling(3, offset=8)(texture)])


def _summary(maps: tf.Tensor) -> tf.Tensor:
    return layers.Dense(24)(layers.Flatten()(maps))
