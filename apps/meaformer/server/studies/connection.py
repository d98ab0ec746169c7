"""Requests to a DICOMweb archive, with failures in words that quote nothing of a patient."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import urllib3

from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.server.errors import UpstreamError, UpstreamRefusalError
from meaformer.server.settings import Settings

TIMEOUT = urllib3.Timeout(connect=5, read=60)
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


class Connection:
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

    def retrieved(self, path: str, accept: str, **options: Any) -> Any:
        reply = self.get(path, accept, **options)
        if reply.status == 206:
            reply.close()
            raise self.failure("sent only a part of what was asked for (HTTP 206)")
        return reply

    def get(self, path: str, accept: str, **options: Any) -> Any:
        reply = self.request("GET", path, {"Accept": accept}, **options)
        if reply.status >= 300:
            reply.close()
            raise self.refusal(reply.status)
        return reply

    def request(self, method: str, path: str, headers: dict[str, str], **options: Any) -> Any:
        url, headers = f"{self.url}/{path}", headers | self._login
        return self._pool.urlopen(method, url, headers=headers, redirect=False, **options)

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        """The libraries' own messages quote URLs and replies, and so patients."""
        try:
            yield
        except MeaFormerError:
            raise
        except urllib3.exceptions.HTTPError as error:
            kind = type(getattr(error, "reason", None) or error).__name__
            raise self.failure(f"cannot be reached ({kind})") from None
        except Exception as error:
            raise self.failure(f"sent what is not DICOMweb ({type(error).__name__})") from None

    def refusal(self, status: int) -> UpstreamError:
        if status in (401, 403):
            return self.failure(f"refuses this server's credentials (HTTP {status})")
        is_final = status in (400, 405, 409, 413, 415)
        return self.failure(
            f"answers HTTP {status}", UpstreamRefusalError if is_final else UpstreamError
        )

    def failure(self, what: str, kind: type[UpstreamError] = UpstreamError) -> UpstreamError:
        return kind(f"The archive at {self.url} {what}. Check it, then try again.")
