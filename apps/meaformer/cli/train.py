"""`meaformer train`"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meaformer.cli._options import DeviceOption
from meaformer.cli._printing import print_tables
from meaformer.cli._tables import SOME_ROWS_FAILED, each_case
from meaformer.lib.core.errors import InputError
from meaformer.lib.network.presets import PRESETS

if TYPE_CHECKING:
    from collections.abc import Iterable

    from meaformer.lib.io.lesion_table import Case

USUAL_MINUTES = 30
PresetName = StrEnum("PresetName", list(PRESETS))  # type: ignore[misc]


def command(
    table: Annotated[Path, typer.Option(help="A lesion table with masks, endpoints or boxes.")],
    out: Annotated[Path, typer.Option(help="The model's folder. An unfinished run resumes.")],
    start: Annotated[
        str | None, typer.Option("--from", help="`shipped` or a model's folder, to fine-tune.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(min=0.001, help=f"How long to train; {USUAL_MINUTES} if not said."),
    ] = None,
    updates: Annotated[
        int | None, typer.Option(min=1, help="Train for this many batches, repeatably.")
    ] = None,
    preset: Annotated[PresetName | None, typer.Option(help="compact if not said.")] = None,
    hold_out: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of patients kept back for scoring.")
    ] = 0.1,
    batch_size: Annotated[int | None, typer.Option(min=2)] = None,
    learning_rate: Annotated[float | None, typer.Option(min=1e-9)] = None,
    seed: int = 0,
    device: DeviceOption = None,
) -> None:
    """Train a model on labelled lesions."""
    from rich.console import Console
    from rich.progress import Progress

    from meaformer.lib.io.lesion_table import BadCase, Case, LesionTable
    from meaformer.lib.network.checkpoint import Checkpoint
    from meaformer.lib.training import run
    from meaformer.lib.training.samples import Sample, samples_of

    first = None if start is None else Checkpoint.open(None if start == "shipped" else start)
    if first and preset and preset != first.preset.name:
        raise InputError(f"That model has the {first.preset.name} preset. Leave out --preset.")
    chosen = first.preset if first else PRESETS[preset or "compact"]
    if not (minutes or updates):
        minutes = USUAL_MINUTES
    settings = run.Settings(
        chosen, first, minutes, updates, batch_size, learning_rate, seed, device
    )
    run.check_destination(out)

    def is_held_out(case: Case) -> bool:
        return run.is_held_out(case.patient, hold_out, seed)

    def read(case: Case) -> tuple[bool, list[Sample]]:
        return is_held_out(case), samples_of(case, whole_slices=chosen.first_window_mm is None)

    rows = list(each_case(table, True, read, "Reading"))
    good = [row for row in rows if not isinstance(row, BadCase)]
    # A table so small that the split leaves nothing is trained on whole.
    splits = any(held for held, _ in good) and not all(held for held, _ in good)
    samples = [sample for held, own in good if not (splits and held) for sample in own]

    with Progress(console=Console(stderr=True)) as progress:
        bars = {step: progress.add_task(f"{step}", total=1) for step in run.SHARE_OF_TIME}
        model = run.train(
            samples,
            out,
            settings,
            lambda step, done, loss: progress.update(
                bars[step], completed=done, description=f"{step}, loss {loss:.3f}"
            ),
        )
    print(f"Wrote model {model.version} to {out}")
    if splits:
        cases = (case for case in LesionTable(table, True) if isinstance(case, Case))
        _print_scores(filter(is_held_out, cases), out, device)
    if len(good) < len(rows):
        raise typer.Exit(SOME_ROWS_FAILED)


def _print_scores(held_out: "Iterable[Case]", model: Path, device: str | None) -> None:
    from meaformer.lib.evaluation.measuring import score_case
    from meaformer.lib.evaluation.measuring_tables import score_tables
    from meaformer.lib.measuring.measurer import Measurer

    measurer, scores, missed = Measurer(model, device), [], 0
    for case in held_out:
        try:
            scores.append(score_case(measurer, case))
        except InputError:
            missed += 1
    print(f"Scored {len(scores)} of {len(scores) + missed} lesions of the patients held out.")
    if scores:
        print_tables(score_tables(scores))
