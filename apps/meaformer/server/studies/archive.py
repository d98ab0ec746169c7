"""What a DICOMweb archive and a folder of DICOM files have in common."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from python_multipart.multipart import MultipartParser, parse_options_header

from meaformer.lib.core.volume import Volume

Attributes = dict[str, Any]
"""A dataset in DICOM's JSON form."""

# Real archives hold UIDs with letters, which DICOM forbids. None of these can leave a URL's path.
UID = r"[0-9A-Za-z][0-9A-Za-z._\-]{0,127}"
DICOM_JSON = "application/dicom+json"


@dataclass(frozen=True)
class Reply:
    content_type: str
    body: Iterable[bytes]
    status: int = 200
    warning: str = ""
    """Such as that a search has more results."""


class Archive(Protocol):
    def series(self, filters: Mapping[str, str], quick: bool = False) -> list[Attributes]:
        """All matching series, with their study's attributes. `quick` gives up at once."""

    def count(self, study: str, series: str) -> int:
        """The series' instances, for an archive that does not state their number."""

    def volume(self, study: str, image: str) -> Volume:
        """`image` is a series' UID, or `UID:N` for one of its acquisitions."""

    def datasets(self, study: str, series: str) -> list[Dataset]: ...

    def metadata(self, study: str, series: str) -> list[Attributes]: ...

    def store(self, files: list[bytes]) -> None: ...

    def get(self, path: str, query: str, accept: str, own_url: str) -> Reply:
        """Answer a viewer's QIDO-RS or WADO-RS request."""

    def post(self, path: str, content_type: str, body: bytes, own_url: str) -> Reply:
        """Answer a viewer's STOW-RS request."""


@cache
def json_key(keyword: str) -> str:
    return f"{tag_for_keyword(keyword):08X}"


def values(attributes: Attributes, keyword: str) -> list[Any]:
    return attributes.get(json_key(keyword), {}).get("Value") or []


def text(attributes: Attributes, keyword: str) -> str:
    first = next(iter(values(attributes, keyword)), None)
    return str((first.get("Alphabetic") if isinstance(first, dict) else first) or "").strip()


def join_parts(parts: Iterable[bytes], part_type: str) -> Reply:
    """A multipart/related message that holds one part in memory at a time."""
    boundary = secrets.token_hex(16)

    def body() -> Iterator[bytes]:
        for part in parts:
            yield b"".join(
                [f"--{boundary}\r\nContent-Type: {part_type}\r\n\r\n".encode(), part, b"\r\n"]
            )
        yield f"--{boundary}--\r\n".encode()

    media_type = part_type.partition(";")[0]
    return Reply(f'multipart/related; type="{media_type}"; boundary={boundary}', body())


def split_parts(content_type: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each part of a multipart message as soon as it is whole."""
    media_type, options = parse_options_header(content_type)
    # Some archives send a lone instance as it is.
    if media_type == b"application/dicom":
        yield b"".join(chunks)
        return
    pieces: list[memoryview] = []
    whole: list[bytes] = []

    def add(data: bytes, start: int, end: int) -> None:
        pieces.append(memoryview(data)[start:end])

    def finish() -> None:
        whole.append(b"".join(pieces))
        pieces.clear()

    parser = MultipartParser(options[b"boundary"], {"on_part_data": add, "on_part_end": finish})
    for chunk in chunks:
        parser.write(chunk)
        yield from whole
        whole.clear()
    if pieces:
        raise EOFError
