"""Runs jobs in local processes or on a Dask cluster. A worker's death costs at most its own job.

Both yield each job as it ends, with why it failed or "". This module imports no numerical
library, so that a new process can limit its threads before one loads.
"""

import atexit
import ctypes
import gc
import multiprocessing
import os
import platform
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from importlib.util import find_spec
from typing import Any, TypeVar

from meaformer.lib.core.errors import InputError

# Each worker holds two scans and a network, so more than this is left to the user to ask for.
MOST_WORKERS_BY_DEFAULT = 4
LOCAL_ATTEMPTS = 2
CONNECT_SECONDS = 15
DIED = "The worker died on each attempt, perhaps for lack of memory. Try fewer workers."

_Job = TypeVar("_Job")
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
_MALLOC_BYTES = {-1: 256 * 2**20, -3: 32 * 2**20}
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


def run_locally(
    work: Callable[[_Job], str], jobs: Sequence[_Job], workers: int | None = None
) -> Iterator[tuple[_Job, str]]:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    workers = min(workers or min(cores, MOST_WORKERS_BY_DEFAULT), len(jobs))

    def new_pool() -> ProcessPoolExecutor:
        """One process each, since a pool that loses a process fails every job in it."""
        context, threads = multiprocessing.get_context("spawn"), max(1, cores // workers)
        return ProcessPoolExecutor(1, context, _start_worker, (threads,))

    waiting, idle = deque((job, 1) for job in jobs), [new_pool() for _ in range(workers)]
    running: dict[Future[str], tuple[_Job, int, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                (job, attempt), pool = waiting.popleft(), idle.pop()
                try:
                    running[pool.submit(_do, work, job)] = job, attempt, pool
                except BrokenExecutor:
                    waiting.appendleft((job, attempt))
                    idle.append(new_pool())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, attempt, pool = running.pop(future)
                died = isinstance(future.exception(), BrokenExecutor)
                idle.append(new_pool() if died else pool)
                if died and attempt < LOCAL_ATTEMPTS:
                    waiting.appendleft((job, attempt + 1))
                else:
                    yield job, DIED if died else future.result()
    finally:
        for pool in (*idle, *(pool for *_, pool in running.values())):
            pool.shutdown(wait=False, cancel_futures=True)


def _do(work: Callable[[_Job], str], job: _Job) -> str:
    # Dask has glibc hand each freed array back to the system, which doubles a job's time.
    if platform.libc_ver()[0] == "glibc":
        for option, size_bytes in _MALLOC_BYTES.items():
            ctypes.CDLL(None).mallopt(option, size_bytes)
    return work(job)


def _start_worker(threads: int) -> None:
    for name in _THREAD_LIMITS:
        os.environ.setdefault(name, str(threads))
    atexit.register(gc.freeze)  # The last collection would walk all of torch, for half a second.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def run_on_cluster(
    work: Callable[[_Job], str], jobs: Sequence[_Job], scheduler: str, tell: Callable[[str], None]
) -> Iterator[tuple[_Job, str]]:
    """Dask itself hands the job of a worker that died to another."""
    if not find_spec("distributed"):
        raise InputError('Dask is not installed. Run: pip install "meaformer[cluster]"')
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address."
        ) from None
    with client:
        if not client.nthreads():
            tell("The cluster has no workers yet. Waiting for one.")
        suspects = []
        for job, problem in _submitted(client, work, jobs):
            if problem == DIED:
                suspects.append(job)
            else:
                yield job, problem
        # Dask blames a death on the jobs that were only waiting on that worker too.
        for job in suspects:
            yield from _submitted(client, work, [job]) if suspects[1:] else [(job, DIED)]


def _submitted(
    client: Any, work: Callable[[_Job], str], jobs: Sequence[_Job]
) -> Iterator[tuple[_Job, str]]:
    from distributed import KilledWorker, as_completed

    try:
        # Keys show on the cluster's dashboard, so they say nothing of the patient.
        running = {
            client.submit(_do, work, job, key=f"patient-{uuid.uuid4().hex}", priority=-place): job
            for place, job in enumerate(jobs)
        }
    except Exception as error:  # The scheduler has been lost.
        yield from ((job, _cluster_fault(error)) for job in jobs)
        return
    for future in as_completed(list(running), loop=client.loop):
        try:
            problem = future.result()
        except KilledWorker:
            problem = DIED
        except Exception as error:  # Such as a lost scheduler, or a worker without MeaFormer.
            problem = _cluster_fault(error)
        future.release()
        yield running[future], problem


def _cluster_fault(error: Exception) -> str:
    return f"The cluster could not run the job: {type(error).__name__}: {error}"
