"""`meaformer match`: link the lesions of a list from each visit to the next."""

import os
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from meaformer.lib.core.errors import InputError


class Method(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"
    DISTANCE = "distance"
    NORMALISED_DISTANCE = "normalised-distance"


def command(
    lesion_list: Annotated[
        Path,
        typer.Argument(
            metavar="LIST.csv", help="Columns patient, visit, lesion, x, y, z and volume_mm3."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="LINKS.csv", help="Where to write the links.")],
    method: Annotated[
        Method, typer.Option(help="The others are the published matcher and its baselines.")
    ] = Method.DEFAULT,
) -> None:
    """Link lesions whose positions are already in one frame, through merges and splits."""
    from meaformer.lib.io.files import check_file_target
    from meaformer.lib.io.tables import write_table
    from meaformer.lib.tracking.lesion_lists import LINK_COLUMNS, link_rows, read_lesion_list
    from meaformer.lib.tracking.methods import MATCHERS

    check_file_target(out)
    patients = read_lesion_list(lesion_list)
    if out.exists() and out.samefile(lesion_list):
        raise InputError(f"--out would overwrite the list {lesion_list}. Name another file.")
    os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")  # or importing POT loads torch
    rows = [
        row
        for patient, visits in patients.items()
        for row in link_rows(patient, visits, MATCHERS[method])
    ]
    write_table(out, LINK_COLUMNS, rows)
    events = Counter(event for *_, event, _ in rows)
    counts = ", ".join(f"{count} {event}" for event, count in events.most_common())
    print(f"Wrote {out}: {counts or 'no links'}.")
    if clear := sum(not visit.names for visits in patients.values() for visit in visits):
        print(f"Visits taken to have no lesions, since the list has none for them: {clear}.")
    if unfollowed := sum(len(visits) == 1 for visits in patients.values()):
        print(
            f"Patients with visit 0 alone, and so no links: {unfollowed}. For a last visit that "
            "had no lesions, add a row with just its patient and visit."
        )
