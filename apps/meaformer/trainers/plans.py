"""Which labels a retraining learns from, and which it is judged on."""

import datetime
import random
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from meaformer.lib.evaluation.gate import LEAST_PATIENTS
from meaformer.lib.io.lesion_table import BadCase, Case

ROLES_NOTE, PLAN_NOTE = "retraining:roles", "retraining:plan"
SCORE_NOTES = "uncertainty:"
TRAIN, GATE = "train", "gate"
GATE_SHARE = 0.25
# A run starts from a model that has learnt the older labels, and its cost must not grow for ever.
MOST_TRAINING_IMAGES, MOST_GATE_IMAGES = 300, 100


class LabelledImage(NamedTuple):
    image: str
    patient: str
    labels: int
    judges: bool
    """Whether a reader edited or drew any of them."""
    saved_at: str
    """Empty for another tool's marks."""


class SiteCase(NamedTuple):
    case: Case
    judges: bool


class Labels(Protocol):
    def images(self) -> list[LabelledImage]:
        """Oldest first, without reading any pixels."""

    def cases(self, image: LabelledImage) -> Iterator[SiteCase | BadCase]: ...


@dataclass(frozen=True)
class Plan:
    """Kept from a run's start, so that it resumes with the same labels whatever is saved since."""

    start: str
    updates: int
    made_at: str
    imported: int
    """How many images had only other tools' marks."""
    training: Sequence[str]
    gate: Sequence[str]
    finished: bool = False


def assign_roles(
    images: Sequence[LabelledImage], roles: Mapping[str, str], learnt: Container[str] = ()
) -> dict[str, str]:
    """Each patient trains or judges, for good: so no version has ever learnt from a judge.

    Judges are a quarter of the patients with edited or drawn labels, or up to half while that
    would be too few. An image that was `learnt` under another patient id brings its side along.
    """
    roles = {**roles, **{image.patient: TRAIN for image in images if image.image in learnt}}
    judging = sorted({image.patient for image in images if image.judges})
    wanted = min(max(LEAST_PATIENTS, round(GATE_SHARE * len(judging))), len(judging) // 2)
    lacking = wanted - sum(roles.get(patient) == GATE for patient in judging)
    free = [patient for patient in judging if patient not in roles]
    chosen = random.Random(0).sample(free, max(min(lacking, len(free)), 0))
    return {image.patient: TRAIN for image in images} | dict.fromkeys(chosen, GATE) | dict(roles)


def judges_among(images: Sequence[LabelledImage], roles: Mapping[str, str]) -> list[LabelledImage]:
    return [image for image in images if image.judges and roles[image.patient] == GATE]


def make_plan(
    images: Sequence[LabelledImage], roles: Mapping[str, str], start: str, updates: int, at: str
) -> Plan:
    training = [image for image in images if roles[image.patient] == TRAIN]
    return Plan(
        start,
        updates,
        made_at=at,
        imported=sum(not image.saved_at for image in images),
        training=_at_most(training, MOST_TRAINING_IMAGES),
        gate=_at_most(judges_among(images, roles), MOST_GATE_IMAGES),
    )


def new_labels(images: Sequence[LabelledImage], last: Plan | None) -> int:
    """An image that another tool has marked counts as one, since it has not been read yet."""
    since, known = (last.made_at, last.imported) if last else ("", 0)
    imported = sum(not image.saved_at for image in images)
    return sum(x.labels for x in images if x.saved_at > since) + max(imported - known, 0)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def _at_most(images: Sequence[LabelledImage], most: int) -> list[str]:
    """Half are the newest, and half a random choice of the rest."""
    names = [image.image for image in images]
    if len(names) <= most:
        return names
    return random.sample(names[: -most // 2], most // 2) + names[-most // 2 :]
