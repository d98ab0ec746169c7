"""Work in a process of its own, which can be stopped at once and cannot harm the server."""

import json
import pickle
import secrets
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from meaformer.lib.core.errors import InputError
from meaformer.trainers.plans import now

RUNNING, DONE, ERROR, STOPPED = "RUNNING", "DONE", "ERROR", "STOPPED"
MOST_DETAILS = 200

Progress = Callable[[str, float | None], None]
"""Called with what is being done and the fraction done, or with a line for the log and None."""


class BusyError(InputError):
    """The job is running already."""


class Job:
    """One run at a time of `command`, with its state in the form that MONAI Label clients expect.

    The process is sent its orders on standard input, and ends if that closes. It answers with a
    JSON object on each line, which updates the state; one with a `log` adds to the details.
    """

    def __init__(
        self,
        command: Sequence[str],
        orders: Mapping[str, Any],
        state: Mapping[str, Any] | None = None,
        on_end: Callable[[dict[str, Any]], None] = lambda state: None,
    ) -> None:
        self._command, self._orders, self._on_end = command, orders, on_end
        self.state = dict(state or {})
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._ended.set()

    @property
    def is_running(self) -> bool:
        return self.state.get("status") == RUNNING

    def start(self, request: Mapping[str, Any]) -> dict[str, Any]:
        with self._lock:
            if self.is_running:
                raise BusyError("It is running already. Wait for it to end, or stop it.")
            self._ended.wait()
            pipe = subprocess.PIPE
            self._process = process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe)
            self._stopping = False
            self._ended.clear()
            self.state = state = {
                "id": secrets.token_hex(8),
                "status": RUNNING,
                "request": dict(request),
                "start_ts": now(),
                "doing": "Starting",
                "done": 0,
                "details": [],
            }
            threading.Thread(target=self._follow, args=(process, request), daemon=True).start()
            return state

    def stop(self) -> dict[str, Any]:
        with self._lock:
            if self.is_running:
                self._stopping = True
                self._process.kill()
            return self.wait()

    def wait(self) -> dict[str, Any]:
        self._ended.wait()
        return self.state

    def _follow(self, process: "subprocess.Popen[bytes]", request: Mapping[str, Any]) -> None:
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError), process:
            process.stdin.write(pickle.dumps({**self._orders, "request": request}))
            process.stdin.flush()
            for news in map(json.loads, process.stdout):
                if "log" in news:
                    news = {"details": [*self.state["details"], news["log"]][-MOST_DETAILS:]}
                self.state = self.state | news
        state: dict[str, Any] = self.state | {"end_ts": now()}
        if "result" in state:
            state |= {"status": DONE, "done": 1, "doing": state["result"]["reason"]}
        elif self._stopping:
            state |= {"status": STOPPED, "doing": "It was stopped."}
        else:
            killed = f"Its process ended early, with status {process.returncode}."
            state |= {"status": ERROR, "doing": state.setdefault("error", killed)}
        self.state = state | {"details": [*state["details"], state["doing"]]}
        try:
            self._on_end(self.state)
        finally:
            self._ended.set()
