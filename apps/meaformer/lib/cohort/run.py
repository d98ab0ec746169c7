"""Track and assess every patient of a table, and write the cohort's results."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from meaformer.lib.cohort.job import Job, Settings, fingerprint, run_job
from meaformer.lib.cohort.page import PAGE, write_page
from meaformer.lib.cohort.patients import read_patients
from meaformer.lib.cohort.receipts import RECEIPT, Finished, read_finished
from meaformer.lib.cohort.tables import SUMMARY, TABLES, WITH_EVALUATOR, Result, write_tables
from meaformer.lib.cohort.workers import run_locally, run_on_cluster
from meaformer.lib.core.errors import InputError
from meaformer.lib.io.files import check_file_target
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.network.presets import Step
from meaformer.lib.report.folder import holds_a_readers_work
from meaformer.lib.response import Criteria, Protocol
from meaformer.lib.response.history import PROVISIONAL_EVALUATOR_ID

_UNSEEN = "The worker's results are not in the folder. All machines must share it, at one path."
_READ = "{} holds a reader's work from `meaformer track`, which would be lost. Move that folder."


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
    _check_targets(table, out)
    patients = read_patients(table)
    settings = _settings(model, Criteria(criteria), protocol or Protocol())
    results, jobs = {}, []
    for patient in patients:
        try:
            job = Job(patient, out / patient.folder_name, settings, fingerprint(patient, settings))
        except (InputError, OSError) as error:
            results[patient.id] = Result(patient, None, str(error))
            continue
        finished = None if patient.problem else _finished(job)
        problem = patient.problem
        if not finished and holds_a_readers_work(job.folder):
            problem = problem or _READ.format(job.folder)
        results[patient.id] = Result(patient, finished, problem)
        if not finished and not problem:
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


def _check_targets(table: Path, out: Path) -> None:
    """The tables have everyday names, so those of anything but an earlier run are kept."""
    ran_here = any(out.glob(f"*/{RECEIPT}")) or all((out / n).exists() for n in (SUMMARY, "rs.csv"))
    for path in (out / name for name in (*TABLES, PAGE)):
        check_file_target(path)
        if path == table.resolve() or (path.exists() and (not ran_here or _is_a_readers(path))):
            raise InputError(f"The results would replace {path}. Name another folder.")


def _is_a_readers(path: Path) -> bool:
    """`meaformer response` writes the same tables, but with another evaluator."""
    rows = path.read_bytes().splitlines()[1:] if path.name in WITH_EVALUATOR else []
    return bool(rows) and not any(PROVISIONAL_EVALUATOR_ID.encode() in row for row in rows)


def _settings(model: Path | None, criteria: Criteria, protocol: Protocol) -> Settings:
    """Loading the model here refuses a broken one before any table is replaced."""
    checkpoint = Measurer(model, "cpu").checkpoint
    weights = hashlib.sha256(b"".join(checkpoint.weights_path(step).read_bytes() for step in Step))
    folder = model and model.resolve()
    return Settings(folder, checkpoint.version, criteria, protocol, weights.hexdigest())


def _finished(job: Job) -> Finished | None:
    rules = job.settings.criteria, job.settings.protocol
    return read_finished(job.folder, job.fingerprint, job.patient.id, *rules)
