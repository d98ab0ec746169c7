"""One lesion from the points of one label."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from meaformer.infers.task import LABELS, Answer, Desk, Task, lesion_record, parse, to_review
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.measurer import Measurer

MAX_POINTS = 100
NEAR_MM = 30
BOX_SLACK_MM = 5

Index = Annotated[float, Field(allow_inf_nan=False, gt=-1e6, lt=1e6)]
Points = Annotated[list[tuple[Index, Index, Index]], Field(max_length=MAX_POINTS)]


class Prompt(BaseModel):
    """Clients send all of a label's points each time, oldest first."""

    foreground: Points = []
    background: Points = []
    roi: tuple[Index, Index, Index, Index, Index, Index] | tuple[()] | None = None
    """Slicer's box: two columns, two rows and two slices."""
    line: bool = False
    """The first two foreground points are the ends of the long axis."""
    node: bool = False
    label: str | None = Field(None, max_length=200)
    baseline: str | None = Field(None, exclude=True)
    """For an image that names no patient: the one whose model to use."""

    @property
    def name(self) -> str:
        return self.label or next(iter(LABELS))

    @property
    def clicks(self) -> list[tuple[int, int, int]]:
        return list(dict.fromkeys(map(_whole, self.foreground)))

    @property
    def corrections(self) -> dict[str, Any]:
        """Empty where there are none."""
        include, exclude = self.clicks[1 + self.line :], list(map(_whole, self.background))
        return {"include": include, "exclude": exclude} if include or exclude else {}

    def pointing(self, geometry: Geometry) -> dict[str, Any]:
        """The click, box or line, without corrections; nothing while there are too few points."""
        clicks = self.clicks
        if self.line:
            return {"line": clicks[:2]} if len(clicks) > 1 else {}
        pointing: dict[str, Any] = {"click": clicks[0]} if clicks else {}
        return pointing | ({"box": _box(self.roi, geometry, clicks[:1])} if self.roi else {})

    def record(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class ClickTask(Task):
    def __init__(self, desk: Desk, description: str, dimension: int = 3) -> None:
        super().__init__(desk, "deepgrow", dimension, description, {"node": False})

    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer:
        prompt = parse(Prompt, params)
        return answer_of(volume.geometry, prompt, self.measure(image, volume, prompt))

    def measure(self, image: str, volume: Volume, prompt: Prompt) -> Lesion | None:
        """None while the label has too few points."""
        if not {"foreground", "roi"} & prompt.model_fields_set:
            raise InputError('Give the click in params, as {"foreground": [[column, row, slice]]}.')
        if not (pointing := prompt.pointing(volume.geometry)):
            return None
        measurer = self.desk.measurer(image, prompt.baseline or None)
        _check_one_lesion(measurer, volume, prompt)
        lesion = measurer.measure(
            volume,
            **pointing,
            **prompt.corrections,
            node=prompt.node,
            single_slice=self.dimension == 2,
        )
        if image:
            self.desk.offers.add_lesion(image, lesion, prompt.record())
        return lesion


class LineTask(ClickTask):
    """Slicer's module sends no markups, so a RECIST line comes as two points."""

    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer:
        return super().answer(image, volume, {**params, "line": True})


def answer_of(geometry: Geometry, prompt: Prompt, lesion: Lesion | None) -> Answer:
    """Both clients expect the value 1, whichever label is being drawn."""
    if lesion is None:
        words = (
            "Place a point at each end of the long axis." if prompt.line else "Click on a lesion."
        )
        return Answer(geometry, [], {"lesions": [], "message": words})
    params = {
        "review": to_review({prompt.name: lesion}),
        "lesions": [lesion_record(prompt.name, lesion, 1)],
    }
    return Answer(geometry, [(lesion.region, 1)], params)


def _check_one_lesion(measurer: Measurer, volume: Volume, prompt: Prompt) -> None:
    """A reader who goes on to the next lesion without changing label would get the two joined."""
    clicks, first = prompt.clicks, 1 + prompt.line
    places_mm = volume.geometry.ijk_to_mm(np.reshape(clicks, (-1, 3)))
    gaps_mm = [
        np.linalg.norm(places_mm[:n] - places_mm[n], axis=1).min()
        for n in range(first, len(clicks))
    ]
    if max(gaps_mm, default=0) <= NEAR_MM:
        return
    far = int(np.argmax(gaps_mm)) + first
    one = measurer.measure(volume, **prompt.pointing(volume.geometry), include=clicks[first:far])
    other = measurer.measure(volume, clicks[far])
    apart_mm = np.linalg.norm(one.center_mm - other.center_mm)
    if apart_mm > (one.long_axis_mm + other.long_axis_mm + NEAR_MM) / 2:
        raise InputError(
            f"Point {far + 1} is on another lesion, {apart_mm:.0f} mm away. Remove it, and choose "
            "a label of its own for each lesion. For one large lesion, place a box around it."
        )


def _whole(point: Any) -> tuple[int, int, int]:
    i, j, k = map(round, point)
    return i, j, k


def _box(roi: tuple[float, ...], geometry: Geometry, clicks: list[Any]) -> Any:
    """Slicer's box may reach past the image, and its ends come in either order."""
    low, high = np.sort(np.reshape(roi, (3, 2)), axis=1).T
    last = np.subtract(geometry.size_ijk, 1)
    if (high < 0).any() or (low > last).any():
        raise InputError("The box lies outside the image. Place it around the lesion.")
    # Slicer keeps sending the box after the reader has gone on to the next label.
    for click in clicks:
        outside_mm = (click - np.clip(click, low, high)) * geometry.spacing_ijk_mm
        if np.linalg.norm(outside_mm) > BOX_SLACK_MM:
            raise InputError("The first point lies outside the box. Move the box, or delete it.")
    return _whole(low.clip(0)), _whole(np.minimum(high, last))
