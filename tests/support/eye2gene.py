"""Networks in the form in which the Eye2Gene code saves them, made by the library alone."""

import json
import warnings

import numpy as np
from PIL import Image

from retinode.training.framework import attention_models, keras

PREPROCESSING = "tensorflow.keras.applications.imagenet_utils.preprocess_input"
SMALL = {"num_blocks": (1, 1, 1, 1), "out_channels": (16, 32, 32, 64)}


def library_network(size, classes, nested=False, **variant):
    """CoAtNet0, or a variant such as SMALL, with dropout and a softmax layer."""
    build = attention_models.coatnet.CoAtNet if variant else attention_models.coatnet.CoAtNet0
    body = build(input_shape=(size, size, 3), pretrained=None, **variant)
    source, features = body.input, body.get_layer("avg_pool").output
    if nested:
        pooled, source = keras.Model(source, features), keras.Input((size, size, 3))
        features = pooled(source)
    softmax = keras.layers.Dense(classes, activation="softmax", name="final-output-dense")
    return keras.Model(source, softmax(keras.layers.Dropout(0.5)(features)))


def disturb(network, sample, seed=0):
    """As training would: fresh norms and position biases do nothing, so would hide a fault in folding."""
    rng = np.random.default_rng(seed)
    for weight in network.weights:
        if "gamma" in weight.name:
            weight.assign(rng.uniform(0.5, 1.5, weight.shape) * rng.choice([-1, 1], weight.shape))
        elif "beta" in weight.name or "bias" in weight.name:
            weight.assign(rng.normal(0, 0.3, weight.shape))
        elif "positional" in weight.name:
            weight.assign(rng.normal(0, 1, weight.shape))
    for layer in network.submodules:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # takes the sample's statistics in one pass
    network(np.asarray(sample, np.float32), training=True)
    return network


def preprocessed(images, size):
    """Grey images as that code gives them to a network."""
    resized = [Image.fromarray(image).convert("RGB").resize((size, size), Image.NEAREST) for image in images]
    return keras.applications.imagenet_utils.preprocess_input(np.stack(resized).astype(np.float32))


def save(network, path, classes):
    with warnings.catch_warnings(action="ignore"):  # that .h5 is a legacy format
        network.save(path, save_format="h5")
    describe(path, classes=list(classes), input_shape=network.input_shape[1:3])
    return path


def describe(path, **keys):
    """Write the .json beside a network, or change some of its keys."""
    beside = path.with_suffix(".json")
    usual = {"dropout": 0.5, "preprocess_func": PREPROCESSING}
    beside.write_text(json.dumps((json.loads(beside.read_text()) if beside.exists() else usual) | keys))
