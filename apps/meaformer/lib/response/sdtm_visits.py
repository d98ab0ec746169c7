"""One reader's SDTM rows as visits in order, each with its lesions and their descent."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from meaformer.lib.core.evolution import Kind
from meaformer.lib.io.tables import Table
from meaformer.lib.response.history import Read, State, Timepoint, When
from meaformer.lib.response.lineage import NORMAL_NODE_UNDER_MM, names_node

STATE_TESTS = ("TUMSTATE", "LNSTATE")
# Follow-ups are seldom closer together than this, so dates further apart are of two visits.
LONGEST_VISIT_DAYS = 42


class Identity(NamedTuple):
    kind: Kind
    organ: str
    visit: float | None
    when: When | None
    line: int


@dataclass
class Visit:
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


def add_new_lesions(tu: Table, lesions: dict[str, Identity], visits: dict[float, Visit]) -> None:
    """A new lesion is present at the visit that identifies it, even if TR is silent on it."""
    for link, lesion in lesions.items():
        if lesion.kind is not Kind.NEW:
            continue
        if lesion.visit is not None:
            visit = visits[lesion.visit]
            results = visit.results.setdefault(link, {})
            if all(result is None for result in results.values()):
                results.setdefault("TUMSTATE", State.PRESENT)
            visit.lines.setdefault(link, min(visit.lines.values(), default=0))
            if lesion.when and not visit.whens:
                visit.whens.add(lesion.when)
        elif not any(link in visit.results for visit in visits.values()):
            raise tu.error(lesion.line, f"The new lesion {link} has no VISITNUM and no row in TR.")


def timepoints_in_order(
    tr: Table, lesions: dict[str, Identity], visits: dict[float, Visit]
) -> Iterator[Timepoint]:
    seen: set[str] = set()
    never_read = lesions.keys() - {link for visit in visits.values() for link in visit.results}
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
        unread = {
            link: lesion
            for link, lesion in lesions.items()
            if link not in seen and link not in visit.results
            if (at := lesion.visit or number) == number or (link in never_read and at < number)
        }
        reads += _missing_fragments(reads, unread, seen)
        seen.update(read.lesion for read in reads)
        yield Timepoint(visit.when, tuple(reads), None, f"{number:g}", visit.name)


def _missing_fragments(
    reads: list[Read], unread: dict[str, Identity], seen: set[str]
) -> list[Read]:
    """Of a lesion that splits here, a fragment that only TU lists is unmeasured, not gone."""
    divided = {read.parents: read.line for read in reads if len(read.parents) == 1}
    return [
        Read(link, lesion.kind, organ=lesion.organ, parents=whole, line=divided[whole])
        for link, lesion in unread.items()
        if divided and (whole := _parents(link, seen)) in divided
    ]


def _in_order(visits: dict[float, Visit]) -> list[float]:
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


def _lesion_read(tr: Table, visit: Visit, link: str, lesion: Identity, seen: set[str]) -> Read:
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
    said = [results.get(test) for test in ("UNEQUIVOCAL", *STATE_TESTS, *tests)]
    state = next((state for state in said if isinstance(state, State)), None)
    if state is None and size_mm is None and any(sizes.values()) and lesion.kind is not Kind.TARGET:
        # The other axis shows that a mass is there. A node's long axis only bounds its short one.
        if node and max(sizes.values()) < NORMAL_NODE_UNDER_MM:
            state = State.ABSENT
        elif not node or (lesion.kind is Kind.NEW and link not in seen):
            state = State.PRESENT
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
