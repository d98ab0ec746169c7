"""`meaformer train`"""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meaformer.cli._options import DeviceOption
from meaformer.cli._printing import print_tables
from meaformer.cli._tables import DATA_HELP, SOME_ROWS_FAILED, each_of
from meaformer.lib.core.errors import InputError
from meaformer.lib.network.presets import PRESETS

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from meaformer.lib.io.lesion_table import BadCase, Case
    from meaformer.lib.training.samples import Sample

USUAL_MINUTES = 30
USUAL_HOLD_OUT = 0.1
PresetName = StrEnum("PresetName", list(PRESETS))  # type: ignore[misc]


class Recipe(StrEnum):
    USUAL = "usual"
    PAPER = "paper"


def command(
    table: Annotated[Path, typer.Option("--table", "--data", help=DATA_HELP)],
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
    recipe: Annotated[
        Recipe, typer.Option(help="paper: Adam for 200 epochs, with no generated lesions.")
    ] = Recipe.USUAL,
    imagenet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="HRNet-W48 weights, for the paper preset.")
    ] = None,
    hold_out: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.9,
            help=f"The share of patients kept back for scoring; {USUAL_HOLD_OUT} if not said, "
            "and 0 for DeepLesion, which has its own splits.",
        ),
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=2)] = None,
    learning_rate: Annotated[float | None, typer.Option(min=1e-9)] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = None,
    full_precision: Annotated[
        bool, typer.Option("--full-precision", help="Compute in fp32 throughout.")
    ] = False,
    memory_mb: Annotated[
        int, typer.Option(min=1, help="Memory for pictures. The rest stream from --out.")
    ] = 4096,
) -> None:
    """Train a model on labelled lesions."""
    # Threads that sleep between torch's small steps halve the speed. Set before torch loads.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")

    from rich.console import Console
    from rich.progress import Progress

    from meaformer.lib.io.data_sets import open_lesions
    from meaformer.lib.io.deeplesion import DeepLesion
    from meaformer.lib.io.lesion_table import Case
    from meaformer.lib.network.checkpoint import Checkpoint

    first = None if start is None else Checkpoint.open(None if start == "shipped" else start)
    if first and preset and preset != first.preset.name:
        raise InputError(f"That model has the {first.preset.name} preset. Leave out --preset.")
    lesions, _ = open_lesions(table, "train")
    if hold_out is None:
        hold_out = 0 if isinstance(lesions, DeepLesion) else USUAL_HOLD_OUT

    from meaformer.lib.training import processes, run

    settings = run.Settings(
        preset=first.preset if first else PRESETS[preset or "compact"],
        start=first,
        minutes=minutes or (None if updates or recipe is Recipe.PAPER else USUAL_MINUTES),
        updates=updates,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
        as_published=recipe is Recipe.PAPER,
        imagenet=imagenet,
        full_precision=full_precision,
        memory_mb=memory_mb,
    )
    speaks = processes.rank() == 0
    reading = _Reading(lambda case: run.is_held_out(case.patient, hold_out, seed))
    with Progress(console=Console(stderr=True), disable=not speaks) as progress:
        bars = {step: progress.add_task(f"{step}", total=1) for step in run.SHARE_OF_TIME}
        model = run.train(
            reading.samples(
                progress.track(lesions, description="Reading"),
                table,
                whole_slices=settings.preset.first_window_mm is None,
            ),
            out,
            settings,
            lambda step, done, loss: progress.update(
                bars[step], completed=done, description=f"{step}, loss {loss:.3f}"
            ),
        )
    if not speaks:
        return
    print(f"Wrote model {model.version} to {out}")
    if reading.held_out:
        held = (x for x in lesions if isinstance(x, Case) and x.name in reading.held_out)
        _print_scores(held, out, device)
    if reading.failed:
        raise typer.Exit(SOME_ROWS_FAILED)


class _Reading:
    """One pass through the lesions, which notes those that fail and those held out."""

    def __init__(self, is_held_out: "Callable[[Case], bool]") -> None:
        self._is_held_out = is_held_out
        self.held_out: set[str] = set()
        self.failed = False

    def samples(
        self, cases: "Iterable[Case | BadCase]", source: Path, whole_slices: bool
    ) -> "Iterator[Sample]":
        from meaformer.lib.training.samples import samples_of

        def read(case: "Case") -> "tuple[Case, list[Sample]]":
            return case, samples_of(case, whole_slices)

        # A table so small that the split would leave nothing is trained on whole.
        reserve: list[Sample] | None = []
        for row in each_of(cases, source, read):
            if not isinstance(row, tuple):
                self.failed = True
            elif not self._is_held_out(row[0]):
                reserve = None
                yield from row[1]
            else:
                self.held_out.add(row[0].name)
                if reserve is not None:
                    reserve += row[1]
        if reserve:
            self.held_out.clear()
            yield from reserve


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
