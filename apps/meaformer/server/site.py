"""One server's studies, store and models, with the one way to save a read. Thread-safe."""

import dataclasses
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from meaformer.infers.models import Measurers
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Visit
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.response import assess_graph
from meaformer.lib.store.offers import Offers
from meaformer.lib.store.reads import (
    FINAL,
    ConflictError,
    Origin,
    Provenance,
    Read,
    SavedRead,
    Scan,
    Version,
)
from meaformer.lib.store.store import Store
from meaformer.lib.tracking.followup import Prior, follow_up
from meaformer.server.courses import course_to, saves_from
from meaformer.server.errors import NotFoundError, explain
from meaformer.server.imports import read_from_marks
from meaformer.server.library import Library
from meaformer.server.outbox import Outbox
from meaformer.server.regridding import as_saved, on_scan
from meaformer.server.settings import Settings
from meaformer.server.studies.uploads import Sessions

if TYPE_CHECKING:
    from meaformer.main import MeaFormerApp

MAX_FOLLOW_UPS_AT_ONCE = 2


class Site:
    def __init__(self, settings: Settings, app: "MeaFormerApp") -> None:
        self.settings, self.app = settings, app
        self.workspace = settings.workspace.resolve()
        self.scratch = self.workspace / "scratch"
        self.measurers = Measurers(settings.model, settings.device, self.workspace)
        self.store = Store(self.workspace)
        self.scratch.mkdir(exist_ok=True)
        self.library = library = Library(settings, self.workspace, self.store)
        self.image, self.volume, self.prefetch = library.image, library.volume, library.prefetch
        self.outbox = library.archive and Outbox(self.store, library.archive, self.volume)
        self.sessions = Sessions(settings.cache_mb * 2**19)
        self.offers = Offers(self.store.path)
        self._follow_up_turns = threading.Semaphore(MAX_FOLLOW_UPS_AT_ONCE)

    def start(self) -> None:
        """Clear what a crash left, load the model, and send what the archive still lacks."""
        shutil.rmtree(self.scratch)
        self.scratch.mkdir()
        self.measurers.start()
        if self.outbox:
            threading.Thread(target=self.outbox.keep_sending, daemon=True).start()

    def measurer(self, image: str, prior: str | None = None, in_use: str | None = None) -> Measurer:
        """The model that has measured this patient so far, so that no update looks like growth.

        Until their first save that is `in_use`, the version that the unsaved read began with.
        """
        return self.measurers.get(self.pinned_version(image, prior) or in_use)

    def pinned_version(self, image: str, prior: str | None) -> str | None:
        try:
            prior = prior or self.offers.prior_of(image)
            version = self.store.model_version(self.patient_of(image, prior))
            # A plain file may name its patient where its baseline does not.
            return version or (
                self.store.model_version(self.patient_of(prior, None)) if prior else None
            )
        except NotFoundError:  # A session's image is in no library.
            return None

    def blank_visit(self, image: str) -> Visit:
        thickness_mm = self.volume(image).geometry.slice_thickness_mm
        return Visit(image, self.image(image).date, thickness_mm, ())

    def save(self, read: Read, based_on: int | None = None, tag: str = FINAL) -> SavedRead:
        """Keep a read, with its response, and then offer the archive its SEG and SR."""
        image = read.visit.image
        read = dataclasses.replace(
            read, visit=dataclasses.replace(read.visit, date=self.image(image).date)
        )
        if read.prior:
            self._check_order(read.prior, image)
        send = bool(self.outbox and tag == FINAL and read.measured and self.volume(image).dicom)
        saved = self.store.save(
            read,
            self._scan(image, read.prior),
            tag=tag,
            based_on=based_on,
            response=self.response(read),
            send=send,
        )
        if tag == FINAL:
            self.offers.end_follow_up(image)
            self.app.on_save_label(image, image)
        if self.outbox and send:
            self.outbox.send(saved.version)
            version = self.store.versions(image)[saved.version.number - 1]
            saved = dataclasses.replace(saved, version=version)
        return saved

    def withdraw_imported(self, image: str, reader: str) -> None:
        """Other tools' labels stay where they are, and no longer count here."""
        empty = Read(self.blank_visit(image), {}, reader=reader)
        self.store.save(empty, self._scan(image), withdrawn=True)

    def latest(self, image: str, tag: str = FINAL) -> SavedRead | None:
        """The newest save, on the image as it is now."""
        saved = self.store.latest(image, tag)
        return saved and self.on_image(saved)

    def on_image(self, saved: SavedRead) -> SavedRead:
        return on_scan(saved, self._scan(saved.version.image, saved.read.prior))

    def volume_as_saved(self, image: str) -> Volume:
        """The image on the grid that its outlines in `history` lie on, to draw them on."""
        volume, saved = self.volume(image), self.store.latest(image)
        return as_saved(volume, self._scan(image), saved.scan) if saved else volume

    def imported(
        self, image: str, skipped: list[str] | None = None, lesions_only: bool = False
    ) -> Read | None:
        """Other tools' labels of an image that was never saved here. `skipped` gets the faulty."""
        if any(version.tag == FINAL for version in self.store.versions(image)):
            return None
        marks, visit = self.library.marks(image), self.blank_visit(image)
        if lesions_only:
            marks = dataclasses.replace(marks, outlines=[x for x in marks.outlines if x.is_lesion])
        read = read_from_marks(visit, self.volume(image), marks, lambda: self.measurer(image))
        if skipped is not None:
            skipped += marks.skipped
        return read

    def prior_of(self, image: str) -> str | None:
        """The patient's latest study before this one that has a saved read."""
        info, own = self.image(image), self.store.latest(image)
        candidates = []
        for order, version in enumerate(self.store.current(info.patient) if info.patient else []):
            with suppress(InputError):
                if version.tag == FINAL and version.image != image:
                    other = self.image(version.image)
                    self._check_order(other.id, image)
                    if not info.study_uid or other.study_uid != info.study_uid:
                        candidates.append((str(other.date or ""), other.time, order, other.id))
        for *_, candidate in sorted(candidates, reverse=True):
            if all(read.visit.image != image for read in self.history(candidate)):
                return candidate
        return own.read.prior if own else None

    def history(self, image: str | None) -> list[Read]:
        """An image's saved read, then its prior's, and so on back to the baseline."""
        return [saved.read for saved in saves_from(self.store, image)]

    def propose(
        self,
        image: str,
        baseline: str | None = None,
        progress: Callable[[str, float], None] | None = None,
    ) -> Read:
        """Find and measure the saved lesions of `baseline`, or else of the prior study."""
        history = self.baseline_history(image, baseline)
        if not history:
            raise InputError(
                "No earlier study of this patient has saved lesions. Save some there, or name the "
                'earlier image in params, as {"baseline": ID}.'
            )
        prior = history[0].visit.image
        with self._follow_up_turns:
            step = follow_up(
                self._priors(history),
                self.volume(image),
                self.measurer(image, prior),
                used_ids=[name for read in history for name in read.provenance],
                device=self.settings.device,
                progress=progress,
            )
        visit = dataclasses.replace(self.blank_visit(image), findings=tuple(step.findings))
        provenance = {finding.id: Provenance(Origin.PROPOSED) for finding in step.findings}
        read = Read(visit, provenance, tuple(step.links), prior)
        return self.store.identified(read)

    def baseline_history(self, image: str, baseline: str | None) -> list[Read]:
        """The reads before an image. A named baseline's labels from other tools are taken in."""
        if not baseline:
            return self.history(self.prior_of(image))
        self._check_order(baseline, image)
        if imported := self.imported(baseline, lesions_only=True):
            self.store.save(imported, self._scan(baseline))
        if not (history := self.history(baseline)):
            raise InputError("The baseline has no saved lesions. Save some there first.")
        if any(read.visit.image == image for read in history):
            raise InputError("The baseline was saved as a follow-up of this image. Swap the two.")
        return history

    def offer_follow_up(self, image: str, baseline: str | None) -> Read:
        read = self.propose(image, baseline)
        self.offers.add_follow_up(read, self.volume(image).geometry)
        return read

    def _priors(self, history: list[Read]) -> Iterator[Prior]:
        """The last visit, then each that last measured a lesion which the later ones did not."""
        waiting = set(history[0].provenance)
        for read in history:
            measured = {finding.id for finding in read.measured}
            if read is not history[0] and not measured & waiting:
                continue
            waiting -= measured
            saved = self.latest(read.visit.image)
            if not saved or len(saved.read.measured) < len(read.measured):
                raise ConflictError(
                    "An earlier study has changed since its lesions were saved. Open it and save "
                    "them again."
                )
            yield Prior(self.volume(read.visit.image), saved.read.visit.findings)

    def _check_order(self, prior: str, image: str) -> None:
        before, after = self.image(prior), self.image(image)
        if prior == image:
            raise InputError("An image cannot be its own baseline. Name an earlier one.")
        if before.patient and after.patient and before.patient != after.patient:
            raise InputError("The baseline is another patient's. Name a study of this patient.")
        if before.date and after.date:
            times = (before.time, after.time) if before.time and after.time else ("", "")
            if (before.date, times[0]) > (after.date, times[1]):
                raise InputError("The baseline was scanned after this image. Name an earlier one.")

    def patient_of(self, image: str, prior: str | None) -> str:
        """An image that names no patient belongs with the one that it was saved as following."""
        if patient := self.image(image).patient:
            return patient
        saved = self.store.latest(prior or image)
        return saved.scan.patient if saved else f"image {image}"

    def _scan(self, image: str, prior: str | None = None) -> Scan:
        volume = self.volume(image)
        fingerprint = 0 if volume.dicom else zlib.crc32(volume.hu[len(volume.hu) // 2].tobytes())
        return Scan(self.patient_of(image, prior), volume.geometry, fingerprint)

    def response(self, read: Read, version: Version | None = None) -> dict[str, Any]:
        """A read is kept even if no response can be worked out from it."""
        try:
            return assess_graph(course_to(self.store, read, version).graph)[-1].record()
        except Exception as error:
            return {"overall": "NE", "provisional": True, "reason": explain(error)}
