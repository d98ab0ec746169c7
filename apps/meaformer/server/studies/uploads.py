"""Images that a client brings: kept in the workspace, or held in memory for a session."""

import hashlib
import secrets
import threading
from pathlib import Path

import numpy as np
from cachetools import TTLCache

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import read_image, write_image
from meaformer.lib.store.reads import ConflictError
from meaformer.lib.store.store import Store
from meaformer.server.errors import NotFoundError
from meaformer.server.studies.files import file_info
from meaformer.server.studies.images import ImageInfo

MAX_ID_LENGTH = 200
SESSION_S = 3600
_read_turns = threading.Semaphore(2)


def read_upload(path: Path) -> Volume:
    """A small file can unpack to gigabytes, so few are read at once."""
    with _read_turns:
        return read_image(path)


class Uploads:
    def __init__(self, workspace: Path, store: Store) -> None:
        self._folder, self._store = workspace / "images", store
        self._lock = threading.Lock()

    def images(self) -> dict[str, ImageInfo]:
        found = map(self.image, self._store.notes("upload:"))
        return {info.id: info for info in found if info}

    def image(self, image: str) -> ImageInfo | None:
        file = self._file(image)
        return file_info(image, file) if file.exists() else None

    def add(self, image: str, volume: Volume) -> None:
        """Sending the same scan again changes nothing, and another scan never replaces it."""
        usable = 0 < len(image) <= MAX_ID_LENGTH and image.isprintable()
        if not usable or {"", ".", ".."} & set(image.replace("\\", "/").split("/")):
            raise InputError(f"Give the image a plain name of up to {MAX_ID_LENGTH} characters.")
        with self._lock:
            if not (file := self._file(image)).exists():
                self._store.update_note(f"upload:{image}", {})
                write_image(volume, file)
            else:
                check_same(image, read_image(file), volume)

    def remove(self, image: str) -> None:
        self._file(image).unlink(missing_ok=True)

    def _file(self, image: str) -> Path:
        return self._folder / f"{hashlib.sha256(image.encode(errors='replace')).hexdigest()}.nrrd"


def check_same(image: str, held: Volume, sent: Volume) -> None:
    if not (held.geometry.same_grid(sent.geometry) and np.array_equal(held.hu, sent.hu)):
        raise ConflictError(f"Another scan already has the id {image!r}. Give this one its own.")


class Sessions:
    """Scans that never reach the disk. Each goes an hour after its last use, or to make room."""

    def __init__(self, size_bytes: int) -> None:
        self._held: TTLCache[str, Volume] = TTLCache(
            size_bytes, SESSION_S, getsizeof=lambda volume: min(volume.hu.nbytes, size_bytes)
        )
        self._lock = threading.Lock()

    def open(self, volume: Volume) -> str:
        session = secrets.token_hex(16)
        with self._lock:
            self._held[session] = volume
        return session

    def volume(self, session: str, close: bool = False) -> Volume:
        with self._lock:
            if (volume := self._held.pop(session, None)) is None:
                raise NotFoundError("The session has ended. Send the image again.")
            if not close:
                self._held[session] = volume
        return volume
