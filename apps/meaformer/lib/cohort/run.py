"""Track and assess every patient of a table, and write the cohort's results."""

import time
from collections.abc import Callable
from pathlib import Path

from meaformer.lib.cohort.job import Job, Settings, fingerprint, run_job
from meaformer.lib.cohort.page import PAGE, write_page
from meaformer.lib.cohort.patients import read_patients
from meaformer.lib.cohort.receipts import Finished, read_finished
from meaformer.lib.cohort.tables import TABLES, Result, write_tables
from meaformer.lib.cohort.workers import run_locally, run_on_cluster
from meaformer.lib.core.errors import InputError
from meaformer.lib.io.files import check_file_target
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.response import Criteria, Protocol

_UNSEEN = "The worker's results are not in the folder. All machines must share it, at one path."


def run_cohort(
    table: str | Path,
    out: str | Path,
    *,
    model: Path | None = None,
    criteria: Criteria | str = Criteria.RECIST,
    protocol: Protocol | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    tell: Callable[[str], None] = lambda progress: None,
) -> list[Result]:
    """Patients whose folder in `out` is up to date are not tracked again."""
    table, out = Path(table), Path(out).resolve()
    if table.resolve() in [out / name for name in (*TABLES, PAGE)]:
        raise InputError(f"The results would replace {table}. Name another folder.")
    check_file_target(out / PAGE)
    patients = read_patients(table)
    version = Checkpoint.open(model).version
    settings = Settings(
        model and model.resolve(), version, Criteria(criteria), protocol or Protocol()
    )
    results, jobs = {}, []
    for patient in patients:
        try:
            job = Job(patient, out / patient.folder_name, settings, fingerprint(patient, settings))
        except (InputError, OSError) as error:
            results[patient.id] = Result(patient, None, str(error))
            continue
        finished = None if patient.problem else _finished(job)
        results[patient.id] = Result(patient, finished, patient.problem)
        if not finished and not patient.problem:
            jobs.append(job)
    done = sum(result.finished is not None for result in results.values())
    tell(f"Patients: {len(patients)}. Up to date: {done}. To track: {len(jobs)}.")
    out.mkdir(parents=True, exist_ok=True)

    # The longest first, so that no worker is left alone with one at the end.
    jobs.sort(key=lambda job: -len(job.patient.studies))
    if scheduler and jobs:
        ended = run_on_cluster(run_job, jobs, scheduler, tell)
    else:
        ended = run_locally(run_job, jobs, workers)
    start, failed = time.monotonic(), 0
    for count, (job, problem) in enumerate(ended, 1):
        finished = None if problem else _finished(job)
        results[job.patient.id] = Result(
            job.patient, finished, "" if finished else problem or _UNSEEN
        )
        failed += finished is None
        left_minutes = (time.monotonic() - start) * (len(jobs) / count - 1) / 60
        tell(f"{count}/{len(jobs)} done, {failed} failed, about {left_minutes:.1f} min left.")

    ordered = list(results.values())
    write_tables(out, ordered, study=table.stem)
    write_page(out, ordered, settings, study=table.stem)
    return ordered


def _finished(job: Job) -> Finished | None:
    rules = job.settings.criteria, job.settings.protocol
    return read_finished(job.folder, job.fingerprint, job.patient.id, *rules)
