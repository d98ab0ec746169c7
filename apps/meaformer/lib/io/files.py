"""Writing a file whole or not at all, and reading a compressed one in bounded memory."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from isal import isal_zlib

from meaformer.lib.core.errors import InputError


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a hidden path beside `path` to write to; it replaces `path` if the block succeeds.

    The draft ends as `path` does, for writers that choose their format by the file's name.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}-{path.name[-50:]}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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


@contextmanager
def draft_folder(out: Path, index_name: str) -> Iterator[Path]:
    """Yield a hidden folder in `out` whose files move into `out` if the block succeeds.

    The file `index_name` lists the others, so it goes first and comes last.
    """
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file. Name a folder for the results.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".draft-", dir=out) as draft:
            yield Path(draft)
            (out / index_name).unlink(missing_ok=True)
            for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == index_name):
                path.replace(out / path.name)
    finally:
        if existing != out:
            with suppress(OSError):
                out.rmdir()  # Succeeds only if nothing was written.
