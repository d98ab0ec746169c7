"""One retraining of a site's model: choose the labels, fine-tune, and put it to the gate."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from meaformer.lib.core.errors import InputError
from meaformer.lib.evaluation import gate
from meaformer.lib.io.lesion_table import BadCase
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE, Checkpoint
from meaformer.lib.network.presets import Step
from meaformer.lib.store.store import Store
from meaformer.lib.training import run
from meaformer.lib.training.loop import DivergedError
from meaformer.lib.training.progress_file import OtherRunError
from meaformer.lib.training.registry import Registry
from meaformer.lib.training.samples import Sample, samples_of
from meaformer.trainers import plans
from meaformer.trainers.background import Progress
from meaformer.trainers.plans import PLAN_NOTE, ROLES_NOTE, Labels, Plan, SiteCase

# After a kill of the server, its last training takes a moment to end.
LOCK_WAIT_S = 30
Result = TypeVar("Result")


class Retraining:
    """The live model is only ever read, until the gate's verdict makes another one live."""

    def __init__(
        self, labels: Labels, store: Store, registry: Registry, device: str | None, tell: Progress
    ) -> None:
        self._labels, self._store, self._registry = labels, store, registry
        self._device, self._tell = device, tell
        self._out = registry.folder / ".candidate"
        self._skipped: dict[str, str] = {}

    def __call__(self, updates: int) -> dict[str, Any]:
        try:
            with FileLock(self._registry.folder / ".training", LOCK_WAIT_S):
                plan = self._plan(updates)
                try:
                    result = self._run(plan)
                except (DivergedError, InputError):
                    # The same plan would fail again. After a full disk or an archive's failure
                    # it is kept, and the next start resumes.
                    self._finish()
                    raise
                self._finish()
                return result
        except Timeout:
            raise InputError("Another server is training in this workspace. Stop one.") from None

    def _plan(self, updates: int) -> Plan:
        """The unfinished plan, if it is still wanted, or else a new one."""
        started_at, live = plans.now(), self._registry.live
        if not live:
            raise InputError("No model is live. Choose one with `meaformer models use`.")
        images = self._labels.images()
        self._images = {image.image: image for image in images}
        if note := self._store.note(PLAN_NOTE):
            last = Plan(**note)
            if not last.finished and (last.start, last.updates) == (live, updates):
                return last
        shutil.rmtree(self._out, ignore_errors=True)
        records = self._registry.records().values()
        learnt = {image for one in records for image in one.get("data", {}).get("training", ())}
        roles = plans.assign_roles(images, self._store.note(ROLES_NOTE), learnt)
        plan = plans.make_plan(images, roles, live, updates, started_at)
        self._store.update_note(ROLES_NOTE, roles)
        self._store.update_note(PLAN_NOTE, asdict(plan))
        return plan

    def _finish(self) -> None:
        self._store.update_note(PLAN_NOTE, {"finished": True})
        shutil.rmtree(self._out, ignore_errors=True)

    def _run(self, plan: Plan) -> dict[str, Any]:
        start = Checkpoint.open(self._registry.folder / plan.start)
        try:
            candidate = self._train(plan, start)
        except run.NoSamplesError:
            waiting = gate.Verdict(gate.Outcome.WAITING, "There is no label to learn from yet.")
            return {**asdict(waiting), "skipped": self._skipped_lines()}
        except OtherRunError:  # A label was changed, or the progress damaged, since it stopped.
            shutil.rmtree(self._out)
            candidate = self._train(plan, start)

        models = [Measurer(model.folder, self._device) for model in (start, candidate)]

        def compare(one: SiteCase) -> gate.Comparison | None:
            return gate.compare(models[0], models[1], one.case) if one.judges else None

        compared = list(self._each(plan.gate, compare, "Checking the candidate", 0.9))
        verdict = gate.decide([one for one in compared if one], gate.gross_failures(*models))
        if verdict.outcome is gate.Outcome.PROMOTED and self._registry.live != plan.start:
            reason = "The candidate was set aside: another model was made live during training."
            verdict = replace(verdict, outcome=gate.Outcome.REFUSED, reason=reason)
        result = {"version": candidate.version, **asdict(verdict), "skipped": self._skipped_lines()}
        data = {"as_saved_at": plan.made_at, "training": plan.training, "gate": plan.gate}
        self._registry.add(candidate, result | {"settings": candidate.training, "data": data})
        if verdict.outcome is gate.Outcome.PROMOTED:
            self._registry.use(candidate.version, only_in_place_of=plan.start)
        return result

    def _skipped_lines(self) -> list[str]:
        return [f"{name}: {reason}" for name, reason in self._skipped.items()]

    def _train(self, plan: Plan, start: Checkpoint) -> Checkpoint:
        if (self._out / DESCRIPTION_FILE).exists():
            return Checkpoint.open(self._out)

        def read(one: SiteCase) -> list[Sample]:
            return samples_of(one.case, whole_slices=start.preset.first_window_mm is None)

        def report(step: Step, done: float, loss: float) -> None:
            first = run.SHARE_OF_TIME[Step.OUTLINE]
            done = done * first if step is Step.OUTLINE else first + done * (1 - first)
            self._tell("Training", 0.1 + 0.8 * done)

        cases = self._each(plan.training, read, "Reading the labels", 0)
        settings = run.Settings(start.preset, start, updates=plan.updates, device=self._device)
        return run.train((sample for own in cases for sample in own), self._out, settings, report)

    def _each(
        self, images: Sequence[str], work: Callable[[SiteCase], Result], doing: str, begun: float
    ) -> Iterator[Result]:
        """`work` on each label that still stands. A faulty one is named, and the rest go on."""
        for number, image in enumerate(filter(None, map(self._images.get, images))):
            self._tell(doing, begun + 0.1 * number / len(images))
            for one in self._labels.cases(image):
                if not isinstance(one, BadCase):
                    try:
                        yield work(one)
                        continue
                    except InputError as error:
                        one = BadCase(one.case.name, 0, str(error))
                self._skipped[one.name] = one.reason
                self._tell(f"Skipped {one.name}: {one.reason}", None)
