"""Writes a trunk's Keras layers as ONNX nodes, on maps of [N, channels, h, w]."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from retinode.training.framework import keras
from retinode.training.networks.trunk import Trunk

Array = NDArray[Any]

MID_GREY = 128


@dataclass(frozen=True)
class Convolution:
    """Folded in float64, so that weights are rounded once."""

    kernel: Array  # [outputs, inputs of a group, h, w]
    bias: Array
    strides: tuple[int, int]
    pads: tuple[int, ...]  # top, left, bottom, right
    groups: int

    @classmethod
    def of(cls, layer: keras.layers.Layer) -> Self:
        """A Conv2D or DepthwiseConv2D, with the ZeroPadding2D before it if there is one."""
        kernel, *bias = (weight.astype(np.float64) for weight in layer.get_weights())
        depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
        kernel = kernel.transpose((2, 3, 0, 1) if depthwise else (3, 2, 0, 1))
        groups = len(kernel) if depthwise else 1
        return cls(kernel, bias[0] if bias else np.zeros(len(kernel)), layer.strides, _pads(layer), groups)

    def then(self, norm: keras.layers.BatchNormalization) -> Self:
        scale, offset = _affine(norm)
        return replace(self, kernel=self.kernel * scale[:, None, None, None], bias=self.bias * scale + offset)

    def after(self, norm: keras.layers.BatchNormalization) -> Self:
        """Only without padding, whose zeros the norm would not have shifted."""
        scale, offset = _affine(norm)
        bias = self.bias + self.kernel.sum(axis=(2, 3)) @ offset
        return replace(self, kernel=self.kernel * scale[:, None, None], bias=bias)


def _affine(norm: keras.layers.BatchNormalization) -> tuple[Array, Array]:
    gamma, beta, mean, variance = (weight.astype(np.float64) for weight in norm.get_weights())
    scale = gamma / np.sqrt(variance + norm.epsilon)
    return scale, beta - mean * scale


def _pads(layer: keras.layers.Layer) -> tuple[int, ...]:
    source = layer.inbound_nodes[0].inbound_layers
    if isinstance(source, keras.layers.ZeroPadding2D):
        (top, bottom), (left, right) = source.padding
        return top, left, bottom, right
    if layer.padding == "valid":
        return 0, 0, 0, 0
    before, after = (np.array(shape[1:3]) for shape in (layer.input_shape, layer.output_shape))
    total = np.maximum((after - 1) * layer.strides + layer.kernel_size - before, 0)
    return (*(total // 2).tolist(), *(total - total // 2).tolist())


@dataclass(frozen=True)
class Writer:
    trunk: Trunk
    tape: ir.tape.Tape = field(default_factory=ir.tape.Tape)

    def layer(self, name: str) -> keras.layers.Layer:
        return self.trunk.network.get_layer(name)

    def op(self, kind: str, *inputs: ir.Value | Array | list[int], **attributes: Any) -> ir.Value:
        """Arrays become float32 constants, and lists int64 ones."""
        values = [each if isinstance(each, ir.Value) else self._constant(each) for each in inputs]
        return self.tape.op(kind, values, attributes)

    def _constant(self, content: Array | list[int]) -> ir.Value:
        array = np.ascontiguousarray(content, np.int64 if isinstance(content, list) else np.float32)
        return self.tape.initializer(ir.tensor(array), f"{self.trunk.name}_{len(self.tape.initializers)}")

    def convolution(self, name: str, norm: str | None = None) -> Convolution:
        convolution = Convolution.of(self.layer(name))
        return convolution.then(self.layer(norm)) if norm else convolution

    def convolve(self, maps: ir.Value, by: Convolution) -> ir.Value:
        return self.op("Conv", maps, by.kernel, by.bias, strides=by.strides, pads=by.pads, group=by.groups)

    def stem(self, pixels: ir.Value, by: Convolution) -> ir.Value:
        """The first convolution, on grey levels [N, H, W] instead of three scaled colours.

        The colours' offsets are no bias, since the padding lacks them. They come in through a plane of
        ones, which is padded like the image. Centred grey levels are exact in bfloat16.
        """
        scale, offset = self.trunk.scale, self.trunk.offset.astype(np.float64)
        kernel = np.einsum("ochw,pc->ophw", by.kernel, [scale, offset + MID_GREY * scale])
        planes = self.op("Mul", self.op("Unsqueeze", pixels, [1]), np.reshape([1, 0], (1, 2, 1, 1)))
        planes = self.op("Add", planes, np.reshape([-MID_GREY, 1], (1, 2, 1, 1)))
        return self.convolve(planes, replace(by, kernel=kernel))

    def activate(self, values: ir.Value, activation: str) -> ir.Value:
        if activation == "gelu":
            return self.op("Gelu", values)
        return self.op("Mul", values, self.op("Sigmoid", values))  # swish, as engines recognise it

    def excite(self, maps: ir.Value, block: str, activation: str) -> ir.Value:
        """Squeeze and excitation."""
        squeezed = self.convolve(self.op("GlobalAveragePool", maps), self.convolution(f"{block}se_1_conv"))
        gates = self.convolve(self.activate(squeezed, activation), self.convolution(f"{block}se_2_conv"))
        return self.op("Mul", maps, self.op("Sigmoid", gates))
