"""Active learning for MONAI Label: a scoring method, and the strategy that reads its scores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.scoring import ScoringMethod

from meaformer.lib.store.store import Store
from meaformer.lib.training.choosing import Uncertainty, next_choice
from meaformer.lib.training.registry import Registry
from meaformer.trainers.background import BusyError, Job
from meaformer.trainers.plans import SCORE_NOTES
from meaformer.trainers.random_choice import RandomChoice

ENOUGH_SCORED = 10


class UncertaintyScoring(ScoringMethod):
    def __init__(self, worker: Sequence[str], orders: Mapping[str, Any]) -> None:
        super().__init__("How far the heads disagree, and the outline moves with the click")
        self.job = Job(worker, orders)

    def start(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return self.job.start({"method": "uncertainty"})

    def __call__(self, request: Mapping[str, Any], datastore: Any = None) -> dict[str, Any]:
        self.start(request)
        return self.job.wait()


class UncertainChoice(RandomChoice):
    """It never waits for scores: it starts the scoring when few are left, and uses what it has."""

    def __init__(self, store: Store, registry: Registry, scoring: UncertaintyScoring) -> None:
        super().__init__()
        self.description = "An image that the model is unsure of, and unlike those labelled"
        self._store, self._registry, self._scoring = store, registry, scoring

    def choose(self, offered: set[str], datastore: Datastore) -> dict[str, Any]:
        notes, live = self._store.notes(SCORE_NOTES), self._registry.live
        fresh = {image for image in offered & notes.keys() if notes[image]["model"] == live}
        if len(fresh) < min(ENOUGH_SCORED, len(offered)):
            with suppress(BusyError):
                self._scoring.start({})
        scores = {x: Uncertainty(n["score"], n["looks"]) for x, n in notes.items() if n["looks"]}
        if not (scored := sorted(offered & scores.keys())):
            return super().choose(offered, datastore)
        taken = (self._handed_out | set(datastore.get_labeled_images())) & scores.keys()
        image = scored[next_choice([scores[x] for x in scored], [scores[x] for x in taken])]
        return {"id": image, "uncertainty": scores[image].score}
