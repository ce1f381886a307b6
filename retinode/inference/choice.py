"""The fastest engine that gives a task's right answers on this machine."""

import io
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from retinode.bundle import Bundle
from retinode.inference.cache import Arrays
from retinode.inference.engine import Engine, Network, OpenVino
from retinode.manifest import TaskManifest

SMALL_BYTES = 4 * 2**20  # of a task's graphs. OpenVINO takes longer to start than it would ever save on them


def at_full_precision(folder: Path, entry: TaskManifest, engine: Engine, data_dir: Path | None) -> Engine:
    """For a task of the bundle in `folder`, on `engine`'s device."""
    paths = [folder / graph.name for graph in entry.graphs]
    is_small = sum(path.stat().st_size for path in paths if path.is_file()) < SMALL_BYTES
    if engine.device == "cuda" or is_small or not find_spec("openvino"):
        return engine
    return OpenVino(folder=(data_dir or user_cache_path("retinode", appauthor=False)) / "compiled")


def at_reduced_precision(engine: Engine) -> Engine | None:
    """Only where the hardware has it: emulated, it is slower than fp32."""
    if not isinstance(engine, OpenVino):
        return None
    from retinode.inference.compilation import has_bfloat16

    return replace(engine, precision="bf16") if has_bfloat16() else None


def reference_outputs(network: Network, phantoms: np.ndarray) -> Arrays:
    """With their pixels, since a later release may draw phantoms otherwise."""
    return {
        f"{network.sha256}/{name}": each for name, each in {"pixels": phantoms, **network(phantoms)}.items()
    }


def deviation(networks: Iterable[Network], references: Arrays) -> float:
    """The largest distance of any output from its reference, as a share of that one's length."""
    shares = []
    for network in networks:
        for name, output in network(references[f"{network.sha256}/pixels"]).items():
            if (expected := references.get(f"{network.sha256}/{name}")) is not None:
                shares.append(np.linalg.norm(output - expected) / max(float(np.linalg.norm(expected)), 1e-12))
    return float(np.max(shares))


def reproduce_references(networks: Iterable[Network], bundle: Bundle, entry: TaskManifest) -> bool:
    assert entry.reduced_precision
    with np.load(io.BytesIO(bundle.read(entry.reduced_precision.references)), allow_pickle=False) as arrays:
        return deviation(networks, dict(arrays)) <= entry.reduced_precision.tolerance
