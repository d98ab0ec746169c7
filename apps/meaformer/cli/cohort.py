"""`meaformer cohort`: track and assess every patient of a trial."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from meaformer.cli._options import ModelOption
from meaformer.cli._protocol import ConfirmOption, CriteriaName, CriteriaOption, StableDaysOption
from meaformer.lib.core.errors import InputError

SOME_FAILED = 1


def command(
    patients: Annotated[Path, typer.Argument(help="A table with a row for each scan.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Local processes. By default one a core, up to four.")
    ] = None,
    criteria: CriteriaOption = CriteriaName.RECIST,
    confirm: ConfirmOption = False,
    stable_days: StableDaysOption = 42,
    model: ModelOption = None,
) -> None:
    """Track and assess a table of patients. Run it again to resume."""
    if scheduler and workers:
        raise InputError("A cluster has its own workers. Give --scheduler or --workers, not both.")
    from meaformer.lib.cohort.page import PAGE
    from meaformer.lib.cohort.run import run_cohort
    from meaformer.lib.response import Protocol

    results = run_cohort(
        patients,
        out,
        model=model,
        criteria=criteria.value,
        protocol=Protocol(stable_days, confirm),
        workers=workers,
        scheduler=scheduler,
        tell=lambda progress: print(progress, file=sys.stderr, flush=True),
    )
    failed = [result for result in results if result.problem]
    for result in failed:
        print(f"Patient {result.patient.id!r} failed: {result.problem}", file=sys.stderr)
    print(f"Assessed {len(results) - len(failed)} of {len(results)} patients. Open {out / PAGE}")
    if failed:
        raise typer.Exit(SOME_FAILED)
