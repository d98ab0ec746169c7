"""One lesion from the points of one label."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from meaformer.infers.task import LABELS, Answer, Desk, Task, lesion_record, parse
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.measurer import Measurer

MAX_POINTS = 100
NEAR_MM = 30
MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)

Index = Annotated[float, Field(allow_inf_nan=False, gt=-1e6, lt=1e6)]
Points = Annotated[list[tuple[Index, Index, Index]], Field(max_length=MAX_POINTS)]


class Prompt(BaseModel):
    """Clients send all of a label's points each time, oldest first."""

    foreground: Points = []
    background: Points = []
    roi: tuple[Index, Index, Index, Index, Index, Index] | tuple[()] | None = None
    """Slicer's box: two columns, two rows and two slices."""
    node: bool = False
    label: str | None = None


class ClickTask(Task):
    def __init__(self, desk: Desk, description: str, dimension: int = 3) -> None:
        super().__init__(desk, "deepgrow", dimension, description, {"node": False})

    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer:
        """Both clients expect the value 1, whichever label is being drawn."""
        lesion = self.measure(image, volume, params)
        if lesion is None:
            return Answer(volume.geometry, [], {"lesions": [], "message": "Click on a lesion."})
        record = lesion_record(str(params.get("label") or next(iter(LABELS))), lesion, 1)
        return Answer(volume.geometry, [(lesion.region, 1)], {"lesions": [record]})

    def measure(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Lesion | None:
        """None once a reader has cleared the label's points."""
        prompt = parse(Prompt, params)
        if not {"foreground", "roi"} & prompt.model_fields_set:
            raise InputError('Give the click in params, as {"foreground": [[column, row, slice]]}.')
        clicks = list(dict.fromkeys(_whole(point) for point in prompt.foreground))
        if not clicks and not prompt.roi:
            return None
        measurer = self.desk.measurer(image)
        if not prompt.roi:
            _check_one_lesion(measurer, volume, clicks)
        lesion = measurer.measure(
            volume,
            click=clicks[0] if clicks else None,
            include=clicks[1:],
            exclude=[_whole(point) for point in prompt.background],
            box=_box(prompt.roi, volume.geometry) if prompt.roi else None,
            node=prompt.node,
            single_slice=self.dimension == 2,
        )
        self.desk.offer_lesion(image, lesion, prompt.model_dump(exclude_defaults=True))
        return lesion


class AxesTask(ClickTask):
    """The same points, answered with two lines that Slicer loads as markups."""

    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer:
        answer = super().answer(image, volume, params)
        geometry = volume.geometry
        lines = []
        for record in answer.params["lesions"]:
            for axis in ("long", "short"):
                # Slicer holds the scan on an even grid, whatever the slices' true steps.
                ends_ijk = geometry.mm_to_ijk(record[f"{axis}_axis_ends_mm"])
                ends_mm = ends_ijk @ geometry.affine[:3, :3].T + geometry.affine[:3, 3]
                name = f"{record['case']} {axis} axis"
                points = [{"position": end, "label": ""} for end in ends_mm.tolist()]
                lines.append(
                    {
                        "type": "Line",
                        "name": name,
                        "coordinateSystem": "LPS",
                        "coordinateUnits": "mm",
                        "controlPoints": points,
                        "measurements": [{"name": "length", "enabled": True}],
                    }
                )
        markups = {"@schema": MARKUPS_SCHEMA, "markups": lines}
        return dataclasses.replace(answer, markups=markups if lines else None)


def _check_one_lesion(measurer: Measurer, volume: Volume, clicks: list[Any]) -> None:
    """A reader who goes on to the next lesion without changing label would get the two joined."""
    places_mm = volume.geometry.ijk_to_mm(clicks)
    gaps_mm = [
        np.linalg.norm(places_mm[:n] - places_mm[n], axis=1).min() for n in range(1, len(clicks))
    ]
    if max(gaps_mm, default=0) <= NEAR_MM:
        return
    far = int(np.argmax(gaps_mm)) + 1
    one = measurer.measure(volume, clicks[0], include=clicks[1:far])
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


def _box(roi: tuple[float, ...], geometry: Geometry) -> Any:
    """Slicer's box may reach past the image, and its ends come in either order."""
    low, high = np.sort(np.reshape(roi, (3, 2)), axis=1).T
    last = np.subtract(geometry.size_ijk, 1)
    if (high < 0).any() or (low > last).any():
        raise InputError("The box lies outside the image. Place it around the lesion.")
    return _whole(low.clip(0)), _whole(np.minimum(high, last))
