"""The options of every command that assesses response."""

from enum import StrEnum
from typing import Annotated

import typer


class CriteriaName(StrEnum):
    """`response.Criteria` by name, since that module loads numpy."""

    RECIST = "recist"
    IRECIST = "irecist"


CriteriaOption = Annotated[
    CriteriaName, typer.Option(case_sensitive=False, help="RECIST 1.1 or iRECIST.")
]
ConfirmOption = Annotated[
    bool,
    typer.Option("--confirm", help="Count a CR or PR as best only if confirmed four weeks later."),
]
StableDaysOption = Annotated[
    int, typer.Option(min=0, help="Days after baseline from which stable disease counts as best.")
]
