"""A DICOMweb archive."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote, urlencode

import pydicom
import urllib3
from pydicom import Dataset

from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.limits import MAX_SIDE
from meaformer.server.errors import UpstreamError, UpstreamRefusalError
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
from meaformer.server.studies.fetching import fetch_series

PAGE_SIZE = 1000
TIMEOUT = urllib3.Timeout(connect=5, read=60)
QUICK_TIMEOUT_S = 1.5
# Storing an instance twice stores it once, so every method may be repeated.
RETRIES = urllib3.Retry(
    total=3,
    read=1,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.1,
    raise_on_status=False,
    respect_retry_after_header=False,
)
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
    """Redirects are not followed: patient data and credentials go to the named address alone."""

    def __init__(self, settings: Settings) -> None:
        try:
            url = urllib3.util.parse_url(settings.studies)
        except ValueError:
            url = urllib3.util.Url()
        if not url.host:
            raise InputError("--studies is not a usable URL. Give one like http://host/dicom-web.")
        self.url = url._replace(auth=None).url.rstrip("/")
        login = unquote(url.auth or "")
        if settings.archive_user:
            login = f"{settings.archive_user}:{settings.archive_password}"
        self._login = urllib3.make_headers(basic_auth=login or None, basic_auth_encoding="utf-8")
        if settings.archive_token:
            self._login = {"authorization": f"Bearer {settings.archive_token}"}
        self._pool = urllib3.PoolManager(maxsize=32, timeout=TIMEOUT, retries=RETRIES)

    def series(self, filters: Mapping[str, str], quick: bool = False) -> list[Attributes]:
        query = [*filters.items(), *(("includefield", json_key(x)) for x in _SERIES_FIELDS)]
        if "SeriesInstanceUID" in filters:
            options = {"retries": False, "timeout": QUICK_TIMEOUT_S} if quick else {}
            return self._json(f"series?{urlencode(query)}", **options)
        return self._pages("series", query, ("StudyInstanceUID", "SeriesInstanceUID"))

    def volume(self, study: str, series: str) -> Volume:
        return volume_from_datasets(self.datasets(study, series))

    def datasets(self, study: str, series: str) -> list[Dataset]:
        found = self.series({"StudyInstanceUID": study, "SeriesInstanceUID": series})
        stated = int(text(found[0], "NumberOfSeriesRelatedInstances") or 0) if found else 0
        path = f"studies/{study}/series/{series}"
        _check_count(stated)

        def list_uids() -> list[str]:
            listed = self._pages(f"{path}/instances", [], ("SOPInstanceUID",))
            if len(listed) < max(stated, 1):
                raise self._failure(f"lists {len(listed)} of the series' {stated} images")
            _check_count(len(listed))
            return [text(instance, "SOPInstanceUID") for instance in listed]

        def fetch(uid: str) -> Dataset:
            sent = list(self._instances(f"{path}/instances/{quote(uid, safe='')}"))
            if [dataset.get("SOPInstanceUID") for dataset in sent] != [uid]:
                raise self._failure("did not send an image that it lists")
            return sent[0]

        return fetch_series(self._instances(path), stated, list_uids, fetch)

    def metadata(self, study: str, series: str) -> list[Attributes]:
        return self._json(f"studies/{study}/series/{series}/metadata")

    def store(self, files: list[bytes]) -> None:
        message = join_parts(files, "application/dicom")
        headers = {"Content-Type": message.content_type, "Accept": DICOM_JSON}
        with self._naming_failures():
            reply = self._checked("POST", "studies", headers, body=b"".join(message.body))
            if reply.data and values(json.loads(reply.data), "FailedSOPSequence"):
                raise self._failure("did not store all that it was sent", UpstreamRefusalError)

    def get(self, path: str, query: str, accept: str, own_url: str) -> Reply:
        return self._relay("GET", f"{path}?{query}".rstrip("?"), {"Accept": accept}, own_url)

    def post(self, path: str, content_type: str, body: bytes, own_url: str) -> Reply:
        headers = {"Content-Type": content_type, "Accept": DICOM_JSON}
        return self._relay("POST", path, headers, own_url, body=body)

    def _relay(
        self, method: str, path: str, headers: dict[str, str], own_url: str, **options: Any
    ) -> Reply:
        with self._naming_failures():
            reply = self._request(method, path, headers, preload_content=False, **options)
            if reply.status in (401, 403) or reply.status // 100 not in (2, 4):
                reply.drain_conn()
                raise self._refusal(reply.status)
            content_type = reply.headers.get("Content-Type", "application/octet-stream")
            if "json" not in content_type:
                return Reply(content_type, reply.stream(2**20), reply.status)
            # The browser has no way to the archive but through this server.
            body = reply.data.replace(self.url.encode(), own_url.encode())
            return Reply(content_type, [body], reply.status)

    def _pages(self, path: str, query: list[Any], key: tuple[str, ...]) -> list[Attributes]:
        """Archives cut pages short at a size of their own, so only an empty page is the end."""
        found: dict[tuple[str, ...], Attributes] = {}
        offset = 0
        while True:
            paging = [("limit", PAGE_SIZE), ("offset", offset)]
            page = self._json(f"{path}?{urlencode(query + paging)}")
            before, offset = len(found), offset + len(page)
            found |= {tuple(text(item, keyword) for keyword in key): item for item in page}
            if len(found) == before:
                return list(found.values())

    def _json(self, path: str, **options: Any) -> list[Attributes]:
        with self._naming_failures():
            reply = self._checked("GET", path, {"Accept": DICOM_JSON}, **options)
            return [dict(item) for item in json.loads(reply.data or "[]")]

    def _instances(self, path: str) -> Iterator[Dataset]:
        with self._naming_failures():
            reply = self._checked("GET", path, {"Accept": AS_STORED}, preload_content=False)
            try:
                for file in split_parts(reply.headers["Content-Type"], reply.stream(2**20)):
                    dataset = pydicom.dcmread(io.BytesIO(file), force=True)
                    dataset.buffer = None  # It would keep the pixels in memory twice.
                    yield dataset
            finally:
                reply.close()

    def _checked(self, method: str, path: str, headers: dict[str, str], **options: Any) -> Any:
        reply = self._request(method, path, headers, **options)
        if reply.status >= 300:
            raise self._refusal(reply.status)
        return reply

    def _request(self, method: str, path: str, headers: dict[str, str], **options: Any) -> Any:
        url, headers = f"{self.url}/{path}", headers | self._login
        return self._pool.urlopen(method, url, headers=headers, redirect=False, **options)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        """The libraries' own messages quote URLs and replies, and so patients."""
        try:
            yield
        except MeaFormerError:
            raise
        except urllib3.exceptions.HTTPError as error:
            kind = type(getattr(error, "reason", None) or error).__name__
            raise self._failure(f"cannot be reached ({kind})") from None
        except Exception as error:
            raise self._failure(f"sent what is not DICOMweb ({type(error).__name__})") from None

    def _refusal(self, status: int) -> UpstreamError:
        if status in (401, 403):
            return self._failure(f"refuses this server's credentials (HTTP {status})")
        is_final = status in (400, 405, 409, 413, 415)
        return self._failure(
            f"answers HTTP {status}", UpstreamRefusalError if is_final else UpstreamError
        )

    def _failure(self, what: str, kind: type[UpstreamError] = UpstreamError) -> UpstreamError:
        return kind(f"The archive at {self.url} {what}. Check it, then try again.")


def _check_count(images: int) -> None:
    if images > MAX_SIDE:
        raise InputError(f"The series has {images:,} images, over the limit of {MAX_SIDE:,}.")
