"""A TensorFlow function as an ONNX graph.

tf2onnx converts what surrounds a trunk. The trunk itself is traced as one stand-in node, and then written
straight from its weights: converted, it would take far longer to export, and run no faster than Keras.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from retinode.training.export.coatnet import write_coatnet
from retinode.training.export.efficientnet import write_efficientnet
from retinode.training.export.writer import Writer
from retinode.training.framework import freeze, tf, tf2onnx
from retinode.training.networks.coatnet import CoAtNet
from retinode.training.networks.efficientnet import EfficientNet
from retinode.training.networks.trunk import STAND_IN, Trunk

OPSET = 20  # the first with Gelu
CONVERTER_OPSET = 17  # the latest at which tf2onnx moves a transpose past a mean

Outputs = dict[str, tf.Tensor]

_WRITERS = {CoAtNet: write_coatnet, EfficientNet: write_efficientnet}
_UNCONVERTED = "retinode"  # the domain of the nodes that tf2onnx leaves to us
_STAND_IN_OP = "PyFuncStateless"


def convert(function: Callable[[tf.Tensor], Outputs], source: tf.TensorSpec) -> bytes:
    model, trunks = _convert_surroundings(function, source)
    for node in [node for node in model.graph if node.domain == _UNCONVERTED]:
        (value,) = node.inputs
        assert value is not None
        if node.op_type == _STAND_IN_OP:
            trunk = trunks[node.attributes["token"].as_string()]
            writer = Writer(trunk)
            _substitute(model.graph, node, writer.tape, _WRITERS[type(trunk)](writer, value))
        else:
            _substitute(model.graph, node, *_complementary_error_function(value))
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    return bytes(ir.to_proto(model).SerializeToString())


@dataclass(frozen=True)
class _StandIns:
    """The nodes that took trunks' places in one trace."""

    trunks: dict[str, Trunk] = field(default_factory=dict)  # by the node's token
    shapes: dict[str, list[int | None]] = field(default_factory=dict)  # by the output's name

    def __call__(self, trunk: Trunk, pixels: tf.Tensor) -> list[tf.Tensor]:
        shapes, token = trunk.network.output_shape, str(len(self.trunks))
        self.trunks[token] = trunk
        outputs = tf.raw_ops.PyFuncStateless(input=[pixels], token=token, Tout=[tf.float32] * len(shapes))
        return [self._as_in_keras(output, *shape[1:]) for output, shape in zip(outputs, shapes, strict=True)]

    def _as_in_keras(self, output: tf.Tensor, *shape: int) -> tf.Tensor:
        """A written graph's maps have their channels first. tf2onnx cancels the transpose where it can."""
        is_map = len(shape) == 3
        written = (shape[-1], *shape[:-1]) if is_map else shape
        self.shapes[output.name] = [None, *written]
        output = tf.ensure_shape(output, self.shapes[output.name])
        return tf.transpose(output, (0, 2, 3, 1)) if is_map else output


def _convert_surroundings(
    function: Callable[[tf.Tensor], Outputs], spec: tf.TensorSpec
) -> tuple[ir.Model, dict[str, Trunk]]:
    stand_ins = _StandIns()
    previous = STAND_IN.set(stand_ins)
    try:
        traced = tf.function(function, autograph=False).get_concrete_function(spec)
    finally:
        STAND_IN.reset(previous)
    frozen = freeze(traced)  # or a network's constant indices become inputs of the graph
    source, outputs = frozen.inputs[0].name, [tensor.name for tensor in frozen.outputs]
    names = dict(zip(outputs, sorted(traced.structured_outputs), strict=True))
    model, _ = tf2onnx.convert.from_graph_def(
        frozen.graph.as_graph_def(),
        name="network",
        input_names=[source],
        output_names=outputs,
        tensors_to_rename={source: spec.name, **names},
        shape_override=stand_ins.shapes,
        opset=CONVERTER_OPSET,
        extra_opset=[onnx.helper.make_opsetid(_UNCONVERTED, 1)],
        custom_ops={_STAND_IN_OP: _UNCONVERTED, "Erfc": _UNCONVERTED},
    )
    model.ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", OPSET)])
    return ir.from_proto(onnx.version_converter.convert_version(model, OPSET)), stand_ins.trunks


def _complementary_error_function(value: ir.Value) -> tuple[ir.tape.Tape, list[ir.Value]]:
    """TensorFlow's GELU uses it, and ONNX lacks it."""
    tape = ir.tape.Tape()
    one = tape.op("Constant", [], {"value": ir.tensor(np.float32(1))})
    return tape, [tape.op("Sub", [one, tape.op("Erf", [value])])]


def _substitute(graph: ir.Graph, node: ir.Node, tape: ir.tape.Tape, outputs: list[ir.Value]) -> None:
    for constant in tape.initializers:
        constant.name = f"constant_{len(graph.initializers)}"
        graph.register_initializer(constant)
    ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, outputs)
