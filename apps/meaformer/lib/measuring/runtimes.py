"""Running a model: ONNX Runtime on the CPU, torch on CUDA."""

import ctypes
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.measuring.crop import Image
from meaformer.lib.measuring.queries import Query, encode
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.network.presets import Step

# The networks are small: more threads only wait for each other.
MOST_THREADS = 4
# A few crops at a time keep the feature maps in the processor's cache.
CPU_BATCH = 4
# The likeliest outline is smoother than any reader's, so its diameters come out short.
LEAN_LOGIT = np.float32(0.5)


@dataclass(frozen=True, eq=False)
class Answer:
    logits: Image
    """`[S, S]`: above zero inside the lesion."""
    heatmaps: Image
    """`[K, S, S]`"""
    keypoints: Image
    """`[K, 2]`"""

    def turned(self) -> "Answer":
        return Answer(self.logits[::-1, ::-1], self.heatmaps[:, ::-1, ::-1], 1 - self.keypoints)


class Runtime(Protocol):
    def __call__(self, step: Step, queries: Sequence[Query]) -> list[Answer]: ...


def answers(maps: Image, keypoints: Image) -> list[Answer]:
    return [
        Answer(own[0] + LEAN_LOGIT, own[1:], layers[-1])
        for own, layers in zip(maps, keypoints, strict=True)
    ]


def open_runtime(checkpoint: Checkpoint, device: str | None) -> Runtime:
    if device == "cpu" or (device is None and not cuda_is_available()):
        return CpuRuntime(checkpoint)
    if device is not None and not (device.startswith("cuda") and cuda_is_available()):
        raise InputError(f"The device {device!r} is not available here. Choose cpu.")
    from meaformer.lib.measuring.cuda_runtime import CudaRuntime

    return CudaRuntime(checkpoint, device or "cuda")


def cuda_is_available() -> bool:
    """Looks for NVIDIA's driver first, since importing torch to ask takes a second or more."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


class CpuRuntime:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._sessions = {step: self._open(checkpoint, step) for step in Step}

    @staticmethod
    def _open(checkpoint: Checkpoint, step: Step) -> Any:
        import onnxruntime as ort

        ort.disable_telemetry_events()
        weights = checkpoint.weights(step)
        values = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options = ort.SessionOptions()
        options.add_external_initializers(list(weights), values)
        options.intra_op_num_threads = _thread_count()
        options.log_severity_level = 3
        # Threads that spin after a run would take the cores from the work between runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            graph = checkpoint.graph_path(step).read_bytes()
            return ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(
                f"{checkpoint.graph_path(step)} is missing or does not fit its weights. "
                "Copy the model again."
            ) from error

    def __call__(self, step: Step, queries: Sequence[Query]) -> list[Answer]:
        found = []
        for start in range(0, len(queries), CPU_BATCH):
            image = encode(queries[start : start + CPU_BATCH])
            found += answers(*self._sessions[step].run(None, {"image": image}))
        return found


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() else int(np.clip(cores, 1, MOST_THREADS))
