"""Deflated voxels: read in bounded memory, and written at a cost that skips empty slices."""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
# No deflated stream holds more bytes than this for each of its own.
_BEST_RATIO = 1032


class Inflated(io.RawIOBase):
    """The rest of `file`, a zlib stream, uncompressed as it is read."""

    def __init__(self, file: BinaryIO, window_bits: int = isal_zlib.MAX_WBITS | 32) -> None:
        self._file, self._inflater = file, isal_zlib.decompressobj(window_bits)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(2**16)
            data = self._inflater.decompress(packed, len(buffer))
            if not (packed or data or self._inflater.eof):
                raise EOFError
        buffer[: len(data)] = data
        return len(data)


class Gunzipped(igzip.IGzipFile):
    """The rest of `file`, which is gzipped."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._start = file, file.tell()
        super().__init__(fileobj=file, mode="rb")

    def rest_at_once(self, size: int) -> NDArray[np.uint8] | None:
        """All that is left, if the file is one gzip member that ends `size` bytes from here.

        libdeflate cannot stream, but is a third quicker and writes straight into the array.
        """
        from imagecodecs import gzip_decode

        skipped, resume_at = self.tell(), self._file.tell()
        packed_size = self._file.seek(-4, io.SEEK_END) + 4 - self._start
        stated = int.from_bytes(self._file.read(4), "little")
        if stated != skipped + size or stated > _BEST_RATIO * packed_size or skipped % 16:
            self._file.seek(resume_at)
            return None
        self._file.seek(self._start)
        packed: Any = np.fromfile(self._file, np.uint8)
        data = gzip_decode(packed, out=np.empty(stated, np.uint8).data)
        return np.frombuffer(data, np.uint8, size, skipped)


def gzipped(parts: Iterable[Any], blank: Any = None) -> Iterator[bytes]:
    """One gzip member. Parts are deflated apart, so `blank` is deflated once for all its uses."""
    packer = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS)

    def packed(part: Any) -> tuple[bytes, int, int]:
        data = packer.compress(part) + packer.flush(isal_zlib.Z_FULL_FLUSH)
        return data, isal_zlib.crc32(part), memoryview(part).nbytes

    packed_blank, checksum, size = packed(b"" if blank is None else blank), 0, 0
    yield _GZIP_HEADER
    for part in parts:
        data, own_checksum, own_size = packed_blank if part is blank else packed(part)
        checksum, size = isal_zlib.crc32_combine(checksum, own_checksum, own_size), size + own_size
        yield data
    yield packer.flush() + struct.pack("<II", checksum, size % 2**32)
