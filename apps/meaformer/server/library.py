"""The images that the server can open, from the studies it was given and from uploads."""

import dataclasses
import queue
import threading
from contextlib import suppress
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_choice import is_ct_slice
from meaformer.lib.io.dicom_files import read_instance
from meaformer.lib.io.images import read_image
from meaformer.lib.io.spellings import date_readings
from meaformer.lib.store.store import Store
from meaformer.server.cache import VolumeCache
from meaformer.server.settings import Settings
from meaformer.server.studies.archive import Archive
from meaformer.server.studies.dicom import DicomStudies
from meaformer.server.studies.files import LABEL_FOLDERS, FileStudies, suffix_of, visible_files
from meaformer.server.studies.folder import FolderArchive
from meaformer.server.studies.images import ImageInfo, Marks, Studies
from meaformer.server.studies.remote import RemoteArchive
from meaformer.server.studies.uploads import Uploads

MAX_PREFETCHES = 4


class Library:
    def __init__(self, settings: Settings, workspace: Path, store: Store) -> None:
        self._store = store
        self.archive = _archive(settings, workspace)
        self._studies: Studies = (
            DicomStudies(self.archive, store)
            if self.archive
            else FileStudies(Path(settings.studies).resolve(), workspace)
        )
        self.uploads = Uploads(workspace, store)
        self._cache = VolumeCache(settings.cache_mb * 2**20)
        self._wanted: queue.Queue[str] = queue.Queue(MAX_PREFETCHES)
        threading.Thread(target=self._fetch_ahead, daemon=True).start()

    def images(self) -> dict[str, ImageInfo]:
        return self._studies.images() | self.uploads.images()

    def image(self, image: str) -> ImageInfo:
        """A plain file names no patient or date, so those come from its info, if given there."""
        info = self.uploads.image(image) or self._studies.image(image)
        if not info.file:
            return info
        note = self._store.note(f"image:{image}")
        date = date_readings(str(note.get("StudyDate", ""))).get("any")
        return dataclasses.replace(info, patient=str(note.get("PatientID") or ""), date=date)

    def volume(self, image: str) -> Volume:
        info = self.image(image)
        load = (lambda: read_image(info.file)) if info.file else lambda: self._studies.load(info)  # type: ignore[arg-type]
        return self._cache.get((info.id, info.stamp), load)

    def prefetch(self, image: str) -> None:
        """Start reading an image that a viewer has opened, unless too many wait already."""
        with suppress(queue.Full):
            self._wanted.put_nowait(image)

    def marked(self, calipers: bool = False) -> set[str]:
        """The images with outlines, or also with `calipers` an SR, from outside this workspace."""
        return self._studies.marked(calipers)

    def marks(self, image: str) -> Marks:
        if self.uploads.image(image):
            return Marks()
        return self._studies.marks(self.image(image), self.volume(image))

    def _fetch_ahead(self) -> None:
        while True:
            # Whoever then asks for the image gets the error.
            with suppress(Exception):
                self.volume(self._wanted.get())


def _archive(settings: Settings, workspace: Path) -> Archive | None:
    """None for a folder of plain image files. One CT slice makes a folder a DICOM folder."""
    if settings.is_remote:
        return RemoteArchive(settings)
    folder = Path(settings.studies).resolve()
    if folder == workspace:
        raise InputError("The studies and the workspace are one folder. Give --workspace its own.")
    has_plain_files = False
    for file in visible_files(folder, (workspace, *(folder / name for name in LABEL_FOLDERS))):
        with suppress(InputError, OSError):
            if suffix_of(file.name):
                has_plain_files = True
            elif file.is_file() and (found := read_instance(file)) and is_ct_slice(found):
                return FolderArchive(folder, workspace)
    return None if has_plain_files else FolderArchive(folder, workspace)
