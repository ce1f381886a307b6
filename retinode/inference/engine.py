"""Runs ONNX graphs, on CUDA when it is there and on the CPU otherwise."""

import ctypes
import os
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from retinode.errors import RetinodeError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
Floats = NDArray[np.floating[Any]]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Network:
    """A graph with one input. Calling it gives its outputs by name."""

    session: onnxruntime.InferenceSession

    def __call__(self, batch: NDArray[Any]) -> dict[str, Floats]:
        outputs = self.session.run(None, {self.session.get_inputs()[0].name: batch.astype(np.float32)})
        return {port.name: value for port, value in zip(self.session.get_outputs(), outputs, strict=True)}


@dataclass(frozen=True)
class Engine:
    device: Literal["cpu", "cuda"] = "cpu"
    precision: str = "fp32"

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

    def load(self, graph: bytes) -> Network:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        # Each graph has its own threads, which would spin on the cores that the next graph needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # TF32 is CUDA's default, and would give other answers than the CPU.
        providers = [(_CUDA, {"use_tf32": "0"}), _CPU] if self.device == "cuda" else [_CPU]
        session = onnxruntime.InferenceSession(graph, options, providers=providers)
        if self.device == "cuda" and _CUDA not in session.get_providers():
            raise RetinodeError('ONNX Runtime could not use the GPU. Mend CUDA, or set device = "cpu".')
        return Network(session)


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
