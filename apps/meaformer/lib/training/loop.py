"""The one training loop: each step's network in turn, the outlining one with its three rounds."""

import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from meaformer.lib.core.errors import MeaFormerError
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import Step
from meaformer.lib.training import processes
from meaformer.lib.training.feed import Feed
from meaformer.lib.training.label_file import save_pseudo_masks, with_pseudo_masks
from meaformer.lib.training.progress_file import restore_progress, save_progress
from meaformer.lib.training.pseudo_masks import CHUNK, next_round
from meaformer.lib.training.samples import Sample
from meaformer.lib.training.schedule import Schedule
from meaformer.lib.training.shelf import Shelf
from meaformer.lib.training.updates import Updater

ROUNDS_AT = (0.12, 0.25, 0.45)
SECONDS_BETWEEN_SAVES = 30
UPDATES_BETWEEN_REPORTS = 10

Report = Callable[[Step, float, float], None]
"""Called with the step, the fraction done and the latest loss."""


class DivergedError(MeaFormerError):
    def __init__(self) -> None:
        super().__init__("Training diverged, so nothing was saved. Lower the learning rate.")


def fit(
    network: MeaFormer,
    samples: Sequence[Sample],
    schedule: Schedule,
    shelf: Shelf,
    folder: Path,
    report: Report,
) -> tuple[Sequence[Sample], int]:
    """Train `network` in place, on its own device, resuming from what `folder` holds.

    Returns the samples with their last pseudo masks, and the number of updates made.
    """
    step, writes = network.step, processes.rank() == 0
    torch.manual_seed(schedule.seed)
    feed = Feed(network, samples, schedule, shelf.memory_bytes)
    updater = Updater(network, feed, schedule)
    progress_path = folder / f"{step}.safetensors"
    position = restore_progress(progress_path, updater, _recipe(network, samples, schedule))
    processes.check_agreed(position)
    if position.rounds:
        samples = with_pseudo_masks(folder / f"round-{position.rounds}.npz", samples, shelf)
        feed.relabel(samples)
    has_rounds = step is Step.OUTLINE and any(sample.is_weak for sample in samples)
    rounds_at = ROUNDS_AT if has_rounds else ()

    started, saved_at = time.monotonic() - position.seconds, position.seconds
    while (done := schedule.fraction_done(position.updates, position.seconds)) < 1:
        if position.rounds < sum(done >= fraction for fraction in rounds_at):
            samples = _after_a_round(network, samples, shelf)
            feed.relabel(samples)
            position.rounds += 1
            if writes:
                save_pseudo_masks(folder / f"round-{position.rounds}.npz", samples)
        feed.prepare(position.updates)
        position.updates += 1
        loss = updater(schedule.rate_at(done, position.updates))
        position.seconds = processes.as_first_has(time.monotonic() - started)
        if position.updates % UPDATES_BETWEEN_REPORTS == 0:
            if not loss.isfinite():
                raise DivergedError
            if writes and position.seconds - saved_at > SECONDS_BETWEEN_SAVES:
                save_progress(progress_path, updater, position)
                saved_at = position.seconds
            report(step, done, float(loss))
    if not all(values.half().isfinite().all() for values in network.parameters()):
        raise DivergedError
    if writes:
        save_progress(progress_path, updater, position)
    return samples, position.updates


def _after_a_round(network: MeaFormer, samples: Sequence[Sample], shelf: Shelf) -> list[Sample]:
    """A few at a time, since all the new masks need not fit in memory."""
    updated = list(samples)
    weak = [index for index, sample in enumerate(samples) if sample.is_weak]
    for start in range(0, len(weak), CHUNK):
        chunk = weak[start : start + CHUNK]
        for index, new in zip(chunk, next_round(network, [samples[n] for n in chunk]), strict=True):
            updated[index] = shelf.relabelled(samples[index], new)
    return updated


def _recipe(network: MeaFormer, samples: Sequence[Sample], schedule: Schedule) -> str:
    digest = hashlib.sha256(repr((network.preset, schedule)).encode())
    for sample in samples:
        digest.update(sample.hu.tobytes() + sample.label.tobytes())
    return digest.hexdigest()
