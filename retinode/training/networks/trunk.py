"""The part of a backbone that keras-cv-attention-models defines."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np
from numpy.typing import ArrayLike

from retinode.training.framework import keras, tf


class Trunk(keras.layers.Layer):  # type: ignore[misc]
    """A network for colour images that reads grey levels: each channel is `grey * scale + offset`."""

    def __init__(self, network: keras.Model, scale: ArrayLike, offset: ArrayLike, name: str) -> None:
        super().__init__(name=name, dtype="float32")  # so that mixed precision rounds after the scaling
        self.network = network
        self.scale = np.asarray(scale, np.float32)
        self.offset = np.asarray(offset, np.float32)

    def call(self, pixels: tf.Tensor, training: bool | None = None) -> list[tf.Tensor]:
        if stand_in := STAND_IN.get():
            return stand_in(self, pixels)
        outputs = self.network(pixels[..., None] * self.scale + self.offset, training=training)
        return [tf.cast(output, tf.float32) for output in outputs]


# Called in place of every trunk while a function is traced for export, which writes trunks' graphs itself.
STAND_IN: ContextVar[Callable[[Trunk, tf.Tensor], list[tf.Tensor]] | None] = ContextVar(
    "stand_in", default=None
)
