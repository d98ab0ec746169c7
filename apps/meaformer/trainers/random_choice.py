"""The strategy that other strategies are measured against."""

import random
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.strategy import Strategy


class RandomChoice(Strategy):
    def __init__(self) -> None:
        super().__init__("Any unlabelled image, none twice before the others have had a turn")
        self._handed_out: set[str] = set()

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any] | None:
        images = set(datastore.get_unlabeled_images())
        if images <= self._handed_out:
            self._handed_out = set()
        if not images:
            return None
        sample = self.choose(images - self._handed_out or images, datastore)
        self._handed_out.add(sample["id"])
        return sample

    def choose(self, offered: set[str], datastore: Datastore) -> dict[str, Any]:
        return {"id": random.choice(sorted(offered))}
