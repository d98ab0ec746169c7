"""One crop with its prompts, and the batch that the network takes for several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.crop import Image
from meaformer.lib.measuring.guidance import ABSENT, ENCLOSING_BOX, Guidance, network_input

POINT_FIELDS = ("include", "exclude", "box", "chord")


def _no_points() -> Floats:
    return np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class Query:
    """The fields of `Guidance` for one crop. A prompt that is not given has no points."""

    hu: Image
    side_mm: float
    include: Floats = field(default_factory=_no_points)
    exclude: Floats = field(default_factory=_no_points)
    box: Floats = field(default_factory=_no_points)
    chord: Floats = field(default_factory=_no_points)
    prior: Image | None = None
    box_kind: float = ENCLOSING_BOX

    def turned(self) -> Self:
        """The same question upside down: a second view for the price of one more pass."""
        points = {name: 1 - getattr(self, name)[::-1] for name in POINT_FIELDS}
        prior = None if self.prior is None else self.prior[::-1, ::-1]
        return replace(self, hu=self.hu[::-1, ::-1], prior=prior, **points)


def gather(queries: Sequence[Query], slots: int = 1) -> Guidance:
    """Clicks are padded to a multiple of `slots`."""

    def padded(name: str, slots: int) -> Image:
        given = [getattr(query, name) for query in queries]
        count = math.ceil(max(1, *map(len, given)) / slots) * slots
        points = np.full((len(queries), count, 2), ABSENT, np.float32)
        for row, own in zip(points, given, strict=True):
            row[: len(own)] = own
        return points

    return Guidance(
        hu=np.stack([query.hu for query in queries]),
        side_mm=np.array([query.side_mm for query in queries], np.float32),
        include=padded("include", slots),
        exclude=padded("exclude", slots),
        prior=np.stack([np.zeros_like(q.hu) if q.prior is None else q.prior for q in queries]),
        box=padded("box", 2),
        box_kind=np.array([query.box_kind for query in queries], np.float32),
        chord=padded("chord", 2),
    )


def encode(queries: Sequence[Query]) -> Image:
    size = len(queries[0].hu)
    return network_input(gather(queries), (np.arange(size, dtype=np.float32) + 0.5) / size, np)
