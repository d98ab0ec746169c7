"""The parts of a request that several routes read."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastapi import Response, UploadFile
from pydantic_core import from_json

from meaformer.lib.core.errors import InputError
from meaformer.server.studies.files import suffix_of


def json_object(text: str) -> dict[str, Any]:
    try:
        value = from_json(text or "{}", allow_inf_nan=False)
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"params is not JSON: {error}.") from None
    if not isinstance(value, dict | None):
        raise InputError("params must be a JSON object, such as {}.")
    return value or {}


@contextmanager
def received(uploads: Sequence[UploadFile], scratch: Path) -> Iterator[Path]:
    """One upload as a file, or several as a folder, gone afterwards. Their names are not used."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for number, upload in enumerate(uploads):
            name = upload.filename or ""
            suffix = ".bin" if name.lower().endswith(".bin") else suffix_of(name)
            file = Path(folder, f"upload{number or ''}{suffix}")
            with file.open("wb") as copy:
                shutil.copyfileobj(upload.file, copy, 2**20)
        try:
            yield file if len(uploads) == 1 else Path(folder)
        except InputError as error:
            words = re.sub(rf"{re.escape(folder)}(.upload[\w.]*)?", "The upload", str(error))
            raise type(error)(words) from error


def download(name: str, content: bytes, media_type: str = "application/octet-stream") -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type=media_type, headers=headers)
