"""Samples past the memory allowed, kept on disk and read as they are needed."""

import mmap
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.training.samples import Sample

FILE_BYTES = 2**30
_PICTURES = ("hu", "label", "trust")


class Shelf:
    """Its files have no name, so they go with the process however that ends."""

    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self._folder, self.memory_bytes = folder, memory_bytes
        self._memory_left, self._room = memory_bytes, 0

    def keep(self, sample: Sample, pictures: tuple[str, ...] = _PICTURES) -> Sample:
        """The sample itself while memory lasts, and then one whose `pictures` lie on disk."""
        self._memory_left -= sum(getattr(sample, name).nbytes for name in pictures)
        if self._memory_left >= 0:
            return sample
        return replace(sample, **{name: self._mapped(getattr(sample, name)) for name in pictures})  # type: ignore[arg-type]

    def relabelled(self, old: Sample, new: Sample) -> Sample:
        if new is old or not isinstance(old.hu.base, mmap.mmap):
            return new
        return self.keep(new, ("label", "trust"))

    def _mapped(self, array: NDArray) -> NDArray:
        size = -(-array.nbytes // 8) * 8
        if size > self._room:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._room = max(FILE_BYTES, size)
            self._file = TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.truncate(self._room)
            self._map = mmap.mmap(self._file.fileno(), self._room, access=mmap.ACCESS_READ)
        # Written through the file, a full disk is an error. Through the map it would be a crash.
        offset = self._file.seek(len(self._map) - self._room)
        self._file.write(array.tobytes())
        self._file.flush()
        self._room -= size
        return np.ndarray(array.shape, array.dtype, self._map, offset)
