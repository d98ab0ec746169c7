"""Scans held in memory, so that only a series' first click waits for it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress

from cachetools import LRUCache

from meaformer.lib.core.volume import Volume

# A scan takes twice its size while it is read.
MAX_LOADS_AT_ONCE = 3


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
