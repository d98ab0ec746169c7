"""`meaformer evaluate`"""

import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from meaformer.cli._options import DeviceOption, ModelOption
from meaformer.cli._printing import print_tables
from meaformer.cli._tables import DATA_HELP, SOME_ROWS_FAILED, each_of, with_progress
from meaformer.lib.core.errors import InputError


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"
    ALL = "all"


def command(
    table: Annotated[Path | None, typer.Option("--table", "--data", help=DATA_HELP)] = None,
    split: Annotated[
        Split | None, typer.Option(help="Of a data set. By default test, if that is labelled.")
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Lesions seen twice, to score responses.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file for each lesion's scores.")] = None,
    tracking: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="In the Longitudinal-CT layout.")
    ] = None,
    lesion_type: Annotated[str | None, typer.Option(help="With --tracking, such as lung.")] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
) -> None:
    """Score measuring against readers, or tracking against true links."""
    if (tracking and (split or pairs or out or model)) or (table and lesion_type):
        raise InputError(
            "--split, --pairs, --out and --model go with --table, and --lesion-type with "
            "--tracking. Leave out the others."
        )
    if table and not tracking:
        complete = _evaluate_measuring(table, split, pairs, out, model, device)
    elif tracking and not table:
        complete = _evaluate_tracking(tracking, lesion_type, device)
    else:
        raise InputError("Give either --table LESIONS.csv or --tracking FOLDER.")
    if not complete:
        raise typer.Exit(SOME_ROWS_FAILED)


def _evaluate_measuring(
    table: Path,
    split: Split | None,
    pairs: Path | None,
    out: Path | None,
    model: Path | None,
    device: str | None,
) -> bool:
    from meaformer.lib.evaluation.measuring import score_case
    from meaformer.lib.evaluation.measuring_tables import response_table, score_tables
    from meaformer.lib.io.data_sets import open_lesions, read_pairs
    from meaformer.lib.io.deeplesion import INDEX_FILE
    from meaformer.lib.io.files import check_file_target
    from meaformer.lib.io.tables import write_table
    from meaformer.lib.measuring.measurer import Measurer

    if out:
        check_file_target(out)
        if out.resolve() in {x.resolve() for x in (table, table / INDEX_FILE, pairs) if x}:
            raise InputError(f"The scores would replace {out}. Name another file.")
    lesions, chosen = open_lesions(table, *([split] if split else [Split.TEST, Split.TRAIN]))
    if split and not chosen:
        raise InputError("A lesion table has no splits. Leave out --split.")
    paired = read_pairs(pairs, lesions) if pairs else None
    measurer = Measurer(model, device)
    rows = list(each_of(with_progress(lesions, "Scoring"), table, partial(score_case, measurer)))
    scores = [row for row in rows if isinstance(row, dict)]
    if not scores:
        raise InputError(f"No row of {table} could be scored.")
    where = f" of the {chosen} split" if chosen else ""
    print(f"Model {measurer.version}: scored {len(scores)} of {len(rows)} lesions{where}.")
    print_tables(score_tables(scores))
    if paired is not None:
        print_tables(response_table(scores, paired))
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
