"""Runs ONNX graphs: with ONNX Runtime on CUDA or a CPU, or with OpenVINO on a CPU."""

import ctypes
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from retinode.errors import RetinodeError
from retinode.inference.threads import on_cores
from retinode.manifest import Precision

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
Floats = NDArray[np.floating[Any]]
Outputs = dict[str, Floats]
Pass = Callable[[NDArray[np.float32]], Outputs]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Engine:
    """ONNX Runtime at fp32, which is the reference for every other engine."""

    device: Literal["cpu", "cuda"] = "cpu"
    precision: Precision = field(default="fp32", init=False)

    @classmethod
    def choose(cls, device: Device = "auto") -> Self:
        if device != "cpu" and _cuda_is_usable():
            return cls("cuda")
        if device == "cuda":
            raise RetinodeError(
                'device = "cuda", but no usable GPU was found. '
                "Check the NVIDIA driver, and install Retinode with its `gpu` extra."
            )
        return cls("cpu")

    @property
    def name(self) -> str:
        return f"ONNX Runtime {onnxruntime.__version__} on {self.device.upper()}"

    def load(self, graph: bytes, sha256: str | None = None, members: int = 1) -> "Network":
        """`members` is the size of its ensemble, whose networks share the cores."""
        digest = sha256 or hashlib.sha256(graph).hexdigest()
        return Network(self._compile(graph, digest, members), self, digest)

    def _compile(self, graph: bytes, digest: str, members: int) -> Pass:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.use_env_allocators", "1")
        # TF32 is CUDA's default, and would give other answers than the CPU.
        providers = [(_CUDA, {"use_tf32": "0"}), _CPU] if self.device == "cuda" else [_CPU]
        session = onnxruntime.InferenceSession(graph, options, providers=providers)
        if self.device == "cuda" and _CUDA not in session.get_providers():
            raise RetinodeError('ONNX Runtime could not use the GPU. Mend CUDA, or set device = "cpu".')
        session.disable_fallback()
        session._model_bytes = None  # kept only for that fallback, and as large as the weights
        source, names = session.get_inputs()[0].name, [port.name for port in session.get_outputs()]
        return lambda batch: dict(zip(names, session.run(names, {source: batch}), strict=True))


@dataclass(frozen=True, kw_only=True)
class OpenVino(Engine):
    """Faster on a CPU, but slower to start, and not on every platform."""

    folder: Path  # where compiled graphs are kept
    precision: Precision = "fp32"

    @property
    def name(self) -> str:
        from retinode.inference.compilation import VERSION

        return f"OpenVINO {VERSION} on CPU"

    def _compile(self, graph: bytes, digest: str, members: int) -> Pass:
        from retinode.inference.compilation import compile_graph

        return compile_graph(graph, digest, self.precision, members, self.folder)


@dataclass(frozen=True)
class Network:
    """A graph with one input. Calling it on a batch gives its outputs by name."""

    run: Pass
    engine: Engine
    sha256: str

    @property
    def identity(self) -> tuple[str, str, str]:
        """All that its outputs depend on, besides the input."""
        return self.sha256, self.engine.name, self.engine.precision

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        return run_all([self], batch)[0]


def run_all(networks: Sequence[Network], batch: NDArray[Any]) -> list[Outputs]:
    """Each network's outputs. On a CPU, one image on each core is faster than a batch across the cores,
    and no image's result can depend on the others."""
    if len(batch) == 0 or networks[0].engine.device == "cuda":
        return [network.run(batch.astype(np.float32)) for network in networks]
    passes = [(network, image) for image in batch for network in networks]
    outputs = on_cores(lambda each: each[0].run(each[1][np.newaxis].astype(np.float32)), passes)
    by_network = (outputs[first :: len(networks)] for first in range(len(networks)))
    return [{name: np.concatenate([one[name] for one in each]) for name in each[0]} for each in by_network]


def _share_one_arena() -> None:
    """With one each, every network would keep its own peak. With none, page faults slow a pass by a third."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


def _cuda_is_usable() -> bool:
    """The GPU build lists CUDA on any machine, so ask the driver and load the provider's libraries."""
    if _CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        if ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) != 0:
            return False
        onnxruntime.preload_dlls()
        ctypes.CDLL("cudnn64_9.dll" if os.name == "nt" else "libcudnn.so.9")
    except OSError:
        return False
    return True


_share_one_arena()
