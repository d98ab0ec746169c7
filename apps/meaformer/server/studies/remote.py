"""A DICOMweb archive."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import pydicom
from pydicom import Dataset

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.limits import MAX_SIDE
from meaformer.server.errors import UpstreamRefusalError
from meaformer.server.settings import Settings
from meaformer.server.studies.archive import (
    DICOM_JSON,
    Attributes,
    Reply,
    join_parts,
    json_key,
    split_parts,
    text,
    values,
)
from meaformer.server.studies.connection import Connection
from meaformer.server.studies.fetching import fetch_series

PAGE_SIZE = 1000
SMALL_PAGE_SIZE = 200
"""Azure's archive refuses a larger limit."""
# Failure reasons for an instance that is there already: DIMSE's, and Azure's.
ALREADY_STORED = (0x0111, 45070)
QUICK_TIMEOUT_S = 1.5
AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_SERIES_FIELDS = (
    "StudyInstanceUID",
    "PatientID",
    "StudyDate",
    "StudyTime",
    "SeriesDescription",
    "NumberOfSeriesRelatedInstances",
)


class RemoteArchive:
    def __init__(self, settings: Settings) -> None:
        self._http = Connection(settings)
        self._page_size = PAGE_SIZE

    def series(self, filters: Mapping[str, str], quick: bool = False) -> list[Attributes]:
        query = [*filters.items(), *(("includefield", json_key(x)) for x in _SERIES_FIELDS)]
        if "SeriesInstanceUID" in filters:
            options = {"retries": False, "timeout": QUICK_TIMEOUT_S} if quick else {}
            found, _ = self._search("series", query, **options)
            return [
                x for x in found if text(x, "SeriesInstanceUID") == filters["SeriesInstanceUID"]
            ]
        return self._pages("series", query, ("StudyInstanceUID", "SeriesInstanceUID"))

    def count(self, study: str, series: str) -> int:
        return len(self._instances_listed(study, series))

    def volume(self, study: str, image: str) -> Volume:
        return volume_from_datasets(self.datasets(study, image.partition(":")[0]), image)

    def datasets(self, study: str, series: str) -> list[Dataset]:
        found = self.series({"StudyInstanceUID": study, "SeriesInstanceUID": series})
        stated = int(text(found[0], "NumberOfSeriesRelatedInstances") or 0) if found else 0
        path = f"studies/{study}/series/{series}"
        _check_count(stated)

        def list_uids() -> list[str]:
            # A search may be cut short without a word. Metadata is slower, but has no pages.
            listed = []
            with suppress(UpstreamRefusalError):
                listed = self._instances_listed(study, series) if stated else []
            if len(listed) < max(stated, 1):
                listed = self.metadata(study, series)
            if len(listed) < max(stated, 1):
                raise self._http.failure(f"lists {len(listed)} of the series' {stated} images")
            _check_count(len(listed))
            return [text(instance, "SOPInstanceUID") for instance in listed]

        def fetch(uid: str) -> Dataset:
            sent = list(self._instances(f"{path}/instances/{quote(uid, safe='')}"))
            if [dataset.get("SOPInstanceUID") for dataset in sent] != [uid]:
                raise self._http.failure("did not send an image that it lists")
            return sent[0]

        return fetch_series(self._instances(path), stated, list_uids, fetch)

    def metadata(self, study: str, series: str) -> list[Attributes]:
        with self._http.naming_failures():
            return _datasets(
                self._http.retrieved(f"studies/{study}/series/{series}/metadata", DICOM_JSON)
            )

    def store(self, files: list[bytes]) -> None:
        """A save is sent again if its acknowledgement was lost, which some archives refuse."""
        message = join_parts(files, "application/dicom")
        headers = {"Content-Type": message.content_type, "Accept": DICOM_JSON}
        with self._http.naming_failures():
            reply = self._http.request("POST", "studies", headers, body=b"".join(message.body))
            if reply.status >= 300 and reply.status != 409:
                raise self._http.refusal(reply.status)
            is_json = reply.data and "json" in reply.headers.get("Content-Type", "")
            receipt = json.loads(reply.data) if is_json else {}
            failed = values(receipt, "FailedSOPSequence")
            held = [x for x in failed if set(values(x, "FailureReason")) & set(ALREADY_STORED)]
            stored = len(values(receipt, "ReferencedSOPSequence")) + len(held)
            if stored < len(files) and (failed or reply.status in (202, 409)):
                words = f"stored {stored} of {len(files)} objects (HTTP {reply.status})"
                raise self._http.failure(words, UpstreamRefusalError)

    def get(self, path: str, query: str, accept: str, own_url: str) -> Reply:
        return self._relay("GET", f"{path}?{query}".rstrip("?"), {"Accept": accept}, own_url)

    def post(self, path: str, content_type: str, body: bytes, own_url: str) -> Reply:
        headers = {"Content-Type": content_type, "Accept": DICOM_JSON}
        return self._relay("POST", path, headers, own_url, body=body)

    def _relay(
        self, method: str, path: str, headers: dict[str, str], own_url: str, **options: Any
    ) -> Reply:
        with self._http.naming_failures():
            reply = self._http.request(method, path, headers, preload_content=False, **options)
            if reply.status in (401, 403) or reply.status // 100 not in (2, 4):
                reply.drain_conn()
                raise self._http.refusal(reply.status)
            content_type = reply.headers.get("Content-Type", "application/octet-stream")
            outcome = reply.status, reply.headers.get("Warning", "")
            if "json" not in content_type and reply.status != 204:
                return Reply(content_type, reply.stream(2**20), *outcome)
            # The browser has no way to the archive but through this server.
            body = reply.data.replace(self._http.url.encode(), own_url.encode())
            return Reply(content_type, [body], *outcome)

    def _instances_listed(self, study: str, series: str) -> list[Attributes]:
        return self._pages(f"studies/{study}/series/{series}/instances", [], ("SOPInstanceUID",))

    def _pages(self, path: str, query: list[Any], key: tuple[str, ...]) -> list[Attributes]:
        """Archives cut pages short at a size of their own, so a short page is not the end."""
        found: dict[tuple[str, ...], Attributes] = {}

        def adds(page: list[Attributes]) -> bool:
            before = len(found)
            found.update({tuple(text(item, keyword) for keyword in key): item for item in page})
            return len(found) > before

        page = first = self._page(path, query, 0)
        offset = 0
        while adds(page):
            offset += len(page)
            page = self._page(path, query, offset)
        if page and len(page) >= len(first):  # It ignores the offset, so ask for all at once.
            page, has_more = self._search(path, query)
            if has_more:
                raise self._http.failure(
                    "cuts searches short and ignores offset", UpstreamRefusalError
                )
            adds(page)
        return list(found.values())

    def _page(self, path: str, query: list[Any], offset: int) -> list[Attributes]:
        size = self._page_size
        try:
            return self._search(path, [*query, ("limit", size), ("offset", offset)])[0]
        except UpstreamRefusalError:
            if size == SMALL_PAGE_SIZE:
                raise
        self._page_size = SMALL_PAGE_SIZE
        return self._page(path, query, offset)

    def _search(self, path: str, query: list[Any], **options: Any) -> tuple[list[Attributes], bool]:
        """The results, and whether the archive says that there are more (PS3.18, 8.3.4.4)."""
        with self._http.naming_failures():
            reply = self._http.get(f"{path}?{urlencode(query)}", DICOM_JSON, **options)
            return _datasets(reply), "additional results" in reply.headers.get(
                "Warning", ""
            ).lower()

    def _instances(self, path: str) -> Iterator[Dataset]:
        with self._http.naming_failures():
            reply = self._http.retrieved(path, AS_STORED, preload_content=False)
            try:
                for file in split_parts(reply.headers["Content-Type"], reply.stream(2**20)):
                    dataset = pydicom.dcmread(io.BytesIO(file), force=True)
                    dataset.buffer = None  # It would keep the pixels in memory twice.
                    yield dataset
            finally:
                reply.close()


def _datasets(reply: Any) -> list[Attributes]:
    """A search that finds nothing may answer 204, with no body."""
    return [dict(item) for item in json.loads(reply.data or "[]")]


def _check_count(images: int) -> None:
    if images > MAX_SIDE:
        raise InputError(f"The series has {images:,} images, over the limit of {MAX_SIDE:,}.")
