"""Sixteen CoAtNet0 backbones with distinct weights, from one short run on real B-scans."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import kermany
from retinode.imaging.preparation import resize
from retinode.manifest import ImagePreparation
from retinode.training.framework import keras
from retinode.training.networks import backbone

SIZE = 256
BACKBONES = 16
STEPS, BATCH = 40, 8


def pixels_of(rows: Sequence[kermany.Row]) -> np.ndarray:
    images = (np.asarray(Image.open(row["path"]).convert("L")) for row in rows)
    return np.stack([resize(image, ImagePreparation(size=SIZE)) for image in images])


def weights_path(folder: Path, number: int) -> Path:
    return folder / "keras" / f"coatnet-{number}.npz"


def read_weights(path: Path) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return list(arrays.values())


def train_backbones(rows: Sequence[kermany.Row], folder: Path) -> None:
    """Each of the run's last steps gives one."""
    keras.utils.set_random_seed(0)
    classes, labels = np.unique([row["label"] for row in rows], return_inverse=True)
    body = backbone("coatnet0", (SIZE, SIZE))
    for layer in body.submodules:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.7  # the usual one needs hundreds of steps to forget its start
    model = keras.Model(body.input, keras.layers.Dense(len(classes), activation="softmax")(body.outputs[0]))
    model.compile(keras.optimizers.Adam(2e-5), "sparse_categorical_crossentropy")
    weights_path(folder, 0).parent.mkdir(parents=True, exist_ok=True)
    batches = np.random.default_rng(0).permutation(len(rows))[: STEPS * BATCH].reshape(STEPS, BATCH)
    for number, batch in enumerate(batches, start=BACKBONES - STEPS):
        model.train_on_batch(pixels_of([rows[index] for index in batch]).astype(np.float32), labels[batch])
        if number >= 0:
            np.savez(weights_path(folder, number), *body.get_weights())
