"""Data parallelism under `torchrun`. Several processes make the update that one would make.

Each draws the same batch from the same seed and takes its share of the rows. Batch norm's
statistics and the gradients are summed over all of them.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

from meaformer.lib.core.errors import InputError


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def count() -> int:
    """Only `torchrun`'s own processes are counted: a cluster may set these for other reasons."""
    return int(os.environ["WORLD_SIZE"]) if distributed.is_torchelastic_launched() else 1


@contextmanager
def joined(device: str | None) -> Iterator[torch.device]:
    """Yield this process's device, in touch with the other processes if there are any."""
    name = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and count() > 1:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    if name not in ("cpu", *_gpu_names()):
        raise InputError(f"The device {name!r} is not available here. Choose cpu.")
    chosen = torch.device(name)
    if chosen.index is not None:
        torch.cuda.set_device(chosen)
    if count() == 1:
        yield chosen
        return
    distributed.init_process_group("gloo" if name == "cpu" else "cpu:gloo,cuda:nccl")
    try:
        yield chosen
    finally:
        distributed.destroy_process_group()


def _gpu_names() -> list[str]:
    numbered = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cuda", *numbered] if numbered else []


def as_first_has(number: float) -> float:
    """The first process's value, so that all act alike. It does not wait for a GPU."""
    if count() == 1:
        return number
    shared = torch.tensor(number, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return float(shared)


def check_agreed(state: Any) -> None:
    if count() > 1:
        states = [None] * count()
        distributed.all_gather_object(states, state)
        if any(other != state for other in states):
            raise InputError(
                "The processes have different data, settings or progress. Give all the same "
                "command, with the data and --out on a disk that every machine sees."
            )


def backward(network: nn.Module, own_loss: Tensor) -> Tensor:
    """Sum the gradients of each process's part of the loss, and return the whole loss."""
    own_loss.backward()
    gradients = [weights.grad for weights in network.parameters() if weights.grad is not None]
    flat = torch.cat([values.flatten() for values in (*gradients, own_loss.detach())])
    distributed.all_reduce(flat)
    *sums, loss = flat.split([*(gradient.numel() for gradient in gradients), 1])
    torch._foreach_copy_(gradients, [x.view(g.shape) for x, g in zip(sums, gradients, strict=True)])
    return loss[0]


def share_batch_norms(network: nn.Module) -> None:
    if next(network.parameters()).is_cuda:
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
        return
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.__class__ = _SharedBatchNorm


class _SharedBatchNorm(nn.BatchNorm2d):
    """torch's `SyncBatchNorm` runs on GPUs only."""

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return super().forward(features)
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        variance, mean = (x.double() for x in torch.var_mean(features.float(), (0, 2, 3), False))
        own = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        values, sums, squares = _Sum.apply(own * features[:, 0].numel())
        mean = sums / values
        variance = squares / values - mean.square()
        with torch.no_grad():
            self.running_mean.lerp_(mean.float(), self.momentum)
            self.running_var.lerp_((variance * values / (values - 1)).float(), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt().float()
        centred = features - mean.float()[:, None, None]
        return (centred * scale[:, None, None] + self.bias[:, None, None]).to(features.dtype)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(context, gradient)
