"""A READS table: one row for each lesion at each visit."""

import datetime
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind
from meaformer.lib.io.spellings import NO_VALUE, YES_OR_NO, as_it_looks
from meaformer.lib.io.tables import SPELLED_TWICE, Table, read_table
from meaformer.lib.response.history import History, Read, State, Timepoint, When

LARGEST_MM = 1000
# Of one patient. Each visit accounts for every lesion so far, listed or not.
MOST_VISITS, MOST_LESIONS = 500, 2000

_Choice = TypeVar("_Choice")


def read_histories(path: str | Path) -> list[History]:
    """The patients in the order of their ids."""
    table = read_table(
        path,
        ("patient", "date", "lesion", "kind", "diameter_mm"),
        ("parents", "organ", "node", "state", "slice_thickness_mm"),
    )
    frame = table.frame
    if frame.empty:
        raise InputError(f"{path} has no rows. Give one for each lesion at each visit.")
    dates = table.dates("date")
    empty_cells = {name: frame[name] == "" for name in ("patient", "lesion")} | {
        "date": dates.isna()
    }
    for column, empty in empty_cells.items():
        if empty.any():
            raise table.error(empty.idxmax(), f"{column} is empty. Fill it in on every row.")
    if (again := table.respelled("patient")).any():
        raise table.error(again.idxmax(), SPELLED_TWICE)
    kinds = choices(table, "kind", {kind.value: kind for kind in Kind})
    if "state" not in table.given and {Kind.NON_TARGET, Kind.NEW} & set(kinds):
        _check_no_state_is_lost(table, kinds)
    parents = {text: _parents(text) for text in frame["parents"].unique()}
    reads = map(
        Read,
        frame["lesion"].tolist(),
        kinds,
        sizes_mm(table, "diameter_mm"),
        choices(table, "state", {state.value: state for state in State}),
        texts(table, "organ"),
        choices(table, "node", {"yes": True, "no": False}, YES_OR_NO),
        map(parents.get, frame["parents"].tolist()),
        [None] * len(frame),
        frame.index.tolist(),
    )
    visits: dict[str, dict[datetime.date, list[Read]]] = defaultdict(lambda: defaultdict(list))
    thickest_mm: dict[tuple[str, datetime.date], float] = {}
    thicknesses_mm = sizes_mm(table, "slice_thickness_mm")
    rows = zip(frame["patient"].tolist(), dates.tolist(), reads, thicknesses_mm, strict=True)
    for patient, date, read, thickness_mm in rows:
        visits[patient][date].append(read)
        if thickness_mm:
            thickest_mm[patient, date] = max(thickness_mm, thickest_mm.get((patient, date), 0))
    for patient, by_date in visits.items():
        lesions = {read.lesion: read.line for reads in by_date.values() for read in reads}
        check_size(table, patient, len(by_date), len(lesions))
        _check_spellings(table, lesions)
    return [
        History(
            patient,
            tuple(
                Timepoint(When.on(date), tuple(by_date[date]), thickest_mm.get((patient, date)))
                for date in sorted(by_date)
            ),
        )
        for patient, by_date in sorted(visits.items())
    ]


def _check_no_state_is_lost(table: Table, kinds: list[Kind | None]) -> None:
    unmeasured = zip(table.frame.index, kinds, table.numbers("diameter_mm").isna(), strict=True)
    for line in (line for line, kind, empty in unmeasured if empty and kind is Kind.NEW):
        raise table.error(line, "this new lesion needs a state, but no column is named state.")
    table.check_not_misnamed("state", "state", "status")
    if others := [name for name, count in Counter(table.unread).items() if name and count == 1]:
        frame, states = read_table(table.path, ("lesion",), others).frame, set(map(_bare, State))
        for name in (name for name in others if states & set(map(_bare, frame[name].unique()))):
            table.check_not_misnamed("state", *name.split("_"))


def _check_spellings(table: Table, lines: Mapping[str, int]) -> None:
    """Typed in another way, a new lesion would count as a further one."""
    first: dict[str, str] = {}
    for name, line in lines.items():
        if (other := first.setdefault(as_it_looks(name), name)) != name:
            raise table.error(
                line, f"{name} is also spelled {other}. Spell each lesion in one way."
            )


def check_size(table: Table, patient: str, visits: int, lesions: int) -> None:
    if visits > MOST_VISITS or lesions > MOST_LESIONS:
        raise InputError(
            f"{table.path} gives patient {patient[:60]!r} {visits:,} visits and {lesions:,} "
            f"lesions, and the limits are {MOST_VISITS} and {MOST_LESIONS:,}. Check the ids."
        )


def texts(table: Table, column: str) -> list[str]:
    """The column's cells, with NA and its like as empty."""
    cells = table.frame[column]
    kept = {text: "" if text.lower() in NO_VALUE else text for text in cells.unique()}
    return [kept[text] for text in cells.tolist()]


def sizes_mm(table: Table, column: str) -> list[float | None]:
    values = table.numbers(column)
    if (wrong := (values < 0) | (values > LARGEST_MM)).any():
        line = wrong.idxmax()
        problem = "is negative" if values[line] < 0 else f"is over {LARGEST_MM} mm"
        raise table.error(line, f"{column} {values[line]:g} {problem}. Give a size in millimetres.")
    return [None if math.isnan(value) else value for value in values.tolist()]


def choices(
    table: Table,
    column: str,
    named: Mapping[str, _Choice],
    also: Mapping[str, _Choice | None] | None = None,
) -> list[_Choice | None]:
    """What each cell names, whatever its case, spaces and hyphens; None for an empty one."""
    known = {_bare(name): value for name, value in {**named, **(also or {})}.items()}
    cells, chosen = table.frame[column], {}
    for text in cells.unique():
        if _bare(text) not in known and text.lower() not in NO_VALUE:
            why = f"{column} {text[:60]!r} is unknown. Write one of: {', '.join(named)}."
            raise table.error((cells == text).idxmax(), why)
        chosen[text] = known.get(_bare(text))
    return [chosen[text] for text in cells.tolist()]


def _bare(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _parents(text: str) -> tuple[str, ...]:
    return () if text.lower() in NO_VALUE else tuple(filter(None, map(str.strip, text.split(";"))))
