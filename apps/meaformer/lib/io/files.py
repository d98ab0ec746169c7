"""Writing a file or a folder of results whole or not at all, and reading JSON."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from meaformer.lib.core.errors import InputError

MAX_JSON_BYTES = 64 * 2**20


def read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_JSON_BYTES >> 20} MiB for JSON.")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Mend it or copy it again.") from None


def check_file_target(path: Path) -> None:
    """Refuse a path that a file cannot, or must not, be put at. Call it before long work."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise InputError(f"{path} is {kind}. Name a file to write.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "This file is read-only", str(path))
    check_folder_target(path.parent)


def check_folder_target(folder: Path) -> Path:
    """Refuse a folder that cannot take new files. Gives it, or the one it would be made in."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file. Name a folder for the results.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "This folder is read-only", str(existing))
    return existing


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a hidden path beside `path` to write to; it replaces `path` if the block succeeds.

    The draft ends as `path` does, for writers that choose their format by the file's name.
    """
    path = Path(path)
    check_file_target(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}-{path.name[-50:]}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    """A file that its owner had made private stays so, where the disk keeps permissions."""
    with suppress(OSError):
        shutil.copymode(path, draft)
    draft.replace(path)


@contextmanager
def draft_folder(out: Path, index_name: str) -> Iterator[Path]:
    """Yield a hidden folder in `out` whose files move into `out` if the block succeeds.

    The file `index_name` lists the others, so it goes first and comes last.
    """
    existing = check_folder_target(out)
    check_file_target(out / index_name)
    out.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".draft-", dir=out) as draft:
            yield Path(draft)
            paths = sorted(Path(draft).iterdir(), key=lambda path: path.name == index_name)
            for path in paths:
                check_file_target(out / path.name)
            with suppress(OSError):
                shutil.copymode(out / index_name, Path(draft, index_name))
            (out / index_name).unlink(missing_ok=True)
            for path in paths:
                _replace(path, out / path.name)
    finally:
        if existing != out:
            with suppress(OSError):
                out.rmdir()  # Succeeds only if nothing was written.
