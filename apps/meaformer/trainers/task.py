"""The MONAI Label trainer, which also starts by itself once enough new labels have been saved."""

import datetime
import logging
import sqlite3
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from monailabel.interfaces.tasks.train import TrainTask

from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.evaluation.gate import too_few
from meaformer.lib.store.store import Store
from meaformer.trainers import plans
from meaformer.trainers.background import DONE, ERROR, STOPPED, BusyError, Job
from meaformer.trainers.plans import PLAN_NOTE, ROLES_NOTE, Labels, Plan

STATE_NOTE = "retraining:state"
MOST_UPDATES = 1_000_000
# Labels come in bursts, and a run should have the whole burst.
QUIET_S, MOST_QUIET_WAITS = 3, 20
ARCHIVE_CHECK_S = 3600


class Trainer(TrainTask):
    def __init__(
        self,
        labels: Labels,
        store: Store,
        worker: Sequence[str],
        orders: Mapping[str, Any],
        after_labels: int,
        updates: int,
    ) -> None:
        super().__init__("Fine-tunes the live model, and replaces it only with a better one")
        self._labels, self._store = labels, store
        self._after_labels, self._updates = after_labels, updates
        self.job = Job(worker, orders, store.note(STATE_NOTE), self._ended)
        self._woken = threading.Event()
        self._outlook = "" if after_labels else "Automatic training is off."

    def config(self) -> dict[str, Any]:
        return {"updates": self._updates}

    def start(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Stock clients send other trainers' options too, which are ignored."""
        updates = str(request.get("updates", self._updates))
        if not (updates.isdecimal() and len(updates) < 9 and 0 < int(updates) <= MOST_UPDATES):
            raise InputError(f"updates must be a whole number from 1 to {MOST_UPDATES:,}.")
        # If the server is killed from here on, it must not take an earlier stop for this run's.
        self._store.update_note(STATE_NOTE, {"held": False})
        return self.job.start({"model": "meaformer", "updates": int(updates)})

    def __call__(self, request: Mapping[str, Any], datastore: Any = None) -> dict[str, Any]:
        self.start(request)
        return self.job.wait()

    def stats(self) -> dict[str, Any]:
        """Slicer draws its bars from `epoch`, `total_epochs` and `best_metric`."""
        state = self.job.state
        result = state.get("result") or {}
        stats = {"epoch": round(100 * state.get("done", 0)), "total_epochs": 100}
        if scores := result.get("scores"):
            live = "agreement" if result["outcome"] == "promoted" else "agreement_before"
            stats["best_metric"] = scores[live]
        if state.get("end_ts"):
            start, end = (datetime.datetime.fromisoformat(state[x]) for x in ("start_ts", "end_ts"))
            stats["total_time"] = str(end - start).partition(".")[0]
        return stats | result | {"summary": self.summary()}

    def summary(self) -> str:
        """A sentence or two for readers."""
        state = self.job.state
        if self.job.is_running:
            return f"{state['doing']}: {state['done']:.0%}"
        outcome = (state.get("result") or {}).get("outcome", state.get("status"))
        last = {
            "promoted": "The last training gave a better model.",
            "refused": "The last training gave no better model.",
            ERROR: f"The last training failed. {state.get('error')}",
        }
        return f"{last.get(str(outcome), '')} {self._outlook}".strip()

    def watch(self) -> None:
        if self._after_labels:
            threading.Thread(target=self._keep_watching, daemon=True).start()

    def on_save(self) -> None:
        self._woken.set()

    def _keep_watching(self) -> None:
        while True:
            try:
                with suppress(BusyError):
                    self._consider()
            except Exception as error:
                kind = type(error).__name__
                why = error if isinstance(error, MeaFormerError) else f"It failed ({kind})."
                self._outlook = f"The labels could not be counted. {why}"
                logging.getLogger("meaformer").error("Counting labels failed (%s).", kind)
            self._woken.wait(ARCHIVE_CHECK_S)
            for _ in range(MOST_QUIET_WAITS):
                self._woken.clear()
                if not self._woken.wait(QUIET_S):
                    break

    def _consider(self) -> None:
        if self.job.is_running:
            return
        note = self._store.note(PLAN_NOTE)
        last = Plan(**note) if note else None
        if last and not last.finished and not self._store.note(STATE_NOTE).get("held"):
            self.start({"updates": last.updates})
            return
        images = self._labels.images()
        new = plans.new_labels(images, last)
        roles = plans.assign_roles(images, self._store.note(ROLES_NOTE))
        judges = {image.patient for image in plans.judges_among(images, roles)}
        if new < self._after_labels:
            self._outlook = f"{new} of {self._after_labels} new labels until the next training."
        elif waiting := too_few(len(judges)):
            self._outlook = waiting.reason
        else:
            self.start({})

    def _ended(self, state: dict[str, Any]) -> None:
        with suppress(sqlite3.Error):  # The disk may be full.
            cleared = {"result": None, "error": None, "held": state["status"] == STOPPED}
            self._store.update_note(STATE_NOTE, cleared | state)
        # After a failure it waits for a save, so that a lasting fault cannot make it spin.
        if state["status"] == DONE:
            self._woken.set()
