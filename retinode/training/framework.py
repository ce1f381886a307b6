"""TensorFlow, Keras 2 and tf2onnx, set up before they are first imported. Import them from here."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """TensorFlow's libraries write notices to the process's stderr before they read their log level."""
    original = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AMD, where it is faster too
# Or TensorFlow takes all of a GPU's memory, and leaves none for running the exported graphs.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # keras-cv-attention-models builds on Keras 2

with _without_native_logs():
    import keras_cv_attention_models as attention_models
    import tensorflow as tf
    import tf2onnx
    import tf_keras as keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2 as freeze

tf.get_logger().setLevel(logging.ERROR)

__all__ = ["attention_models", "freeze", "keras", "tf", "tf2onnx"]
