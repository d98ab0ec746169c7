"""A whole training run, from labelled lesions to a model folder."""

import hashlib
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.files import check_file_target
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE, Checkpoint
from meaformer.lib.network.export import load_network, save_model
from meaformer.lib.network.imagenet import load_imagenet
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import PRESETS, Preset, Step
from meaformer.lib.training import processes
from meaformer.lib.training.loop import DivergedError, Report, fit
from meaformer.lib.training.samples import Sample
from meaformer.lib.training.schedule import PAPER_EPOCHS, Schedule
from meaformer.lib.training.shelf import Shelf

PROGRESS_FOLDER = "unfinished"
# The outlining network goes first, since its pseudo masks give the other its boxes.
SHARE_OF_TIME = {Step.OUTLINE: 0.72, Step.LOCATE: 0.28}
FINE_TUNING_RATE = 0.25
FINE_TUNING_BATCH = 16


class NoSamplesError(InputError):
    """Every label was faulty, or there was none."""


@dataclass(frozen=True)
class Settings:
    preset: Preset = PRESETS["compact"]
    start: Checkpoint | None = None
    minutes: float | None = None
    updates: int | None = None
    """For both networks together. Unlike `minutes`, it gives the same weights again on a CPU."""
    batch_size: int | None = None
    """Over all processes together."""
    learning_rate: float | None = None
    seed: int = 0
    device: str | None = None
    as_published: bool = False
    """The paper's optimiser, schedule and length, with no generated lesions."""
    imagenet: Path | None = None
    full_precision: bool = False
    memory_mb: int = 4096
    """For pictures: half for those kept in memory, and half for those being trained on."""

    def schedule(self, step: Step, samples: int) -> Schedule:
        fine_tuning = self.start is not None and not self.as_published
        batch_size = self.batch_size or (
            FINE_TUNING_BATCH if fine_tuning else self.preset.batch_size
        )
        usual_rate = self.preset.learning_rate * (FINE_TUNING_RATE if self.start else 1)
        share = 0.5 if self.as_published else SHARE_OF_TIME[step]
        updates = (self.updates or math.inf) * share
        if not (self.minutes or self.updates):
            updates = PAPER_EPOCHS * samples / batch_size
        return Schedule(
            batch_size=batch_size,
            learning_rate=self.learning_rate or usual_rate,
            updates=updates,
            seconds=(self.minutes or math.inf) * 60 * share,
            generated_share=0 if self.as_published else Schedule.generated_share,
            seed=self.seed,
            fine_tuning=fine_tuning,
            as_published=self.as_published,
            full_precision=self.full_precision,
        )


def is_held_out(patient: str, share: float, seed: int) -> bool:
    """By a hash of the patient alone, so that adding labels never moves one across the split."""
    digest = hashlib.sha256(f"{seed}/{patient}".encode()).digest()
    return int.from_bytes(digest[:4]) < share * 2**32


def train(samples: Iterable[Sample], out: Path, settings: Settings, report: Report) -> Checkpoint:
    """Train both steps and write the model to `out`. Called again after a kill, it resumes.

    `samples` is read once, after the settings have been checked, and need not fit in memory.
    """
    _check(settings, out)
    progress = out / PROGRESS_FOLDER
    shelf = Shelf(progress, settings.memory_mb * 2**19)
    networks: dict[Step, MeaFormer] = {}
    updates = {}
    with processes.joined(settings.device) as device:
        networks[Step.OUTLINE] = _first_weights(settings, Step.OUTLINE, None)
        kept = list(map(shelf.keep, samples))
        if not kept:
            raise NoSamplesError("There is no lesion to train on.")
        for step in SHARE_OF_TIME:
            if step not in networks:
                networks[step] = _first_weights(settings, step, networks[Step.OUTLINE])
            schedule = settings.schedule(step, len(kept))
            try:
                kept[:], updates[step] = fit(
                    networks[step].to(device), kept, schedule, shelf, progress, report
                )
            except DivergedError:
                # Resuming would only diverge again.
                shutil.rmtree(progress, ignore_errors=True)
                raise
        record = {
            "from": settings.start and settings.start.version,
            "patients": len({sample.patient for sample in kept}),
            "pictures": len(kept),
            "updates": updates,
            "batch_size": schedule.batch_size,
            "learning_rate": schedule.learning_rate,
            "seed": settings.seed,
            "recipe": "paper" if settings.as_published else "usual",
            "imagenet": settings.imagenet is not None,
        }
        if processes.rank() == 0:
            save_model(out, networks, record, settings.start or _shipped_like(settings.preset))
            shutil.rmtree(progress, ignore_errors=True)
        processes.check_agreed("saved")
    return Checkpoint.open(out)


def _check(settings: Settings, out: Path) -> None:
    if (out / DESCRIPTION_FILE).exists():
        raise InputError(f"{out} already holds a model. Choose another folder.")
    check_file_target(out / DESCRIPTION_FILE)
    if not (settings.minutes or settings.updates or settings.as_published):
        raise InputError("Say how long to train, in minutes or in updates.")
    if settings.start and settings.imagenet:
        raise InputError("Start from a model or from ImageNet weights, not from both.")
    if settings.schedule(Step.OUTLINE, 1).batch_size < processes.count():
        raise InputError("There are more processes than rows in a batch. Raise the batch size.")


def _first_weights(settings: Settings, step: Step, trained: MeaFormer | None) -> MeaFormer:
    if settings.start:
        return load_network(settings.start, step)
    torch.manual_seed(settings.seed)
    network = MeaFormer(settings.preset, step)
    if settings.imagenet:
        load_imagenet(network.backbone, settings.imagenet)
    if trained is not None and not settings.as_published:
        # What the outliner has learnt of lesions is a far better start than noise.
        own = network.state_dict()
        learnt = trained.state_dict().items()
        network.load_state_dict(own | {k: v for k, v in learnt if v.shape == own[k].shape})
    return network


def _shipped_like(preset: Preset) -> Checkpoint | None:
    shipped = Checkpoint.open()
    return shipped if shipped.preset == preset else None
