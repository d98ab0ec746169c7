"""One update of the weights, which on CUDA is captured once and then replayed."""

from collections.abc import Callable
from functools import partial
from itertools import filterfalse

import torch
from torch import Tensor

from meaformer.lib.network.model import MeaFormer
from meaformer.lib.training import processes
from meaformer.lib.training.batches import Batch
from meaformer.lib.training.feed import rows_of
from meaformer.lib.training.losses import loss_terms, total_loss
from meaformer.lib.training.muon import Muon
from meaformer.lib.training.schedule import Schedule

WEIGHT_DECAY = 0.03
# Muon's rate bounds a whole matrix's change, and Adam's a single weight's.
MATRIX_RATE = 4
UPDATES_BEFORE_CAPTURE = 3


class Updater:
    def __init__(
        self, network: MeaFormer, next_batch: Callable[[], Batch], schedule: Schedule
    ) -> None:
        if processes.count() > 1:
            processes.share_batch_norms(network)
        # Statistics taken from one site's few lesions would upset the answers to all others.
        network.train(not schedule.fine_tuning)
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._next_batch = next_batch
        self._device = next(network.parameters()).device
        self._on_cuda = self._device.type == "cuda"
        self._mixed = not schedule.full_precision and _has_bfloat16(self._device)
        self._rate = torch.zeros((), device=self._device)
        self._matrix_rate = torch.zeros_like(self._rate)
        self._clips = not schedule.as_published
        self.optimizers = self._optimizers(schedule)
        torch.backends.cudnn.benchmark = True
        self._updates = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, learning_rate: float) -> Tensor:
        """Update once, and return the loss without waiting for it."""
        self._rate.fill_(learning_rate)
        self._matrix_rate.fill_(MATRIX_RATE * learning_rate)
        self._updates += 1
        if not self._on_cuda:
            return self._update()
        if self._updates <= UPDATES_BEFORE_CAPTURE:
            return self._warm_up()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            self.network.zero_grad()
            # NCCL's own thread makes calls that would spoil a capture of the whole process.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._loss = self._update()
        self._graph.replay()
        return self._loss

    def _warm_up(self) -> Tensor:
        # Capture needs the libraries' workspaces to have been set up on a side stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            loss = self._update()
        torch.cuda.synchronize()
        return loss

    def _update(self) -> Tensor:
        with torch.no_grad():
            whole = self._next_batch()
        batch = rows_of(whole, slice(processes.rank(), None, processes.count()))
        with torch.autocast(self._device.type, torch.bfloat16, self._mixed, cache_enabled=False):
            maps, keypoints = self.network(
                batch.image.contiguous(memory_format=torch.channels_last)
            )
        loss = total_loss(loss_terms(maps, keypoints, batch, self.network.shape.heatmap_sigma_px))
        self.network.zero_grad()
        if processes.count() > 1:
            loss = processes.backward(self.network, loss * len(batch.image) / len(whole.image))
        else:
            loss.backward()
        if self._clips:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
        return loss.detach()

    def _optimizers(self, schedule: Schedule) -> list[torch.optim.Optimizer]:
        adam = partial(
            torch.optim.AdamW, lr=self._rate, weight_decay=0, fused=True, capturable=self._on_cuda
        )
        weights = list(self.network.parameters())
        if schedule.as_published:
            return [adam(weights)]
        decay = 0 if schedule.fine_tuning else WEIGHT_DECAY
        precision = torch.bfloat16 if self._mixed else torch.float32
        return [
            Muon(filter(_is_hidden_matrix, weights), self._matrix_rate, decay, precision),
            adam(list(filterfalse(_is_hidden_matrix, weights)), betas=(0.9, 0.98)),
        ]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def _is_hidden_matrix(weights: Tensor) -> bool:
    return weights.ndim > 1 and min(weights.shape[:2]) >= 16
