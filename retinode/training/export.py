"""Keras networks as ONNX graphs with the signatures in `retinode.manifest`, each checked against Keras."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinode.errors import RetinodeError
from retinode.imaging.scans import Grey
from retinode.inference.engine import Engine
from retinode.training.framework import freeze, tf, tf2onnx
from retinode.training.networks import Classifier

OPSET = 17
TOLERANCE = 1e-4

Outputs = dict[str, tf.Tensor]


def export_image_classifier(network: Classifier, sample: Grey) -> bytes:
    def classify(pixels: tf.Tensor) -> Outputs:
        features, embedding = network.backbone(pixels)
        return {"probabilities": network.head(features)[:, None], "embedding": embedding}

    return export(classify, "pixels", sample)


def export_multi_view(network: Classifier, pooling: tuple[int, int], volume: Grey) -> tuple[bytes, bytes]:
    """The views' graph, which pools them as `Examples.pooled` did for fitting, and the head's."""

    def describe(pixels: tf.Tensor) -> Outputs:
        pooled = tf.nn.avg_pool2d(pixels[..., None], pooling, pooling, "VALID")
        return {"features": network.backbone(tf.squeeze(pooled, -1))[0]}

    def join(features: tf.Tensor) -> Outputs:
        return dict(zip(("probabilities", "embedding"), network.head(features), strict=True))

    features = describe(tf.cast(volume, tf.float32))["features"].numpy()
    return export(describe, "pixels", volume), export(join, "features", features[None])


def export(function: Callable[[tf.Tensor], Outputs], input_name: str, sample: NDArray[Any]) -> bytes:
    """Convert a function of one batch. The converter only logs what it cannot do, hence the check."""
    traced = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec((None, *sample.shape[1:]), tf.float32, input_name)
    )
    frozen = freeze(traced)  # or a network's constant indices become inputs of the graph
    source, outputs = frozen.inputs[0].name, [tensor.name for tensor in frozen.outputs]
    names = dict(zip(outputs, sorted(traced.structured_outputs), strict=True))
    model, _ = tf2onnx.convert.from_graph_def(
        frozen.graph.as_graph_def(),
        name="network",
        input_names=[source],
        output_names=outputs,
        tensors_to_rename={source: input_name, **names},
        opset=OPSET,
    )
    graph = bytes(model.SerializeToString())
    check_against(function, graph, sample)
    return graph


def check_against(function: Callable[[tf.Tensor], Outputs], graph: bytes, sample: NDArray[Any]) -> None:
    served = Engine().load(graph)(sample)
    for name, tensor in function(tf.cast(sample, tf.float32)).items():
        expected = tensor.numpy()
        error = np.abs(served[name] - expected).max()
        if not error <= TOLERANCE * max(1, np.abs(expected).max()):
            raise RetinodeError(f"The exported network's {name} is up to {error:.2g} away from Keras's.")
