"""Getting a whole series from an archive, whether it is near and fast or far and slow."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from pydicom import Dataset

HEAD_START_S = 1.5
FETCHES_AT_ONCE = 8


def fetch_series(
    stream: Iterable[Dataset],
    stated_count: int,
    list_uids: Callable[[], list[str]],
    fetch: Callable[[str], Dataset],
) -> list[Dataset]:
    """Every instance, or an error: never a part of the series.

    One stream costs a third of the work of a request for each instance, so it goes first. If it
    is slow, breaks off or cannot be counted, parallel requests fill in from the other end.
    """
    held: dict[str, Dataset] = {}
    enough = threading.Event()

    def follow_stream() -> None:
        for dataset in stream:
            held[dataset.SOPInstanceUID] = dataset
            if enough.is_set():
                return

    def fill(uid: str) -> Dataset:
        return held[uid] if uid in held else fetch(uid)

    pool = ThreadPoolExecutor(1 + FETCHES_AT_ONCE)
    try:
        streaming = pool.submit(follow_stream)
        wait([streaming], HEAD_START_S)
        if streaming.done() and not streaming.exception() and 0 < stated_count <= len(held):
            return list(held.values())
        uids = dict.fromkeys([*reversed(list_uids()), *held.copy()])
        return list(pool.map(fill, uids))
    finally:
        enough.set()
        pool.shutdown(wait=False, cancel_futures=True)
