"""The one training loop: each step's network in turn, the outlining one with its three rounds."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from meaformer.lib.core.errors import MeaFormerError
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import Step
from meaformer.lib.training.bank import Bank
from meaformer.lib.training.batches import make_batch
from meaformer.lib.training.label_file import save_pseudo_masks, with_pseudo_masks
from meaformer.lib.training.progress_file import restore_progress, save_progress
from meaformer.lib.training.pseudo_masks import next_round
from meaformer.lib.training.samples import Sample
from meaformer.lib.training.updates import Updater

ROUNDS_AT = (0.12, 0.25, 0.45)
WARM_UP, LEAST_WARM_UP_UPDATES = 0.04, 30
SECONDS_BETWEEN_SAVES = 60
UPDATES_BETWEEN_REPORTS = 10

Report = Callable[[Step, float, float], None]
"""Called with the step, the fraction done and the latest loss."""


@dataclass(frozen=True)
class Schedule:
    """For one network. Training ends at whichever limit comes first."""

    batch_size: int
    learning_rate: float
    updates: float = math.inf
    seconds: float = math.inf
    generated_share: float = 0.25
    seed: int = 0


def fit(
    network: MeaFormer, samples: Sequence[Sample], schedule: Schedule, folder: Path, report: Report
) -> tuple[Sequence[Sample], int]:
    """Train `network` in place, on its own device, resuming from what `folder` holds.

    Returns the samples with their last pseudo masks, and the number of updates made.
    """
    step, device = network.step, next(network.parameters()).device
    torch.manual_seed(schedule.seed)
    bank = Bank(samples, device)
    updater = Updater(
        network,
        lambda: make_batch(
            bank, network.preset, step, schedule.batch_size, schedule.generated_share
        ),
    )
    progress_path = folder / f"{step}.safetensors"
    position = restore_progress(progress_path, updater, _recipe(network, samples, schedule))
    if position.rounds:
        samples = with_pseudo_masks(folder / f"round-{position.rounds}.npz", samples)
        bank.relabel(samples)
    has_rounds = step is Step.OUTLINE and any(sample.is_weak for sample in samples)
    rounds_at = ROUNDS_AT if has_rounds else ()

    started, saved_at = time.monotonic() - position.seconds, position.seconds
    while (
        done := max(position.updates / schedule.updates, position.seconds / schedule.seconds)
    ) < 1:
        if position.rounds < sum(done >= fraction for fraction in rounds_at):
            samples = next_round(network, samples)
            bank.relabel(samples)
            position.rounds += 1
            save_pseudo_masks(folder / f"round-{position.rounds}.npz", samples)
        position.updates += 1
        warmth = min(done / WARM_UP, position.updates / LEAST_WARM_UP_UPDATES)
        loss = updater(schedule.learning_rate * min(warmth, 1 - done))
        position.seconds = time.monotonic() - started
        if position.updates % UPDATES_BETWEEN_REPORTS == 0:
            if not loss.isfinite():
                raise MeaFormerError("Training diverged. Lower the learning rate and start anew.")
            if position.seconds - saved_at > SECONDS_BETWEEN_SAVES:
                save_progress(progress_path, updater, position)
                saved_at = position.seconds
            report(step, done, float(loss))
    save_progress(progress_path, updater, position)
    return samples, position.updates


def _recipe(network: MeaFormer, samples: Sequence[Sample], schedule: Schedule) -> str:
    digest = hashlib.sha256(repr((network.preset, schedule)).encode())
    for sample in samples:
        digest.update(sample.hu.tobytes() + sample.label.tobytes())
    return digest.hexdigest()
