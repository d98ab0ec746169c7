"""A whole training run, from labelled lesions to a model folder."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from meaformer.lib.core.errors import InputError
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE, Checkpoint
from meaformer.lib.network.export import load_network, save_model
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import PRESETS, Preset, Step
from meaformer.lib.training.loop import Report, Schedule, fit
from meaformer.lib.training.samples import Sample

PROGRESS_FOLDER = "unfinished"
# The outlining network goes first, since its pseudo masks give the other its boxes.
SHARE_OF_TIME = {Step.OUTLINE: 0.72, Step.LOCATE: 0.28}
FINE_TUNING_RATE = 0.25


@dataclass(frozen=True)
class Settings:
    preset: Preset = PRESETS["compact"]
    start: Checkpoint | None = None
    minutes: float | None = None
    updates: int | None = None
    """For both networks together. Unlike `minutes`, it gives the same weights again on a CPU."""
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    device: str | None = None

    def schedule(self, step: Step) -> Schedule:
        usual_rate = self.preset.learning_rate * (FINE_TUNING_RATE if self.start else 1)
        return Schedule(
            batch_size=self.batch_size or self.preset.batch_size,
            learning_rate=self.learning_rate or usual_rate,
            updates=(self.updates or math.inf) * SHARE_OF_TIME[step],
            seconds=(self.minutes or math.inf) * 60 * SHARE_OF_TIME[step],
            seed=self.seed,
        )


def is_held_out(patient: str, share: float, seed: int) -> bool:
    """By a hash of the patient alone, so that adding labels never moves one across the split."""
    digest = hashlib.sha256(f"{seed}/{patient}".encode()).digest()
    return int.from_bytes(digest[:4]) < share * 2**32


def check_destination(out: Path) -> None:
    if (out / DESCRIPTION_FILE).exists():
        raise InputError(f"{out} already holds a model. Choose another folder.")


def train(samples: Sequence[Sample], out: Path, settings: Settings, report: Report) -> Checkpoint:
    """Train both steps and write the model to `out`. Called again after a kill, it resumes."""
    check_destination(out)
    if not samples:
        raise InputError("There is no lesion to train on.")
    if not (settings.minutes or settings.updates):
        raise InputError("Say how long to train, in minutes or in updates.")
    device = settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
    progress = out / PROGRESS_FOLDER
    networks: dict[Step, MeaFormer] = {}
    updates = {}
    for step in SHARE_OF_TIME:
        networks[step] = _first_weights(settings, step, networks.get(Step.OUTLINE)).to(device)
        samples, updates[step] = fit(
            networks[step], samples, settings.schedule(step), progress, report
        )
    schedule = settings.schedule(Step.OUTLINE)
    record = {
        "from": settings.start and settings.start.version,
        "patients": len({sample.patient for sample in samples}),
        "pictures": len(samples),
        "updates": updates,
        "batch_size": schedule.batch_size,
        "learning_rate": schedule.learning_rate,
        "seed": settings.seed,
    }
    saved = save_model(out, networks, record, like=settings.start or _shipped_like(settings.preset))
    shutil.rmtree(progress)
    return saved


def _first_weights(settings: Settings, step: Step, trained: MeaFormer | None) -> MeaFormer:
    if settings.start:
        return load_network(settings.start, step)
    torch.manual_seed(settings.seed)
    network = MeaFormer(settings.preset, step)
    if trained is not None:
        # What the outliner has learnt of lesions is a far better start than noise.
        own = network.state_dict()
        learnt = trained.state_dict().items()
        network.load_state_dict(own | {k: v for k, v in learnt if v.shape == own[k].shape})
    return network


def _shipped_like(preset: Preset) -> Checkpoint | None:
    shipped = Checkpoint.open()
    return shipped if shipped.preset == preset else None
