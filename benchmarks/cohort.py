"""`meaformer cohort` on one core, on two, and on a Dask cluster that loses a worker midway.

The three runs must give the same results. Linux only, since it pins processes to cores.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from meaformer.cli._printing import print_tables
from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.tables import write_table
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.patient import COARSE, generate_patient

COLUMNS = ("patient", "date", "image", "click", "mask", "organ")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
GROWTHS = (0.6, 1.3, 0.95, 0.8, 0.5, 1.1, 0.66)


def write_patient(folder: Path, seed: int) -> list[list[Any]]:
    """Two coarse scans with a lung and a liver lesion; returns the table's rows.

    Every third patient is clicked at baseline. The others have a mask at each visit.
    """
    courses = [replace(one, growth=GROWTHS[seed % len(GROWTHS)]) for one in EVERY_EVENT[:2]]
    patient = generate_patient(seed, 2, shape_kji=COARSE, courses=courses)
    rows = []
    for index, visit in enumerate(patient.visits):
        image, mask = f"{patient.id}-{index}.nii", f"{patient.id}-{index}-mask.nii"
        write_image(visit.volume, folder / image)
        write_mask(folder / mask, visit.label_map(), visit.volume.geometry)
        marked = [] if index else visit.lesions.values()
        clicks = ";".join(" ".join(map(str, lesion.click_ijk)) for lesion in marked)
        organs = ";".join(lesion.organ for lesion in marked)
        marks = (clicks, "") if seed % 3 == 2 else ("", mask)
        rows.append([patient.id, visit.date, image, *marks, organs])
    return rows


@contextmanager
def two_dask_workers(scratch: Path) -> Iterator[Any]:
    """The client of a real scheduler on loopback, whose workers are processes."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=scratch, **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def run_command(table: Path, out: Path, *options: str, cores: set[int] | None = None) -> Any:
    command = [sys.executable, "-m", "meaformer", "cohort", table, "--out", out, *options]
    pin = (lambda: os.sched_setaffinity(0, cores)) if cores else None
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, preexec_fn=pin
    )


def run_losing_a_worker(client: Any, table: Path, out: Path, after: int) -> Any:
    """Kill a busy worker once `after` patients are done."""
    process_ids = client.run(os.getpid)
    run = run_command(table, out, "--scheduler", client.scheduler.address)
    next(line for line in run.stderr if line.startswith(f"{after}/".encode()))
    busy = next(worker for worker, tasks in client.processing().items() if tasks)
    os.kill(process_ids[busy], signal.SIGKILL)
    return run


def results(out: Path) -> dict[Path, bytes]:
    """Every file: the tables, the page, and each patient's results, report and masks."""
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def seconds(start: Callable[[], Any]) -> float:
    began = time.perf_counter()
    run = start()
    _, said = run.communicate()
    if run.returncode:
        sys.exit(said.decode())
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=40)
    count, cores = parser.parse_args().patients, sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        table, one, two, dask = (Path(name, part) for part in ("patients.csv", "1", "2", "dask"))
        with ProcessPoolExecutor(len(cores)) as pool:
            patients = pool.map(partial(write_patient, table.parent), range(count))
            write_table(table, COLUMNS, chain.from_iterable(patients))
        local = {
            "One worker on one core": (one, 1),
            "Two workers on two cores": (two, 2),
            "The same again, with nothing to do": (two, 2),
        }
        runs = {}
        for label, (out, workers) in local.items():
            options = table, out, "--workers", str(workers)
            runs[label] = out, seconds(partial(run_command, *options, cores=set(cores[:workers])))
        with two_dask_workers(table.parent) as client:
            taken = seconds(partial(run_losing_a_worker, client, table, dask, count // 2))
        runs["Dask, one of two workers killed midway"] = dask, taken

        expected, alone = results(one), next(iter(runs.values()))[1]
        rows = [("Run", "Time", "Against one worker", "Same bytes in every file")]
        for label, (out, taken) in runs.items():
            same = "yes" if results(out) == expected else "no"
            rows.append((label, f"{taken:.1f} s", f"{alone / taken:.2f}×", same))
    print_tables({f"{count} patients, {len(expected)} files": rows})
    if any(same == "no" for *_, same in rows):
        sys.exit("The results differ.")


if __name__ == "__main__":
    main()
