"""CDISC SDTM in: TU identifies each reader's lesions, and TR measures them."""

import calendar
import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind
from meaformer.lib.io.tables import Table, read_table
from meaformer.lib.response.history import History, Read, State, Timepoint, When
from meaformer.lib.response.lineage import names_node
from meaformer.lib.response.reads_table import check_size, choices, sizes_mm, texts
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
_STATE_TESTS = ("TUMSTATE", "LNSTATE")
_IDENTIFYING_TESTS = ("TUMIDENT", "TUSPLIT", "TUMERGE", "")
# Follow-ups are seldom closer together than this, so dates further apart are of two visits.
LONGEST_VISIT_DAYS = 42
_PARTIAL_DATE = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2]))?")

_Reader = tuple[str, str, str]
"""A subject, an evaluator and the evaluator's id."""


class _Identity(NamedTuple):
    kind: Kind
    organ: str
    visit: float | None
    when: When | None
    line: int


@dataclass
class _Visit:
    name: str = ""
    whens: set[When] = field(default_factory=set)
    results: dict[str, dict[str, float | State | None]] = field(default_factory=dict)
    """By link id, then by test."""
    lines: dict[str, int] = field(default_factory=dict)

    @property
    def when(self) -> When | None:
        if not self.whens:
            return None
        whens = [when for when in self.whens if when.first == when.last] or list(self.whens)
        return min(whens)._replace(last=max(when.last for when in whens))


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
        raise InputError(f"{tr_path} has no {' or '.join(_SIZE_TESTS + _STATE_TESTS)} rows.")
    if unmeasured := set(tu.frame["USUBJID"]) - {subject for subject, *_ in visits}:
        tell(f"Left out, since TR has no results of theirs: {names(unmeasured)}.")
    studies = dict(zip(tr.frame["USUBJID"].tolist(), texts(tr, "STUDYID"), strict=True))
    histories = []
    for reader in sorted(visits):
        lesions = identities[reader]
        _add_new_lesions(tu, lesions, visits[reader])
        check_size(tr, reader[0], len(visits[reader]), len(lesions))
        timepoints = tuple(_timepoints(tr, lesions, visits[reader]))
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


def _identities(tu: Table, in_tr: Collection[_Reader]) -> dict[_Reader, dict[str, _Identity]]:
    """The lesions of each reader `in_tr`. TU may also hold subjects and readers that TR lacks."""
    of_subject = defaultdict(list)
    for reader in in_tr:
        of_subject[reader[0]].append(reader)
    identities: dict[_Reader, dict[str, _Identity]] = defaultdict(dict)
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


def _as_listed(tu: Table) -> dict[_Reader, dict[str, _Identity]]:
    tu = _only(tu, tu.frame["TUTESTCD"].isin(_IDENTIFYING_TESTS))
    identities: dict[_Reader, dict[str, _Identity]] = defaultdict(dict)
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
        identity = _Identity(kind, organ, visit if visit == visit else None, when, line)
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
        test, known = tr.frame["TRTESTCD"][lost.idxmax()], ", ".join(_SIZE_TESTS + _STATE_TESTS)
        raise tr.error(
            lost.idxmax(), f"the lesion has {test!r} at this visit, but none of {known}."
        )


def _visits(tr: Table) -> dict[_Reader, dict[float, _Visit]]:
    of_lesion = tr.frame["TRTESTCD"].isin(_SIZE_TESTS + _STATE_TESTS)
    _check_tests(tr, of_lesion)
    results = _results(_only(tr, of_lesion))
    tr = _only(tr, of_lesion | (tr.frame["TRTESTCD"] == "TRALL"))
    visits: dict[_Reader, dict[float, _Visit]] = defaultdict(lambda: defaultdict(_Visit))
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


def _add_new_lesions(tu: Table, lesions: dict[str, _Identity], visits: dict[float, _Visit]) -> None:
    """A new lesion is present at the visit that identifies it, even if TR is silent on it."""
    for link, lesion in lesions.items():
        if lesion.kind is not Kind.NEW:
            continue
        if lesion.visit is not None:
            visit = visits[lesion.visit]
            visit.results.setdefault(link, {"TUMSTATE": State.PRESENT})
            visit.lines.setdefault(link, min(visit.lines.values(), default=0))
            if lesion.when and not visit.whens:
                visit.whens.add(lesion.when)
        elif not any(link in visit.results for visit in visits.values()):
            raise tu.error(lesion.line, f"The new lesion {link} has no VISITNUM and no row in TR.")


def _timepoints(
    tr: Table, lesions: dict[str, _Identity], visits: dict[float, _Visit]
) -> Iterator[Timepoint]:
    seen: set[str] = set()
    for number in _in_order(visits):
        visit = visits[number]
        if unknown := visit.results.keys() - lesions.keys():
            why = (
                f"TU does not identify {min(unknown)!r} for this subject and reader. Add it there."
            )
            raise tr.error(visit.lines[min(unknown)], why)
        days = [when.first for when in visit.whens if when.first == when.last]
        if seen and visit.lines and days and (max(days) - min(days)).days > LONGEST_VISIT_DAYS:
            why = f"this visit runs from {min(days)} to {max(days)}. Give each its own VISITNUM."
            raise tr.error(max(visit.lines.values()), why)
        reads = [_lesion_read(tr, visit, link, lesions[link], seen) for link in visit.results]
        if not seen:
            reads += [
                Read(link, lesion.kind, organ=lesion.organ)
                for link, lesion in lesions.items()
                if link not in visit.results
                and lesion.kind is not Kind.NEW
                and not _parents(link, lesions.keys() - {link})
            ]
        seen.update(read.lesion for read in reads)
        yield Timepoint(visit.when, tuple(reads), None, f"{number:g}", visit.name)


def _in_order(visits: dict[float, _Visit]) -> list[float]:
    """By date, since unscheduled visits are numbered out of turn; else by number."""
    numbers: list[float] = []
    whens = {number: visit.when for number, visit in visits.items()}
    for number in sorted(visits):
        when = whens[number]
        later = (at for at, other in enumerate(numbers) if _is_before(when, whens[other]))
        numbers.insert(next(later, len(numbers)), number)
    return numbers


def _is_before(one: When | None, other: When | None) -> bool:
    return bool(one and other and one.last < other.first)


def _lesion_read(tr: Table, visit: _Visit, link: str, lesion: _Identity, seen: set[str]) -> Read:
    results, line, node = visit.results[link], visit.lines[link], names_node(lesion.organ)
    tests = ("SAXIS", "LPERP", "DIAMETER") if node else ("LDIAM", "DIAMETER")
    sizes = {test: size for test, size in results.items() if isinstance(size, float)}
    size_mm = next((sizes[test] for test in tests if test in sizes), None)
    if sizes and not results.keys() & tests:
        if not any(sizes.values()):
            size_mm = 0.0
        elif lesion.kind is Kind.TARGET:
            what = "a node by its TULOC" if node else "no node by its TULOC"
            raise tr.error(line, f"{link} is {what}, so it needs {' or '.join(tests)}.")
    is_ambiguous = sizes.get("LDIAM") and sizes.keys() & {"SAXIS", "LPERP"}
    if is_ambiguous and lesion.kind is Kind.TARGET and not lesion.organ:
        why = "has both axes, and no TULOC to say whether it is a node. Fill that in, in TU."
        raise tr.error(line, f"{link} {why}")
    said = [results.get(test) for test in ("UNEQUIVOCAL", *_STATE_TESTS, *tests)]
    state = next((state for state in said if isinstance(state, State)), None)
    if "UNEQUIVOCAL" in results and lesion.kind is Kind.NEW:
        state = State.PRESENT
    parents = () if link in seen else _parents(link, seen)
    is_node = node if lesion.organ else None
    return Read(link, lesion.kind, size_mm, state, lesion.organ, is_node, parents, line=line)


def _parents(link: str, earlier: Collection[str]) -> tuple[str, ...]:
    """T04.1 is a fragment of T04, and T02/T03 is what T02 and T03 merged into."""
    whole, _, part = link.rpartition(".")
    is_fragment = whole and "/" not in part
    if is_fragment and whole in earlier:
        return (whole,)
    if "/" in link:
        parts = set(link.split("/"))
        within = [name for name in earlier if parts.issuperset(name.split("/"))]
        if parts == {part for name in within for part in name.split("/")}:
            return tuple(within)
    return _parents(whole, earlier) if is_fragment else ()
