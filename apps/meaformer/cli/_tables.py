"""What the commands that go through labelled lesions share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from meaformer.lib.io.lesion_table import BadCase, Case

SOME_ROWS_FAILED = 1
DATA_HELP = "A lesion table, or the folder of DeepLesion or of a Decathlon or nnU-Net data set."
Result = TypeVar("Result")


def with_progress(items: Iterable[Result], doing: str) -> Iterable[Result]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, doing, console=console, disable=not console.is_terminal)


def each_of(
    cases: "Iterable[Case | BadCase]", source: Path, work: "Callable[[Case], Result]"
) -> "Iterator[Result | BadCase]":
    """A bad case is named, and the rest go on."""
    from meaformer.lib.core.errors import InputError
    from meaformer.lib.io.lesion_table import BadCase

    for case in cases:
        if not isinstance(case, BadCase):
            try:
                yield work(case)
                continue
            except InputError as error:
                case = BadCase(case.name, case.line, str(error))
        place = f", line {case.line}" if case.line else ""
        print(f"{source.name}{place} ({case.name}): {case.reason}", file=sys.stderr)
        yield case
