"""A prior study's saved lesions, found and measured in this one."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from meaformer.infers.task import Answer, Desk, Task, parse
from meaformer.lib.core.volume import Volume


class Choice(BaseModel):
    baseline: str | None = None


class LongitudinalTask(Task):
    needs_history = True

    def __init__(self, desk: Desk) -> None:
        description = (
            "Finds the saved lesions of the patient's prior study, or of the image named as "
            "baseline, under the same label values"
        )
        super().__init__(desk, "segmentation", 3, description, {"baseline": ""})

    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer:
        baseline = parse(Choice, params).baseline
        # Slicer runs this with the blank setting on each image that it opens, first visits too.
        if baseline == "" and not self.desk.prior_of(image):
            message = "This patient has no earlier study with saved lesions."
            return Answer(volume.geometry, [], {"lesions": [], "message": message})
        return Answer.of(self.desk.offer_follow_up(image, baseline or None), volume.geometry)
