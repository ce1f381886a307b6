"""Keras networks as ONNX graphs with the signatures in `retinode.manifest`, each checked against Keras."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinode.errors import RetinodeError
from retinode.imaging.scans import Grey
from retinode.inference.engine import Engine
from retinode.training.export.conversion import Outputs, convert
from retinode.training.framework import tf
from retinode.training.networks import Classifier, with_attention

__all__ = ["TOLERANCE", "Outputs", "check_against", "export", "export_image_classifier"]

TOLERANCE = 1e-4


def export_image_classifier(network: Classifier, sample: Grey) -> bytes:
    body = with_attention(network.backbone)

    def classify(pixels: tf.Tensor) -> Outputs:
        features, embedding, *attention = body(pixels)
        outputs = {"probabilities": network.head(features)[:, None], "embedding": embedding}
        return outputs | ({"attention": attention[0]} if attention else {})

    return export(classify, "pixels", sample)


def export(function: Callable[[tf.Tensor], Outputs], input_name: str, sample: NDArray[Any]) -> bytes:
    """Convert a function of one batch, whose networks are float32.

    The converter only logs what it cannot do, and trunks are written anew, hence the check.
    """
    graph = convert(function, tf.TensorSpec((None, *sample.shape[1:]), tf.float32, input_name))
    check_against(function, graph, sample)
    return graph


def check_against(function: Callable[[tf.Tensor], Outputs], graph: bytes, sample: NDArray[Any]) -> None:
    if len(sample) == 1:  # TensorFlow's oneDNN convolves a batch of one a thousand times slower on some CPUs
        sample = np.concatenate([sample, sample])
    served = Engine().load(graph).run(sample.astype(np.float32))  # in one batch, as a GPU takes it
    with tf.device("CPU"):  # a GPU multiplies in TF32, which is further off than the tolerance
        outputs = function(tf.cast(sample, tf.float32))
    for name, tensor in outputs.items():
        expected = tensor.numpy()
        error = np.abs(served[name] - expected).max()
        if not error <= TOLERANCE * max(1, np.abs(expected).max()):
            raise RetinodeError(f"The exported network's {name} is up to {error:.2g} away from Keras's.")
