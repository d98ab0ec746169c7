"""CDISC SDTM in: TU identifies each reader's lesions, and TR measures them."""

import calendar
import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind
from meaformer.lib.io.spellings import as_it_looks
from meaformer.lib.io.tables import Table, read_table
from meaformer.lib.response.history import History, State, When
from meaformer.lib.response.reads_table import check_size, choices, sizes_mm, texts
from meaformer.lib.response.sdtm_visits import (
    STATE_TESTS,
    Identity,
    Visit,
    add_new_lesions,
    timepoints_in_order,
)
from meaformer.lib.response.words import names

if TYPE_CHECKING:
    import pandas as pd

_KINDS = {"TARGET": Kind.TARGET, "NON-TARGET": Kind.NON_TARGET, "NEW": Kind.NEW}
_ALSO_KINDS = dict.fromkeys(("NEW TARGET", "NEW NON-TARGET", "NEW LESION"), Kind.NEW)
_STATES = {
    "PRESENT": State.PRESENT,
    "ABSENT": State.ABSENT,
    "EQUIVOCAL": State.EQUIVOCAL,
    "UNEQUIVOCAL PROGRESSION": State.PROGRESSION,
    "FURTHER INCREASE": State.PROGRESSION,
    "PATHOLOGICAL": State.PRESENT,
    "NON-PATHOLOGICAL": State.ABSENT,
    "TOO SMALL TO MEASURE": State.TOO_SMALL,
}
_NO_RESULT = ("NOT DONE", "NOT EVALUABLE", "NE", "")
_SIZE_TESTS = ("LDIAM", "LPERP", "SAXIS", "DIAMETER")
_IDENTIFYING_TESTS = ("TUMIDENT", "TUSPLIT", "TUMERGE", "")
_PARTIAL_DATE = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2]))?")

_Reader = tuple[str, str, str]
"""A subject, an evaluator and the evaluator's id."""


def read_sdtm(
    tu_path: str | Path, tr_path: str | Path, tell: Callable[[str], None] = lambda words: None
) -> list[History]:
    """One history for each subject and reader."""
    tu = _read(tu_path, "TU", (), ("TULOC", "VISITNUM"))
    tr = _read(
        tr_path,
        "TR",
        ("TRTESTCD", "VISITNUM"),
        ("STUDYID", "VISIT", "TRSTRESN", "TRSTRESU", "TRORRESU", "TRSTAT"),
    )
    visits = _visits(tr)
    identities = _identities(tu, visits)
    if not visits:
        raise InputError(f"{tr_path} has no {' or '.join(_SIZE_TESTS + STATE_TESTS)} rows.")
    if unmeasured := set(tu.frame["USUBJID"]) - {subject for subject, *_ in visits}:
        tell(f"Left out, since TR has no results of theirs: {names(unmeasured)}.")
    studies = dict(zip(tr.frame["USUBJID"].tolist(), texts(tr, "STUDYID"), strict=True))
    histories = []
    for reader in sorted(visits):
        lesions = identities[reader]
        add_new_lesions(tu, lesions, visits[reader])
        check_size(tr, reader[0], len(visits[reader]), len(lesions))
        timepoints = tuple(timepoints_in_order(tr, lesions, visits[reader]))
        histories.append(History(reader[0], timepoints, *reader[1:], studies[reader[0]]))
    return histories


def _read(path: str | Path, domain: str, needs: tuple[str, ...], more: tuple[str, ...]) -> Table:
    """The table, with the standard result, or else the original one, in `--STRESC`."""
    shared = [domain + name for name in ("TESTCD", "STRESC", "ORRES", "EVAL", "EVALID", "DTC")]
    table = read_table(path, ("USUBJID", f"{domain}LNKID", *needs), (*shared, *more))
    frame, (test, standard, original) = table.frame, shared[:3]
    if not table.given & {standard, original, "TRSTRESN"}:
        raise InputError(f"{path} has no column {standard} or {original}, which holds the results.")
    if frame.empty:
        raise InputError(f"{path} has no rows.")
    if (empty := frame["USUBJID"] == "").any():
        raise table.error(empty.idxmax(), "USUBJID is empty. Fill it in on every row.")
    for column in frame.columns.drop("USUBJID"):
        frame[column] = texts(table, column)
    frame[test] = frame[test].str.upper()
    for column in (f"{domain}EVAL", f"{domain}EVALID"):
        spelled = sorted(frame[column].unique(), reverse=True)
        one_way = {as_it_looks(name): name for name in spelled}
        frame[column] = frame[column].map({name: one_way[as_it_looks(name)] for name in spelled})
    if domain == "TR":
        frame[standard] = frame["TRSTRESN"].where(frame["TRSTRESN"] != "", frame[standard])
        # A size goes with its own unit, and the standard one may have been left without.
        lacks_unit = (frame["TRSTRESU"] == "") & (frame["TRORRESU"] != "")
        frame[standard] = frame[standard].mask(lacks_unit & (frame[original] != ""), "")
        frame["TRSTRESU"] = frame["TRSTRESU"].mask(
            lacks_unit | (frame[standard] == ""), frame["TRORRESU"]
        )
    frame[standard] = frame[standard].where(frame[standard] != "", frame[original])
    return table


def _only(table: Table, rows: "pd.Series") -> Table:
    return replace(table, frame=table.frame[rows])


def _readers(table: Table, domain: str) -> Iterator[_Reader]:
    columns = (
        table.frame[name].tolist() for name in ("USUBJID", f"{domain}EVAL", f"{domain}EVALID")
    )
    return zip(*columns, strict=True)


def _whens(table: Table, column: str) -> list[When | None]:
    cells = table.frame[column]
    whole = _only(table, ~cells.str.fullmatch(_PARTIAL_DATE.pattern))
    dates = dict(zip(whole.frame[column].tolist(), whole.dates(column).tolist(), strict=True))
    whens = {text: When.on(date) for text, date in dates.items() if date}
    for text in cells.unique():
        if found := _PARTIAL_DATE.fullmatch(text):
            year, first, last = max(int(found[1]), 1), int(found[2] or 1), int(found[2] or 12)
            end = datetime.date(year, last, calendar.monthrange(year, last)[1])
            whens[text] = When(datetime.date(year, first, 1), end, text)
    return [whens.get(text) for text in cells.tolist()]


def _identities(tu: Table, in_tr: Collection[_Reader]) -> dict[_Reader, dict[str, Identity]]:
    """The lesions of each reader `in_tr`. TU may also hold subjects and readers that TR lacks."""
    of_subject = defaultdict(list)
    for reader in in_tr:
        of_subject[reader[0]].append(reader)
    identities: dict[_Reader, dict[str, Identity]] = defaultdict(dict)
    for named, lesions in _as_listed(tu).items():
        meant = [named] if named in in_tr else [r for r in of_subject[named[0]] if _fits(named, r)]
        if not meant and all(lesion.kind is Kind.NEW for lesion in lesions.values()):
            why = "TR has no rows of this new lesion's subject and reader. Spell them as in TR."
            raise tu.error(min(lesion.line for lesion in lesions.values()), why)
        for reader in meant:
            own = identities[reader]
            identities[reader] = own | lesions if named == reader else lesions | own
    return identities


def _fits(named: _Reader, reader: _Reader) -> bool:
    """A row of TU that names no evaluator is of each."""
    return all(
        not one or one.casefold() == other.casefold()
        for one, other in zip(named, reader, strict=True)
    )


def _as_listed(tu: Table) -> dict[_Reader, dict[str, Identity]]:
    tu = _only(tu, tu.frame["TUTESTCD"].isin(_IDENTIFYING_TESTS))
    identities: dict[_Reader, dict[str, Identity]] = defaultdict(dict)
    for reader, link, kind, organ, visit, when, line in zip(
        _readers(tu, "TU"),
        tu.frame["TULNKID"].tolist(),
        choices(tu, "TUSTRESC", _KINDS, _ALSO_KINDS),
        tu.frame["TULOC"].tolist(),
        tu.numbers("VISITNUM").tolist(),
        _whens(tu, "TUDTC"),
        tu.frame.index.tolist(),
        strict=True,
    ):
        if not link or kind is None:
            raise tu.error(line, "TULNKID or the result is empty. Identify each lesion by both.")
        identity = Identity(kind, organ, visit if visit == visit else None, when, line)
        if identities[reader].setdefault(link, identity)[:2] != identity[:2]:
            raise tu.error(line, f"{link} is identified twice, differently. Keep one row.")
    return identities


def _results(tr: Table) -> dict[int, float | State | None]:
    """The size in millimetres or the state that each line gives, if any."""
    frame = tr.frame
    words = frame["TRSTRESC"].str.upper().str.replace("\xa0", " ")
    done = ~words.isin(_NO_RESULT) & (frame["TRSTAT"].str.upper() != "NOT DONE")
    is_size = frame["TRTESTCD"].isin(_SIZE_TESTS) & ~words.str.startswith("TOO SMALL")
    sizes, states = _only(tr, done & is_size), _only(tr, done & ~is_size)
    scales = choices(sizes, "TRSTRESU", {"mm": 1, "cm": 10})
    values = [
        round((size or 0.0) * (scale or 1), 6)
        for size, scale in zip(sizes_mm(sizes, "TRSTRESC"), scales, strict=True)
    ]
    named = choices(states, "TRSTRESC", _STATES, {"UNEQUIVOCAL": State.PROGRESSION})
    lines = [*sizes.frame.index.tolist(), *states.frame.index.tolist()]
    return dict(zip(lines, [*values, *named], strict=True))


def _check_tests(tr: Table, understood: "pd.Series") -> None:
    """Other tests, such as a volume, are passed over only beside one that the rules use."""
    keys = [tr.frame[name] for name in ("USUBJID", "TREVAL", "TREVALID", "VISITNUM", "TRLNKID")]
    covered = understood.groupby(keys).transform("any") | (tr.frame["TRLNKID"] == "")
    if (lost := ~covered & ~tr.frame["TRTESTCD"].isin(("TRALL", "SUMDIAM"))).any():
        test, known = tr.frame["TRTESTCD"][lost.idxmax()], ", ".join(_SIZE_TESTS + STATE_TESTS)
        raise tr.error(
            lost.idxmax(), f"the lesion has {test!r} at this visit, but none of {known}."
        )


def _visits(tr: Table) -> dict[_Reader, dict[float, Visit]]:
    of_lesion = tr.frame["TRTESTCD"].isin(_SIZE_TESTS + STATE_TESTS)
    _check_tests(tr, of_lesion)
    results = _results(_only(tr, of_lesion))
    tr = _only(tr, of_lesion | (tr.frame["TRTESTCD"] == "TRALL"))
    visits: dict[_Reader, dict[float, Visit]] = defaultdict(lambda: defaultdict(Visit))
    for reader, number, when, line, name, link, test, word in zip(
        _readers(tr, "TR"),
        tr.numbers("VISITNUM", allow_empty=False).tolist(),
        _whens(tr, "TRDTC"),
        tr.frame.index.tolist(),
        *(tr.frame[column].tolist() for column in ("VISIT", "TRLNKID", "TRTESTCD", "TRSTRESC")),
        strict=True,
    ):
        visit, result = visits[reader][number], results.get(line)
        visit.name = max(visit.name, name)
        if when:
            visit.whens.add(when)
        if test == "TRALL" or (not link and result is None):
            continue
        if word.upper() == "UNEQUIVOCAL":
            test = "UNEQUIVOCAL"
        visit.lines.setdefault(link, line)
        if visit.results.setdefault(link, {}).setdefault(test, result) != result:
            raise tr.error(
                line, f"{link} is listed twice in one visit, with two results. Keep one."
            )
    return visits
