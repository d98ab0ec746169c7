"""What is held in memory so that only the first request waits for it: scans, and long lists."""

import threading
import time
from collections.abc import Callable, Hashable, Sized
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

from cachetools import LRUCache

from meaformer.lib.core.volume import Volume

# A scan takes twice its size while it is read.
MAX_LOADS_AT_ONCE = 3
LONG_LIST = 500
RENEWING_SHARE = 0.05
"""Of the time, at most."""

Found = TypeVar("Found", bound=Sized)


class Listing(Generic[Found]):
    """A short list is made afresh each time. A long one is renewed while the last is handed out."""

    def __init__(self, make: Callable[[], Found]) -> None:
        self._make, self._making = make, threading.Lock()
        self._long: Found | None = None
        self._renew_at = 0.0

    def __call__(self) -> Found:
        if (found := self._long) is None:
            with self._making:
                return self._renewed() if self._long is None else self._long
        if time.monotonic() > self._renew_at and self._making.acquire(blocking=False):
            threading.Thread(target=self._renew_behind, daemon=True).start()
        return found

    def forget(self) -> None:
        self._long = None

    def _renewed(self) -> Found:
        start = time.monotonic()
        found = self._make()
        self._renew_at = start + (time.monotonic() - start) / RENEWING_SHARE
        self._long = found if len(found) >= LONG_LIST else None
        return found

    def _renew_behind(self) -> None:
        try:
            self._renewed()
        except Exception:  # The next caller tries again, and gets the error.
            self.forget()
        finally:
            self._making.release()


class VolumeCache:
    """Keeps whole scans only, up to `size_bytes`, and drops the least recently used."""

    def __init__(self, size_bytes: int) -> None:
        # A scan larger than the whole cache is held alone, or each click would read it again.
        self._held: LRUCache[Hashable, Volume] = LRUCache(
            size_bytes, lambda volume: min(volume.hu.nbytes, size_bytes)
        )
        self._loading: dict[Hashable, Future[Volume]] = {}
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(MAX_LOADS_AT_ONCE)

    def get(self, key: Hashable, load: Callable[[], Volume]) -> Volume:
        """Callers who want the same scan share one load, and its failure."""
        with self._lock:
            with suppress(KeyError):
                return self._held[key]
            mine: Future[Volume] = Future()
            loading = self._loading.setdefault(key, mine)
        if loading is not mine:
            return loading.result()
        try:
            with self._turns:
                volume = load()
            with self._lock:
                self._held[key] = volume
            mine.set_result(volume)
            return volume
        except Exception as error:
            mine.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._loading[key]
