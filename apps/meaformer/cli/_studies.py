"""The options of every command that takes several scans of one patient."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from meaformer.lib.core.errors import InputError

NONE = "-"

SeriesOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="UID",
        help=f"Chooses among several series. Give it once for each image, in order; {NONE} skips.",
    ),
]
DifferentPatientsOption = Annotated[
    bool,
    typer.Option(
        "--allow-different-patients",
        help="It is one patient, though the ids differ or the scans align poorly.",
    ),
]


def one_each(option: str, images: Sequence[Path], values: list[str] | None) -> list[str | None]:
    if not values:
        return [None] * len(images)
    if len(values) != len(images):
        raise InputError(
            f"There are {len(images)} images, but {option} has {len(values)}. Give one for each "
            f"image, in the same order, with {NONE} for an image that has none."
        )
    return [None if value == NONE else value for value in values]
