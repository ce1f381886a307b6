"""A backbone as an ONNX graph, so that heads are fitted on the very features that serving computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from retinode.imaging.scans import Grey
from retinode.inference.engine import Engine, Floats, Network
from retinode.training.export import export
from retinode.training.framework import keras, tf
from retinode.training.heads import LinearHeads
from retinode.training.networks import backbone
from retinode.training.networks.efficientnet import EfficientNet
from retinode.training.recipes import Recipe


@dataclass(frozen=True)
class FrozenBackbone:
    graph: bytes  # from pixels to features and an embedding
    groups: tuple[int, ...]  # the lengths of the features' parts
    network: Network

    @classmethod
    def export(cls, recipe: Recipe, stages: Sequence[int], sample: Grey, seed: int) -> Self:
        """An EfficientNet's features are the mean and the spread of each channel at `stages`.

        A small lesion hardly moves a mean over the whole image, but shows in the spread.
        """
        keras.backend.clear_session()
        keras.utils.set_random_seed(seed)
        pixels = keras.Input(sample.shape[1:])
        if recipe.backbone == "efficientnet-b0":
            maps = EfficientNet(sample.shape[1:], recipe.weights)(pixels)
            summaries = (tf.reduce_mean, tf.math.reduce_std)
            parts = [summary(maps[stage - 1], axis=(1, 2)) for stage in stages for summary in summaries]
            embedding = tf.reduce_mean(maps[-1], axis=(1, 2))
        else:
            *parts, embedding = backbone(recipe.backbone, sample.shape[1:], recipe.weights)(pixels)
        model = keras.Model(pixels, {"features": tf.concat(parts, axis=1), "embedding": embedding})
        graph = export(model, "pixels", sample)
        return cls(graph, tuple(part.shape[1] for part in parts), Engine.choose().load(graph))

    def describe(self, pixels: Grey) -> Floats:
        """The features, and after them the embedding."""
        outputs = self.network(pixels)
        return np.hstack([outputs["features"], outputs["embedding"]])

    def with_heads(self, heads: LinearHeads) -> bytes:
        """An image classifier's graph, in which all members share the backbone's pass."""
        model = onnx.load_from_string(self.graph)
        constants: dict[str, NDArray[Any]] = {
            "heads/centre": np.asarray(heads.centre, np.float32),
            "heads/weights": heads.weights.reshape(len(heads.centre), -1).astype(np.float32),
            "heads/bias": heads.bias.ravel().astype(np.float32),
            "heads/shape": np.array([-1, *heads.bias.shape], np.int64),
        }
        model.graph.initializer.extend(
            numpy_helper.from_array(each, name) for name, each in constants.items()
        )
        steps = (
            ("Sub", ["features", "heads/centre"], "heads/centred"),
            ("Gemm", ["heads/centred", "heads/weights", "heads/bias"], "heads/flat"),
            ("Reshape", ["heads/flat", "heads/shape"], "heads/logits"),
            ("Softmax", ["heads/logits"], "probabilities"),
        )
        model.graph.node.extend(helper.make_node(kind, inputs, [to], to) for kind, inputs, to in steps)
        features = next(output for output in model.graph.output if output.name == "features")
        features.CopyFrom(
            helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["N", *heads.bias.shape])
        )
        return bytes(model.SerializeToString())
