"""Long work as a stream of JSON lines: its progress, then its result or why it failed."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse

from meaformer.server.errors import explain

Progress = Callable[[str, float], None]


def with_progress(work: Callable[[Progress], Any]) -> StreamingResponse:
    async def lines() -> AsyncIterator[str]:
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[dict[str, Any] | None]()

        def report(words: str, fraction: float) -> None:
            step = {"progress": {"words": words, "fraction": float(fraction)}}
            loop.call_soon_threadsafe(queue.put_nowait, step)

        job = asyncio.ensure_future(run_in_threadpool(work, report))
        job.add_done_callback(lambda _: queue.put_nowait(None))
        while step := await queue.get():
            yield json.dumps(step) + "\n"
        try:
            yield json.dumps({"result": job.result()}) + "\n"
        except Exception as error:
            yield json.dumps({"error": explain(error)}) + "\n"

    # The header tells a reverse proxy not to hold the lines back.
    headers = {"X-Accel-Buffering": "no", "Cache-Control": "no-store"}
    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=headers)
