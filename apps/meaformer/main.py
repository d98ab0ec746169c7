"""The MONAI Label app: its datastore, models, trainer and strategies."""

# The server package mends an import of monailabel's, so it comes first.
import meaformer.server  # noqa: F401

# isort: split
from importlib.metadata import version
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.strategy import Strategy

from meaformer.infers.axes import AxesTask
from meaformer.infers.click import ClickTask, LineTask
from meaformer.infers.longitudinal import LongitudinalTask
from meaformer.infers.task import LABELS, Task
from meaformer.server.datastore import SiteDatastore
from meaformer.server.errors import NotFoundError
from meaformer.server.settings import Settings
from meaformer.server.site import Site
from meaformer.server.site_labels import SiteLabels
from meaformer.server.worker import COMMAND
from meaformer.trainers.random_choice import RandomChoice
from meaformer.trainers.task import Trainer
from meaformer.trainers.uncertainty import UncertainChoice, UncertaintyScoring

MOST_PASSED_OVER = 100


class MeaFormerApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        settings = Settings.from_conf(studies, conf)
        self.site = site = Site(settings, self)
        orders, when = {"settings": settings}, (settings.retrain_after, settings.retrain_updates)
        self.trainer = Trainer(SiteLabels(site), site.store, COMMAND, orders, *when)
        self.scorer = UncertaintyScoring(COMMAND, orders)
        description = "One-click lesion measurement and tracking on CT. Not a medical device."
        super().__init__(
            app_dir, studies, conf, "MeaFormer", description, version("meaformer"), list(LABELS)
        )

    def init_datastore(self) -> SiteDatastore:
        return SiteDatastore(self.site)

    def init_infers(self) -> dict[str, Task]:
        return {
            "meaformer": ClickTask(self.site, "One click outlines and measures a lesion in 3D"),
            "meaformer_slice": ClickTask(self.site, "The same, on the clicked slice alone", 2),
            "meaformer_line": LineTask(self.site, "From two points, the ends of the long axis"),
            "meaformer_axes": AxesTask(self.site, "The clicked lesion's axes, as Slicer markups"),
            "longitudinal": LongitudinalTask(self.site),
        }

    def init_trainers(self) -> dict[str, Trainer]:
        return {"meaformer": self.trainer}

    def init_scoring_methods(self) -> dict[str, UncertaintyScoring]:
        return {"uncertainty": self.scorer}

    def init_strategies(self) -> dict[str, Strategy]:
        uncertain = UncertainChoice(self.site.store, self.site.measurers.registry, self.scorer)
        return {"uncertainty": uncertain, "random": RandomChoice()}

    def on_init_complete(self) -> None:
        self.site.start()
        self.trainer.watch()

    def on_save_label(self, image_id: str, label_id: str) -> None:
        """Runs after every save that counts, from any client."""
        self.trainer.on_save()

    def task(self, model: str) -> Task:
        return _named("model", model, self._infers)

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """As the stock method, but the image is always an id and never a path."""
        file, params = self.task(request["model"])(request)
        return {"label": file, "tag": "original", "file": file, "params": params}

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        strategy = _named("strategy", request.get("strategy") or "uncertainty", self._strategies)
        for _ in range(MOST_PASSED_OVER):
            if not (sample := strategy(request, self.datastore())):
                return {}
            if self.site.library.is_worth_reading(sample["id"]):
                return self.datastore().get_image_info(sample["id"]) | sample
        raise NotFoundError(
            f"{MOST_PASSED_OVER} images in a row were scouts or could not be read. Ask again."
        )

    def _load_sessions(self, load: bool = False) -> None:
        """Ours are in memory. The stock ones leave scans in the user's home folder."""


def _named(kind: str, name: str, choices: dict[str, Any]) -> Any:
    if name not in choices:
        raise NotFoundError(f"There is no {kind} {name[:80]!r}. Choose {' or '.join(choices)}.")
    return choices[name]
