"""Keras 2 whole-model .h5 files, read as plain arrays and JSON. Nothing in them is deserialised or run."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import h5py  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from retinode.errors import RetinodeError
from retinode.training.framework import keras

Config = dict[str, Any]

HEAD = "final-output-dense"

# What changes a layer's answer and leaves no trace in its weights.
_SETTINGS = ("activation", "strides", "padding", "dilation_rate", "pool_size", "epsilon")
_NAMED = ("stem_", "stack_", HEAD)
_CONTAINERS = {"Functional", "Model", "Sequential"}
# The library's earlier releases wrap attention's matrix products in Lambda layers.
_PASSED_OVER = {"Dropout", "Lambda", *_CONTAINERS}


class _MismatchError(Exception):
    """The message says how the file's network differs from ours."""


def load_weights(path: Path, layers: Sequence[keras.layers.Layer]) -> None:
    """Set every weight of `layers`, if the file holds that network and nothing more."""
    try:
        with h5py.File(path, "r") as file:
            if "model_weights" not in file or "model_config" not in file.attrs:
                raise RetinodeError(f"{path} is not a whole Keras model, as the Eye2Gene code saves them.")
            _assign(_arrays_by_layer(file["model_weights"]), layers)
            _check_structure(list(_saved_layers(json.loads(file.attrs["model_config"]))), layers)
    except _MismatchError as error:
        raise RetinodeError(f"{path} is not the CoAtNet0 that its .json describes: {error}.") from error
    except (
        OSError,
        RuntimeError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:  # h5py's, by where the damage is
        raise RetinodeError(f"{path} is cut short, damaged or no HDF5 file: {error}") from error


def _plain(name: str) -> str:
    """Without the suffixes that make a name unique, as in `stem_1_conv_2` and `kernel:0`."""
    return re.sub(r"(_\d+)?(:\d+)?$", "", name, count=1)


def _arrays_by_layer(weights: h5py.Group) -> dict[str, dict[str, h5py.Dataset]]:
    """Whether the backbone is nested or not, an array's path ends with its layer's name and its own."""
    arrays: dict[str, dict[str, h5py.Dataset]] = defaultdict(dict)

    def note(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            layer, kind = _plain(PurePosixPath(name).parent.name), _plain(PurePosixPath(name).name)
            if kind in arrays[layer]:
                raise _MismatchError(f"it has two layers named {layer}")
            arrays[layer][kind] = item

    weights.visititems(note)
    return dict(arrays)


def _assign(arrays: dict[str, dict[str, h5py.Dataset]], layers: Sequence[keras.layers.Layer]) -> None:
    weighted = {layer.name: layer for layer in layers if layer.weights}
    if missing := [name for name in weighted if name not in arrays]:
        raise _MismatchError(f"it lacks the layer {missing[0]}")
    if extra := [name for name in arrays if name not in weighted]:
        raise _MismatchError(f"it has the extra layer {extra[0]}")
    for name, layer in weighted.items():
        variables = {_plain(PurePosixPath(variable.name).name): variable for variable in layer.weights}
        if len(variables) == len(arrays[name]) == 1:  # the position bias has had more than one name
            variables = dict(zip(arrays[name], variables.values(), strict=True))
        if variables.keys() != arrays[name].keys():
            raise _MismatchError(f"{name} has {', '.join(arrays[name])} instead of {', '.join(variables)}")
        for kind, variable in variables.items():
            variable.assign(_read(f"{name}/{kind}", arrays[name][kind], tuple(variable.shape)))


def _read(name: str, array: h5py.Dataset, shape: tuple[int, ...]) -> NDArray[np.float32]:
    if array.shape != shape:
        raise _MismatchError(f"{name} has the shape {array.shape} instead of {shape}")
    if array.external or array.is_virtual:
        raise _MismatchError(f"{name} is stored in another file")
    values = np.asarray(array, np.float32)
    if not np.isfinite(values).all():
        raise _MismatchError(f"{name} holds values that are not numbers")
    return values


def _saved_layers(config: Config) -> Iterator[Config]:
    """In the order in which they run, each nested model followed by its own."""
    for layer in config["config"]["layers"]:
        yield layer
        if layer["class_name"] in _CONTAINERS:
            yield from _saved_layers(layer)


def _check_structure(saved: list[Config], layers: Sequence[keras.layers.Layer]) -> None:
    """The same weights give other answers with another stride, activation or scaling of the input."""
    kinds = {type(layer).__name__ for layer in layers} | _PASSED_OVER
    # Keras names the other layers by counting them, so their names say nothing.
    named = {layer.name: layer for layer in layers if layer.name.startswith(_NAMED)}
    allowed = {"InputLayer", *_CONTAINERS}  # until the stem
    for layer in saved:
        name = _plain(layer["config"]["name"])
        if name in named:
            allowed = kinds
            _check_settings(name, layer["config"], json.loads(json.dumps(named.pop(name).get_config())))
        if layer["class_name"].rpartition(">")[2] not in allowed:
            raise _MismatchError(f"it has the extra layer {layer['config']['name']}")
    if missing := [name for name, layer in named.items() if isinstance(layer, keras.layers.Activation)]:
        raise _MismatchError(f"it lacks the activation {missing[0]}")


def _check_settings(name: str, saved: Config, ours: Config) -> None:
    for key in _SETTINGS:
        if saved.get(key) != ours.get(key):
            raise _MismatchError(f"{name} has the {key} {saved.get(key)} instead of {ours.get(key)}")
