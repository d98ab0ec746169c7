"""Tables of lesion positions over any number of patients and visits, and the links in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from meaformer.lib.io.tables import SPELLED_TWICE, Table, read_table
from meaformer.lib.tracking.lesion_sets import LesionSet
from meaformer.lib.tracking.matching import match
from meaformer.lib.tracking.methods import Matcher

if TYPE_CHECKING:
    import pandas as pd

LINK_COLUMNS = ("patient", "visit", "from", "to", "event", "confidence")
MOST_LESIONS = 5000
LAST_VISIT = 999
_FARTHEST_MM = 1e5
_VOLUMES_MM3 = (1e-6, 1e8)
_MEASURES = ["x", "y", "z", "volume_mm3"]


@dataclass(frozen=True, eq=False)
class ListedVisit:
    names: list[str]
    lesions: LesionSet


def read_lesion_list(path: Path) -> dict[str, list[ListedVisit]]:
    """Each patient's visits, from 0 to their last.

    A visit has no lesions if its row gives only patient and visit. So has one whose number is
    skipped, unless lesions lie at the same places before and after it.
    """
    table = read_table(path, ("patient", "visit", "lesion", *_MEASURES))
    rows = table.frame.assign(
        visit=table.numbers("visit", allow_empty=False),
        **{column: table.numbers(column) for column in _MEASURES},
    )
    _check_rows(table, rows)
    names, measures = rows["lesion"].to_numpy(), rows[_MEASURES].to_numpy()
    no_lesions = ListedVisit([], LesionSet(np.empty((0, 3)), np.empty(0)))
    patients: dict[str, list[ListedVisit]] = {name: [] for name in rows["patient"].unique()}
    for (patient, number), places in sorted(rows.groupby(["patient", "visit"]).indices.items()):
        visits, line = patients[patient], rows.index[places[0]]
        if number > len(visits) + 1:
            raise table.error(
                line,
                f"visit {number:g} comes after {number - len(visits):g} visits with no rows. "
                "Number a patient's visits 0, 1, 2..., with a row of just patient and visit for "
                "one that had no lesions.",
            )
        if len(places) > MOST_LESIONS:
            raise table.error(line, f"this visit has over {MOST_LESIONS:,} lesions, the limit.")
        listed = places[names[places] != ""]
        lesions = LesionSet(measures[listed, :3], measures[listed, 3])
        if number > len(visits):
            if visits and _share_a_lesion(visits[-1].lesions, lesions):
                raise table.error(
                    line,
                    f"visit {len(visits)} has no rows, yet lesions from before it are here again. "
                    "If it was missed, number the visits without a gap. If it showed no lesions, "
                    "add a row with just its patient and visit.",
                )
            visits.append(no_lesions)
        visits.append(ListedVisit(names[listed].tolist(), lesions))
    return patients


def _share_a_lesion(before: LesionSet, after: LesionSet) -> bool:
    return any(None not in (link.source, link.target) for link in match(before, after))


def _check_rows(table: Table, rows: "pd.DataFrame") -> None:
    named, visit = rows["lesion"] != "", rows["visit"]
    patient = rows["patient"]
    faults = {
        "patient is empty. Name the patient on every row.": patient == "",
        SPELLED_TWICE: table.respelled("patient"),
        f"visit must be a whole number from 0 to {LAST_VISIT}.": (
            (visit % 1 != 0) | ~visit.between(0, LAST_VISIT)
        ),
        "no patient has a visit 0. Number each patient's visits from 0.": (
            (visit == 1) & (visit.min() == 1) & (patient.nunique() > 1)
        ),
        "lesion is empty. Give each lesion an id.": ~named & rows[_MEASURES].notna().any(axis=1),
        **{
            f"{column} is empty or not a number. Give a finite one.": named & rows[column].isna()
            for column in _MEASURES
        },
        "the position is over 100 m from the origin. Give x, y and z in millimetres.": (
            (rows[["x", "y", "z"]].abs() > _FARTHEST_MM).any(axis=1)
        ),
        "volume_mm3 must be above zero and under 100 litres. Leave out a lesion that has gone.": (
            named & ~rows["volume_mm3"].between(*_VOLUMES_MM3)
        ),
        "this lesion id is a duplicate within its patient and visit. Give each lesion its own.": (
            named & rows.duplicated(["patient", "visit", "lesion"])
        ),
    }
    for words, faulty in faults.items():
        if faulty.any():
            raise table.error(faulty.idxmax(), words)


def link_rows(
    patient: str,
    visits: Sequence[ListedVisit],
    matcher: Matcher,
) -> Iterator[tuple[str, int, str, str, str, float]]:
    """The cells of `LINK_COLUMNS` for each step from one visit to the next."""
    for number, (before, after) in enumerate(pairwise(visits), 1):
        for link in matcher(before.lesions, after.lesions):
            source = "" if link.source is None else before.names[link.source]
            target = "" if link.target is None else after.names[link.target]
            yield patient, number, source, target, link.event, round(link.confidence, 3)
