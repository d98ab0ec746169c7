"""Follows lesions through merges and splits, and says which of them each visit must account for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from meaformer.lib.core.evolution import Kind
from meaformer.lib.response.history import Read, ReadError, State

TOO_SMALL_MM = 5.0
NORMAL_NODE_UNDER_MM = 10.0

_NODE_WORDS = re.compile(
    r"(?<!\bnon[ -])(?<!\bextra[ -])\b(lymph[ -]?nodes?|(?<!lymph[ -])nodes?|nodal|ln)\b", re.I
)
_UNSEEN = (None, State.ABSENT)
# Whatever a target merges with is measured with it.
_KIND_ORDER = (Kind.TARGET, Kind.NON_TARGET, Kind.NEW)


class Counted(NamedTuple):
    """A lesion as the rules count it at one visit."""

    lesion: str
    kind: Kind
    organ: str
    node: bool
    diameter_mm: float | None
    """A node's short axis. None if it was not measured."""
    state: State | None
    """None if it was not assessed. A node of normal size is absent."""
    parents: tuple[str, ...]
    """What it split or merged from at this visit."""
    roots: frozenset[str]
    """The lesions, as first recorded, that it stems from."""

    @property
    def seen(self) -> bool:
        return self.state not in _UNSEEN


def roots_of(lesions: Iterable[Counted]) -> frozenset[str]:
    return frozenset(root for lesion in lesions for root in lesion.roots)


@lru_cache(maxsize=1024)
def names_node(organ: str) -> bool:
    return bool(_NODE_WORDS.search(organ))


def is_node(node: bool | None, organ: str | None) -> bool:
    """What the user said, or failing that what the organ's name says."""
    return names_node(organ or "") if node is None else node


class Lineage:
    def __init__(self) -> None:
        self.known: dict[str, Counted] = {}
        self.assumed_masses: list[str] = []
        """Those that nobody said were or were not nodes."""
        self._followed: set[str] = set()
        self._stated_parents: dict[str, set[str]] = {}
        self._at_baseline = True

    def advance(self, reads: Sequence[Read]) -> tuple[Counted, ...]:
        """Every lesion followed at the next visit, by name, whether it was read or not."""
        listed: dict[str, Read] = {}
        for read in reads:
            if listed.setdefault(read.lesion, read) is not read:
                raise ReadError(f"{read.lesion} is listed twice in one visit. Keep one.", read.line)
        descents = {read.lesion: self._fresh_parents(read) for read in reads if read.parents}
        self._followed -= self._replaced(listed, descents)
        counted = {}
        for name, read in listed.items():
            parents = descents.get(name, ())
            if name in self.known and name not in self._followed:
                if not _shows_lesion(read):
                    continue
                if not parents:
                    raise ReadError(
                        f"{name} has merged or split into another lesion. If it has come apart "
                        "again, name that lesion in its parents.",
                        read.line,
                    )
            lesion = self._count(read, parents)
            if not (self._at_baseline and lesion.kind is Kind.NEW):
                counted[name] = lesion
        self.known.update(counted)
        self._followed.update(counted)
        for name in self._followed - counted.keys():
            counted[name] = self.known[name]._replace(diameter_mm=None, state=None, parents=())
        self._at_baseline = False
        return tuple(counted[name] for name in sorted(counted))

    def _fresh_parents(self, read: Read) -> tuple[str, ...]:
        """The parents, unless the row only repeats what an earlier visit said."""
        parents = set(read.parents)
        if unknown := parents - self.known.keys():
            raise ReadError(
                f"{read.lesion} has the parent {min(unknown)}, which no earlier visit lists.",
                read.line,
            )
        repeated = self._stated_parents.get(read.lesion) == parents and read.lesion not in parents
        self._stated_parents[read.lesion] = parents
        return () if repeated and read.lesion in self._followed else tuple(sorted(parents))

    def _replaced(self, listed: dict[str, Read], descents: dict[str, tuple[str, ...]]) -> set[str]:
        """The parents that live on only in other lesions."""
        heirs = defaultdict(list)
        for name, parents in descents.items():
            for parent in parents:
                heirs[parent].append(name)
        replaced = set()
        for parent, names in heirs.items():
            if descents.get(parent):
                continue
            if parent not in listed or not _shows_lesion(listed[parent]):
                replaced.add(parent)
            elif len(names) > 1 or len(descents[names[0]]) > 1:
                raise ReadError(
                    f"{parent} would count twice: by itself and in {', '.join(sorted(names))}. "
                    f"Remove this row or, if a part lives on as {parent}, name it in its own "
                    "parents.",
                    listed[parent].line,
                )
        return replaced

    def _count(self, read: Read, parents: tuple[str, ...]) -> Counted:
        past = self.known.get(read.lesion)
        if parents:
            sources = [self.known[name] for name in parents] + ([past] if past else [])
            kind = min((source.kind for source in sources), key=_KIND_ORDER.index)
            organ = read.organ or (past or sources[0]).organ
            node = all(source.node for source in sources) if read.node is None else read.node
            roots = frozenset().union(*(source.roots for source in sources))
        elif past:
            kind, organ, node, roots = past.kind, past.organ or read.organ, past.node, past.roots
            if read.node is not None and read.node != node:
                raise ReadError(
                    f"{read.lesion} is a node at one visit and not at another. Say the same at "
                    "each, since a node is measured by its short axis.",
                    read.line,
                )
        else:
            kind, organ, roots = self._first_kind(read), read.organ, frozenset([read.lesion])
            node = is_node(read.node, organ)
            if read.node is None and not node and read.diameter_mm:
                self.assumed_masses.append(read.lesion)
        if read.kind is not None and read.kind is not kind:
            raise ReadError(
                f"{read.lesion} is listed as {read.kind}, but began as {kind}. "
                "A lesion and its fragments keep their kind at every visit.",
                read.line,
            )
        diameter_mm, state = _size_and_state(read, kind, node)
        if self._at_baseline and kind is Kind.TARGET and diameter_mm == 0:
            raise ReadError(f"The target {read.lesion} measures 0 mm at baseline.", read.line)
        parents = () if parents == (read.lesion,) else parents
        return Counted(read.lesion, kind, organ, node, diameter_mm, state, parents, roots)

    def _first_kind(self, read: Read) -> Kind:
        if read.kind is None:
            problem = "has no kind. Write target, non-target or new."
        elif self._at_baseline and read.kind is Kind.NEW and _shows_lesion(read):
            problem = "is new at the patient's first visit. Add the baseline, or change its kind."
        elif not self._at_baseline and read.kind is not Kind.NEW:
            problem = (
                f"is a {read.kind} that the baseline does not list. List it as new, name its "
                "parents, or give all baseline rows one date."
            )
        else:
            return read.kind
        raise ReadError(f"{read.lesion} {problem}", read.line)


def _shows_lesion(read: Read) -> bool:
    return bool(read.diameter_mm) or read.state not in _UNSEEN


def _size_and_state(read: Read, kind: Kind, node: bool) -> tuple[float | None, State | None]:
    size_mm, state = read.diameter_mm, read.state
    if node and read.short_axis_mm is not None:
        size_mm = read.short_axis_mm
    if state is not None:
        if kind is Kind.TARGET and state in (State.PROGRESSION, State.EQUIVOCAL):
            raise ReadError(
                f"The target {read.lesion} has the state {state}. A target is judged by its "
                "diameter: leave the state empty, or write too-small.",
                read.line,
            )
        normal_node = node and size_mm is not None and size_mm < NORMAL_NODE_UNDER_MM
        if size_mm is not None and (size_mm == 0) != (state is State.ABSENT) and not normal_node:
            raise ReadError(
                f"{read.lesion} is {state} but measures {size_mm:g} mm. Correct one of the two; "
                "0 means gone, and empty means not measured.",
                read.line,
            )
        if state is State.TOO_SMALL and not size_mm:
            size_mm = TOO_SMALL_MM
        elif state is State.ABSENT and size_mm is None:
            size_mm = 0.0
    if size_mm is None:
        return None, None if kind is Kind.TARGET else state
    looks_gone = not size_mm or (node and size_mm < NORMAL_NODE_UNDER_MM)
    if looks_gone and state is not State.PROGRESSION:
        return size_mm, State.ABSENT
    return size_mm, state or State.PRESENT
