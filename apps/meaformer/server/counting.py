"""How many images there are, for `/info`, which clients ask before and after everything."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from meaformer.server.errors import explain

WAIT_S = 0.02
OUTDATED_WAIT_S = 1


class Status:
    """Gives the last count at once, however slow the archive, unless a save has outdated it."""

    def __init__(self, count: Callable[[], dict[str, Any]], revision: Callable[[], int]) -> None:
        self._count, self._revision = count, revision
        self._counter = ThreadPoolExecutor(1)
        self._counting: Future[None] | None = None
        self._counted_revision = -1
        self._status: dict[str, Any] = {"total": 0, "completed": 0, "label_tags": {}}

    def __call__(self) -> dict[str, Any]:
        revision, counted = self._revision(), self._counted_revision
        if revision != counted or not self._counting or self._counting.done():
            self._counted_revision = revision
            self._counting = self._counter.submit(self._recount)
        wait([self._counting], WAIT_S if revision == counted else OUTDATED_WAIT_S)
        return self._status

    def _recount(self) -> None:
        try:
            self._status = self._count()
        except Exception as error:
            self._status = self._status | {"error": explain(error)}
