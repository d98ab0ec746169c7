"""What the commands that go through a lesion table share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from meaformer.lib.io.lesion_table import BadCase, Case

SOME_ROWS_FAILED = 1
Result = TypeVar("Result")


def with_progress(items: Iterable[Result], doing: str) -> Iterable[Result]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, doing, console=console, disable=not console.is_terminal)


def each_case(
    table: Path, with_truth: bool, work: "Callable[[Case], Result]", doing: str
) -> "Iterator[Result | BadCase]":
    """`work` on each row, with a progress bar. A bad row is named, and the rest go on."""
    from meaformer.lib.core.errors import InputError
    from meaformer.lib.io.lesion_table import BadCase, LesionTable

    for case in with_progress(LesionTable(table, with_truth), doing):
        if not isinstance(case, BadCase):
            try:
                yield work(case)
                continue
            except InputError as error:
                case = BadCase(case.name, case.line, str(error))
        print(f"{table.name}, line {case.line} ({case.name}): {case.reason}", file=sys.stderr)
        yield case
