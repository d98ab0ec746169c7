"""Sends each save to the archive as a SEG and an SR, and tries again until it is there."""

import datetime
import io
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from pydicom import Dataset

from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import OWN_SERIES, Identity, LabelledLesion
from meaformer.lib.io.seg_writer import build_seg
from meaformer.lib.io.sr_writer import build_sr
from meaformer.lib.store.reads import ConflictError, Read, Scan, Version
from meaformer.lib.store.store import Store
from meaformer.server.errors import UpstreamError, explain
from meaformer.server.regridding import on_scan
from meaformer.server.studies.archive import Archive

WAIT_S = 5
"""How long a reader who has saved waits for the archive."""
RETRY_S = 60
RETRY_REFUSED_S = 600
FIRST_SERIES_NUMBER = 9000


class Outbox:
    def __init__(self, store: Store, archive: Archive, volume: Callable[[str], Volume]) -> None:
        self._store, self._archive, self._volume = store, archive, volume
        self._pool = ThreadPoolExecutor(2)
        self._lock = threading.Lock()
        self._sending: dict[tuple[str, int], Future[None]] = {}
        self._not_before: dict[tuple[str, int], float] = {}

    def send(self, version: Version, wait_s: float | None = WAIT_S) -> None:
        key = version.image, version.number
        with self._lock:
            self._sending = {held: job for held, job in self._sending.items() if not job.done()}
            if key not in self._sending:
                self._sending[key] = self._pool.submit(self._deliver, version)
            job = self._sending[key]
        wait([job], wait_s)

    def keep_sending(self) -> None:
        while True:
            # A full disk, say, must not end the retries.
            with suppress(Exception):
                for version in self._store.outbox():
                    if time.monotonic() > self._not_before.get((version.image, version.number), 0):
                        self.send(version, None)
            time.sleep(1)

    def _deliver(self, version: Version) -> None:
        key, words = (version.image, version.number), None
        try:
            saved = self._store.get(*key)
            if not saved or saved.version.archived:
                return
            volume = self._volume(version.image)
            read = on_scan(saved, Scan(version.patient, volume.geometry, 0)).read
            if len(read.measured) < len(saved.read.measured):
                raise ConflictError("The series has changed since this was saved. Save it again.")
            self._archive.store([to_bytes(x) for x in _results(volume, read, version)])
            self._not_before.pop(key, None)
        except Exception as error:
            words = explain(error)
            # Each try builds the SEG again, so the tries thin out as the save grows older.
            age_s = time.time() - datetime.datetime.fromisoformat(version.saved_at).timestamp()
            longest_s = RETRY_S if type(error) is UpstreamError else RETRY_REFUSED_S
            self._not_before[key] = time.monotonic() + min(age_s / 4, longest_s)
        self._store.record_sending(version, words)


def _results(volume: Volume, read: Read, version: Version) -> list[Dataset]:
    """The same save always gets the same UIDs, so sending it twice stores it once."""

    def identity(kind: str, offset: int) -> Identity:
        name = f"{version.image}/{version.number}/{version.saved_at}/{kind}"
        series, instance = (uuid.uuid5(uuid.NAMESPACE_OID, name + x).int for x in ("", "/1"))
        number = FIRST_SERIES_NUMBER + 2 * version.number + offset
        description = f"{OWN_SERIES} {version.number}: {kind}"
        return Identity(f"2.25.{series}", f"2.25.{instance}", number, description, read.reader)

    lesions = [
        LabelledLesion(
            finding.lesion,
            finding.description.name or finding.id,
            read.provenance[finding.id].label_value,
            read.provenance[finding.id].tracking_uid,
            finding.description.organ,
        )
        for finding in read.visit.findings
        if finding.lesion
    ]
    return [
        build_seg(volume, lesions, identity("outlines", 0)),
        build_sr(volume, lesions, identity("axes", 1)),
    ]


def to_bytes(dataset: Dataset) -> bytes:
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
