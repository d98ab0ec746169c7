"""`meaformer evaluate`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from meaformer.cli._options import DeviceOption, ModelOption
from meaformer.cli._printing import print_tables
from meaformer.cli._tables import SOME_ROWS_FAILED, each_case, with_progress
from meaformer.lib.core.errors import InputError


def command(
    table: Annotated[Path | None, typer.Option(help="A lesion table with its truth.")] = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file for each lesion's scores.")] = None,
    tracking: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="In the Longitudinal-CT layout.")
    ] = None,
    lesion_type: Annotated[str | None, typer.Option(help="With --tracking, such as lung.")] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
) -> None:
    """Score measuring against readers, or tracking against true links."""
    if table and not tracking:
        complete = _evaluate_measuring(table, out, model, device)
    elif tracking and not table:
        complete = _evaluate_tracking(tracking, lesion_type, device)
    else:
        raise InputError("Give either --table LESIONS.csv or --tracking FOLDER.")
    if not complete:
        raise typer.Exit(SOME_ROWS_FAILED)


def _evaluate_measuring(
    table: Path, out: Path | None, model: Path | None, device: str | None
) -> bool:
    from meaformer.lib.evaluation.measuring import score_case
    from meaformer.lib.evaluation.measuring_tables import score_tables
    from meaformer.lib.io.tables import write_table
    from meaformer.lib.measuring.measurer import Measurer

    if out and out.resolve() == table.resolve():
        raise InputError(f"The scores would replace {table}. Name another file.")
    measurer = Measurer(model, device)
    rows = list(each_case(table, True, partial(score_case, measurer), "Scoring"))
    scores = [row for row in rows if isinstance(row, dict)]
    if not scores:
        raise InputError(f"No row of {table} could be scored.")
    print(f"Model {measurer.version}: scored {len(scores)} of {len(rows)} lesions.")
    print_tables(score_tables(scores))
    if out:
        columns = list(dict.fromkeys(name for score in scores for name in score))
        write_table(out, columns, [[score.get(name) for name in columns] for score in scores])
    return len(scores) == len(rows)


def _evaluate_tracking(folder: Path, lesion_type: str | None, device: str | None) -> bool:
    from meaformer.lib.evaluation.tracking import evaluate_tracking

    scores = evaluate_tracking(folder, lesion_type, device, partial(with_progress, doing="Scoring"))
    for patient, reason in scores.skipped.items():
        print(f"{patient}: {reason}", file=sys.stderr)
    print_tables({f"Matching on {scores.patients} patients": scores.table()})
    return not scores.skipped
