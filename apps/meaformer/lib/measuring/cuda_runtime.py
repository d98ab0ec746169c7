"""The networks on CUDA, batched, and captured in one graph for each batch size."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from meaformer.lib.measuring.guidance import Guidance, network_input
from meaformer.lib.measuring.queries import Query, gather
from meaformer.lib.measuring.runtimes import Answer, answers
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.network.export import load_network
from meaformer.lib.network.presets import Step

BATCH_SIZES = (2, 4, 16)
"""A batch is padded to one of these, so that few graphs are ever captured."""
POINT_SLOTS = 4


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    maps: Tensor
    keypoints: Tensor


class CudaRuntime:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._device = torch.device(device)
        self._networks = {step: _folded(load_network(checkpoint, step)).to(device) for step in Step}
        self._captured: dict[tuple[Step, int, int, int], _Captured] = {}
        # A graph reads and writes fixed buffers, so threads take turns.
        self._turn = threading.Lock()

    def __call__(self, step: Step, queries: Sequence[Query]) -> list[Answer]:
        found = []
        for start in range(0, len(queries), BATCH_SIZES[-1]):
            found += self._run(step, queries[start : start + BATCH_SIZES[-1]])
        return found

    @torch.inference_mode()
    def _run(self, step: Step, queries: Sequence[Query]) -> list[Answer]:
        count, guidance = len(queries), gather(queries, POINT_SLOTS)
        size = next(size for size in BATCH_SIZES if size >= count)
        key = step, size, guidance.include.shape[1], guidance.exclude.shape[1]
        with self._turn, torch.cuda.device(self._device):
            if key not in self._captured:
                self._captured[key] = self._capture(step, size, guidance)
            captured = self._captured[key]
            for name, values in vars(guidance).items():
                captured.inputs[name][:count].copy_(torch.from_numpy(values), non_blocking=True)
            captured.graph.replay()
            return answers(
                *(out[:count].cpu().numpy() for out in (captured.maps, captured.keypoints))
            )

    def _capture(self, step: Step, size: int, like: Guidance) -> _Captured:
        inputs = {
            name: torch.ones(size, *values.shape[1:], device=self._device)
            for name, values in vars(like).items()
        }
        side = like.hu.shape[-1]
        centers = (torch.arange(side, device=self._device) + 0.5) / side
        inputs["centers"] = centers

        def forward() -> tuple[Tensor, Tensor]:
            guidance = Guidance(**{name: inputs[name] for name in vars(like)})
            return self._networks[step](network_input(guidance, centers, torch))

        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # TF32 rounds to three digits, which would move outlines away from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                forward()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                maps, keypoints = forward()
        return _Captured(graph, inputs, maps, keypoints)


def _folded(network: torch.nn.Module) -> torch.nn.Module:
    """Each batch norm folded into the convolution before it, which saves a kernel apiece."""
    for parent in list(network.modules()):
        for (name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, torch.nn.Identity())
    return network
