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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from meaformer.lib.cohort.tables import TABLES
from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.tables import write_table
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.patient import COARSE, generate_patient

COLUMNS = ("patient", "date", "image", "click", "mask", "organ")
GROWTHS = (0.6, 1.3, 0.95, 0.8, 0.5, 1.1, 0.66)


def write_patients(folder: Path, count: int, visits: int = 2) -> list[list[Any]]:
    """Coarse scans of patients with a lung and a liver lesion; returns the table's rows.

    Every third patient is clicked at baseline. The others have a mask at each visit.
    """
    rows = []
    for seed in range(count):
        courses = [replace(one, growth=GROWTHS[seed % len(GROWTHS)]) for one in EVERY_EVENT[:2]]
        patient = generate_patient(seed, visits, shape_kji=COARSE, courses=courses)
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

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=scratch, **loopback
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


def results(out: Path) -> dict[str, bytes]:
    paths = [*out.glob("*/tracking.json"), *(out / name for name in TABLES)]
    return {str(path.relative_to(out)): path.read_bytes() for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=40)
    count, cores = parser.parse_args().patients, sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = folder / "patients.csv"
        write_table(table, COLUMNS, write_patients(folder, count))
        print(f"| {count} patients | Time | Against one worker | Same results |\n|---|---|---|---|")
        seconds = []

        def timed(label: str, out: Path, start: Any) -> None:
            began = time.perf_counter()
            run = start(out)
            _, said = run.communicate()
            seconds.append(time.perf_counter() - began)
            if run.returncode:
                sys.exit(said.decode())
            same = results(out) == results(folder / "one")
            cells = (label, f"{seconds[-1]:.1f} s", f"{seconds[0] / seconds[-1]:.2f}×")
            print("|", " | ".join(cells), "| yes |" if same else "| no |", flush=True)
            if not same:
                sys.exit("The results differ.")

        one, two = {cores[0]}, set(cores[:2])
        timed(
            "One worker, one core", folder / "one", lambda out: run_command(table, out, cores=one)
        )
        timed("Two workers", folder / "two", lambda out: run_command(table, out, cores=two))
        timed("Again, with nothing to do", folder / "two", lambda out: run_command(table, out))
        with two_dask_workers(folder) as client:
            timed(
                "Dask, one of two workers killed",
                folder / "dask",
                lambda out: run_losing_a_worker(client, table, out, count // 2),
            )


if __name__ == "__main__":
    main()
