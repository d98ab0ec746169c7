"""The batches of one network's training. Data too large for the device goes there by parts."""

import math
from collections.abc import Sequence

import numpy as np

from meaformer.lib.network.model import MeaFormer
from meaformer.lib.training.bank import BYTES_OF_A_PIXEL, Bank
from meaformer.lib.training.batches import Batch, make_batch
from meaformer.lib.training.rehearsal import Teacher, backgrounds
from meaformer.lib.training.samples import Sample
from meaformer.lib.training.schedule import Schedule

PASSES_OVER_A_PART = 2


class Feed:
    def __init__(
        self, network: MeaFormer, samples: Sequence[Sample], schedule: Schedule, most_bytes: int
    ) -> None:
        self._network, self._schedule, self._samples = network, schedule, samples
        self._teacher = Teacher(network) if schedule.fine_tuning else None
        self._generated = max(round(schedule.batch_size * schedule.generated_share), 1)
        sizes = np.array([sample.hu.size for sample in samples])
        parts = min(math.ceil(sizes.sum() * BYTES_OF_A_PIXEL / most_bytes), len(samples))
        order = np.arange(len(samples))
        if parts > 1:
            np.random.default_rng(schedule.seed).shuffle(order)
        # Parts of one length fit the same tensors, as a captured CUDA graph needs.
        self._parts = np.resize(order, (parts, math.ceil(len(samples) / parts)))
        self._turn = math.ceil(PASSES_OVER_A_PART * self._parts.shape[1] / schedule.batch_size)
        self._loaded: int | None = int(sizes[self._parts].sum(axis=1).argmax())
        self._bank = Bank(
            self._part(self._loaded),
            next(network.parameters()).device,
            backgrounds() if schedule.fine_tuning else (),
            background_rows=self._generated // 2 if schedule.fine_tuning else 0,
        )

    def relabel(self, samples: Sequence[Sample]) -> None:
        self._samples, self._loaded = samples, None

    def prepare(self, update: int) -> None:
        """Have the part that this update draws from on the device."""
        wanted = update // self._turn % len(self._parts)
        if wanted != self._loaded:
            self._bank.load(self._part(wanted))
            self._loaded = wanted

    def __call__(self) -> Batch:
        """Like all of an update, this neither waits for the device nor branches on a value."""
        preset, step, schedule = self._network.preset, self._network.step, self._schedule
        if not schedule.generated_share:
            # A batch is never made without a generated lesion, which is its first row.
            batch = make_batch(self._bank, preset, step, schedule.batch_size + 1, 0)
            return rows_of(batch, np.s_[1:])
        batch = make_batch(self._bank, preset, step, schedule.batch_size, schedule.generated_share)
        return self._teacher.marked(batch, self._generated) if self._teacher else batch

    def _part(self, number: int) -> list[Sample]:
        return [self._samples[index] for index in self._parts[number]]


def rows_of(batch: Batch, rows: slice) -> Batch:
    return Batch(**{name: values[rows] for name, values in vars(batch).items()})
