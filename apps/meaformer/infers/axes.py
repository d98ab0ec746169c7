"""A lesion's axes as lines that 3D Slicer loads: the one place where it can show any doubt."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from meaformer.infers.click import ClickTask, Prompt, answer_of
from meaformer.infers.task import Answer, lesions_by_label, parse
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.volume import Volume

MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
SURE_RGB, DOUBTFUL_RGB = (0.4, 1.0, 0.4), (1.0, 0.2, 0.2)


class AxesTask(ClickTask):
    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer:
        """With no points, the axes of the follow-up that was proposed for this image."""
        prompt, offered = parse(Prompt, params), self.desk.offers.on(image, volume.geometry)
        if offered.follow_up and not (prompt.foreground or prompt.roi):
            answer = Answer.of(offered.follow_up, volume.geometry)
            return with_markups(answer, lesions_by_label(offered.follow_up))
        # The axes must be those of the mask on show, which may have taken two points as a line.
        for earlier in () if "line" in params else offered.lesions:
            if earlier.prompt.get("foreground") == prompt.record().get("foreground"):
                prompt = prompt.model_copy(update={"line": earlier.prompt.get("line", False)})
        lesion = self.measure(image, volume, prompt)
        answer = answer_of(volume.geometry, prompt, lesion)
        return with_markups(answer, {prompt.name: lesion} if lesion else {})


def with_markups(answer: Answer, lesions: Mapping[str, Lesion]) -> Answer:
    lines = [line for name, lesion in lesions.items() for line in _lines(name, lesion)]
    markups = {"@schema": MARKUPS_SCHEMA, "markups": lines}
    return dataclasses.replace(answer, markups=markups if lines else None)


def _lines(name: str, lesion: Lesion) -> Iterator[dict[str, Any]]:
    """Slicer writes a line's name and its length beside it."""
    geometry, measurement = lesion.region.geometry, lesion.measurement
    doubtful = Flag.NEEDS_REVIEW in lesion.flags
    for axis, caliper in (("long", measurement.long_axis), ("short", measurement.short_axis)):
        # Slicer holds the scan on an even grid, whatever the slices' true steps.
        ends_ijk = geometry.mm_to_ijk(caliper.ends_mm)
        ends_mm = ends_ijk @ geometry.affine[:3, :3].T + geometry.affine[:3, 3]
        interval = " ({:.0f}-{:.0f} mm)".format(*caliper.interval_mm) if caliper.interval_mm else ""
        yield {
            "type": "Line",
            "name": f"{'REVIEW ' * doubtful}{name} {axis} axis{interval}",
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "controlPoints": [{"position": end, "label": ""} for end in ends_mm.tolist()],
            "measurements": [{"name": "length", "enabled": True}],
            "display": {"selectedColor": DOUBTFUL_RGB if doubtful else SURE_RGB},
        }
