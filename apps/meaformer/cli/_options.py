"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder that `train` wrote.")
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu or cuda. By default, CUDA if there is one.")
]
Texts = list[str] | None


def repeated(metavar: str, words: str) -> Any:
    return typer.Option(metavar=metavar, help=words)
