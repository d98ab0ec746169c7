"""Non-target and new lesions (Eisenhauer et al. 2009, sections 4.3.3 to 4.3.5)."""

from collections.abc import Sequence
from typing import NamedTuple

from meaformer.lib.response.codes import CR, NE, NON_CR, PD
from meaformer.lib.response.history import State
from meaformer.lib.response.lineage import Counted, roots_of
from meaformer.lib.response.nadir import Nadir
from meaformer.lib.response.targets import has_progressed, sum_nm
from meaformer.lib.response.words import names


class NonTargets(NamedTuple):
    code: str
    """Empty for a patient who has none."""
    words: str = ""
    growing: bool = False
    """Whether the reader called progression at this visit."""
    seen: frozenset[str] = frozenset()
    culprits: frozenset[str] = frozenset()
    """The roots of those that make `code` PD."""


def judge_non_targets(lesions: Sequence[Counted], after_cr: bool) -> NonTargets:
    if not lesions:
        return NonTargets("")
    seen = [lesion for lesion in lesions if lesion.seen]
    growing = [lesion for lesion in seen if lesion.state is State.PROGRESSION]
    back = [lesion for lesion in seen if after_cr and lesion.state is not State.EQUIVOCAL]
    if growing:
        code, words = PD, f"Unequivocal progression of non-target {_names(growing)}."
    elif back:
        code, words = PD, f"Back after a complete response: non-target {_names(back)}."
    elif unassessed := [lesion for lesion in lesions if lesion.state is None]:
        code, words = NE, f"Not assessed: non-target {_names(unassessed)}."
    elif seen:
        code, words = NON_CR, f"Still present: non-target {_names(seen)}."
    else:
        code, words = CR, "All non-targets are gone."
    return NonTargets(code, words, bool(growing), roots_of(seen), roots_of(growing or back))


class NewLesions(NamedTuple):
    present: frozenset[str] = frozenset()
    """The roots of the unequivocal ones that have not been recorded as gone."""
    words: str = ""
    fresh: frozenset[str] = frozenset()
    """Those of `present` that were not so at the visit before."""
    first_seen: int | None = None
    """The visit at which the earliest of `fresh` was first seen, perhaps as equivocal."""
    assessed: bool = False
    """Whether any of `present` was seen at this visit."""
    equivocal: bool = False
    growing: bool = False
    """Whether the reader called progression in one."""
    summed: Sequence[Counted] = ()
    """Those that have ever counted as new, with no size while they are equivocal."""
    sum_progressed: bool = False

    @property
    def total_nm(self) -> int | None:
        measured = any(lesion.diameter_mm is not None for lesion in self.summed)
        return sum_nm(self.summed) if measured else None


class NewLesionCourse:
    def __init__(self) -> None:
        self._first_seen: dict[str, int] = {}
        self._unequivocal: frozenset[str] = frozenset()
        self._ever_present: frozenset[str] = frozenset()
        self._nadir = Nadir()

    def advance(self, lesions: Sequence[Counted], visit: int) -> NewLesions:
        if not lesions:
            self._unequivocal = frozenset()
            return NewLesions()
        before = self._unequivocal
        left = [lesion for lesion in lesions if lesion.state is not State.ABSENT]
        for root in roots_of(lesions) - roots_of(left):
            self._first_seen.pop(root, None)
        for root in roots_of([lesion for lesion in left if lesion.seen]):
            self._first_seen.setdefault(root, visit)
        sure = [
            lesion
            for lesion in left
            if lesion.roots & before or lesion.state not in (None, State.EQUIVOCAL)
        ]
        self._unequivocal = present = roots_of(sure)
        fresh = present - before
        self._ever_present |= present
        summed = [
            lesion._replace(diameter_mm=None) if lesion.state is State.EQUIVOCAL else lesion
            for lesion in lesions
            if lesion.roots & self._ever_present
        ]
        nadir, self._nadir = self._nadir, self._nadir.after(summed)
        doubtful = [lesion for lesion in left if not lesion.roots & present]
        small_nodes = [
            lesion for lesion in lesions if lesion.state is State.ABSENT and lesion.diameter_mm
        ]
        groups = {
            "New lesion: {}.": [lesion for lesion in sure if lesion.roots & fresh],
            "New lesion still present: {}.": [x for x in sure if x.seen and not x.roots & fresh],
            "New lesion not recorded as gone: {}.": [x for x in sure if not x.seen],
            "Equivocal new lesion, not PD until confirmed: {}.": [x for x in doubtful if x.seen],
            "Listed as new with no state or size, so not counted: {}.": [
                lesion for lesion in doubtful if not lesion.seen
            ],
            "A node under 10 mm is no new lesion: {}.": small_nodes,
        }
        return NewLesions(
            present,
            " ".join(text.format(_names(group)) for text, group in groups.items() if group),
            fresh,
            min((self._first_seen[root] for root in fresh), default=None),
            any(lesion.seen for lesion in sure),
            any(lesion.seen for lesion in doubtful),
            any(lesion.state is State.PROGRESSION for lesion in sure),
            summed,
            bool(present) and has_progressed(nadir.comparable_nm(summed), nadir.total_nm),
        )


def _names(lesions: Sequence[Counted]) -> str:
    return names(lesion.lesion for lesion in lesions)
