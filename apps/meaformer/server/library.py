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
from meaformer.server.errors import UpstreamError
from meaformer.server.settings import Settings
from meaformer.server.studies.archive import Archive, text
from meaformer.server.studies.dicom import DicomStudies
from meaformer.server.studies.files import LABEL_FOLDERS, FileStudies, suffix_of, visible_files
from meaformer.server.studies.folder import FolderArchive
from meaformer.server.studies.images import ImageInfo, Marks, Studies
from meaformer.server.studies.remote import RemoteArchive
from meaformer.server.studies.uploads import Uploads

MAX_PREFETCHES = 4
FEWEST_SLICES = 3
AXIAL_COSINE = 0.7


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
        self._passed_over: dict[str, str] = {}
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

    def is_worth_reading(self, image: str) -> bool:
        """Only reading it tells a volume from a scout, and its voxels are wanted next anyway."""
        with suppress(InputError):
            try:
                if self._is_volume(image):
                    return True
            except UpstreamError:  # That is no fault of this image's.
                return True
        if info := self.images().get(image):
            self._passed_over[image] = info.stamp
        return False

    def may_do(self, info: ImageInfo) -> bool:
        """False once the image, as it is now, has proved not to be worth reading."""
        return self._passed_over.get(info.id) != info.stamp

    def marked(self, calipers: bool = False) -> set[str]:
        """The images with outlines, or also with `calipers` an SR, from outside this workspace."""
        return self._studies.marked(calipers)

    def marks(self, image: str) -> Marks:
        if self.uploads.image(image):
            return Marks()
        return self._studies.marks(self.image(image), self.volume(image))

    def _is_volume(self, image: str) -> bool:
        """A key slice will do where it is all that there is. Beside a scan, it is its locator."""
        volume, study = self.volume(image), self.image(image).study_uid
        if len(volume.hu) >= FEWEST_SLICES:
            return True
        beside = self.archive.series({"StudyInstanceUID": study}) if self.archive and study else []
        is_alone = sum(text(series, "Modality") == "CT" for series in beside) <= 1
        return is_alone and abs(volume.geometry.normal[2]) > AXIAL_COSINE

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
