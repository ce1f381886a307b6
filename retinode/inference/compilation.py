"""Graphs compiled by OpenVINO for this CPU, and kept on disk so that a second start is quick."""

import hashlib
import math
import mmap
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import LifoQueue
from typing import Any

import numpy as np
import structlog
from numpy.typing import NDArray

from retinode.inference.threads import CORES

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing OpenVINO reports home
import openvino  # type: ignore[import-untyped]  # noqa: E402

VERSION = openvino.__version__.partition("-")[0]
MOST_STREAMS = 4  # images in one network at once, each with buffers of its own
KEPT_UNUSED_SECONDS = 30 * 24 * 3600

_core = cache(openvino.Core)
log = structlog.get_logger()


def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_graph(
    graph: bytes, digest: str, precision: str, members: int, folder: Path
) -> Callable[[NDArray[np.float32]], dict[str, NDArray[Any]]]:
    """A function of one image, which runs on one core."""
    streams = min(math.ceil(CORES / members), MOST_STREAMS)
    options = {
        "INFERENCE_PRECISION_HINT": {"fp32": "f32"}.get(precision, precision),
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams,
        "ENABLE_CPU_PINNING": False,  # every network would be pinned to the same few cores
    }
    processor = [
        _core().get_property("CPU", each) for each in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    ]
    key = hashlib.sha256(repr((digest, options, openvino.__version__, processor)).encode()).hexdigest()[:32]
    try:
        path = _find(folder, key) or _store(folder, key, _compile(graph, options))
        compiled, mapped = _import(path, options)
    except OSError as error:
        log.warning("compiled networks cannot be kept", folder=str(folder), cause=error.strerror)
        compiled, mapped = _compile(graph, options), None
    ports = {name: port for port in compiled.outputs for name in port.names}  # fused nodes add their names
    idle: LifoQueue[openvino.InferRequest] = LifoQueue()
    for _ in range(streams):
        idle.put(compiled.create_infer_request())

    def run(image: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        request = idle.get()
        try:
            request.start_async([image])
            request.wait()
            return {name: request.get_tensor(port).data.copy() for name, port in ports.items()}
        finally:
            idle.put(request)

    run.weights = mapped  # type: ignore[attr-defined]  # they must live as long as it does
    return run


def _compile(graph: bytes, options: dict[str, Any]) -> openvino.CompiledModel:
    model = _core().read_model(graph)
    model.reshape([1, *(side.get_length() for side in list(model.input().partial_shape)[1:])])
    return _core().compile_model(model, "CPU", options)


def _find(folder: Path, key: str) -> Path | None:
    """A file is named for its hash, since damaged weights would load without complaint."""
    for path in folder.glob(f"{key}-*"):
        with path.open("rb") as file:
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            is_whole = path.name == f"{key}-{hashlib.file_digest(file, 'sha256').hexdigest()}"
        if is_whole:
            with suppress(OSError):  # a read-only folder is never pruned either
                path.touch()
            return path
    return None


def _store(folder: Path, key: str, compiled: openvino.CompiledModel) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in folder.iterdir():
        with suppress(FileNotFoundError, PermissionError):  # another process is pruning or using it
            if path.stat().st_mtime < time.time() - KEPT_UNUSED_SECONDS:
                path.unlink()
    content = compiled.export_model()
    content.seek(0)
    with tempfile.TemporaryDirectory(dir=folder.parent) as drafts:
        with Path(drafts, key).open("wb") as file:
            shutil.copyfileobj(content, file, 2**16)
        return Path(drafts, key).replace(folder / f"{key}-{hashlib.sha256(content.getbuffer()).hexdigest()}")


def _import(path: Path, options: dict[str, Any]) -> tuple[openvino.CompiledModel, mmap.mmap]:
    """OpenVINO holds on to the weights after it has repacked them. Mapped from a file, they cost nothing.

    Linux caches a file in pieces as large as its reads and writes, up to 2 MiB, and each bias that is still
    read keeps its whole piece in memory. That is why the file is written in chunks and not read ahead.
    """
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    content = openvino.Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True)
    compiled = _core().import_model(content, "CPU", options)
    if sys.platform == "linux":
        mapped.madvise(mmap.MADV_DONTNEED)
    return compiled, mapped
