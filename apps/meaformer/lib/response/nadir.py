"""The lowest that one of iRECIST's sums has been, though not all of it is always measured."""

from collections.abc import Sequence
from typing import NamedTuple

from meaformer.lib.response.lineage import Counted, roots_of
from meaformer.lib.response.targets import sum_nm


class Nadir(NamedTuple):
    roots: frozenset[str] = frozenset()
    """Of the lesions that have been measured."""
    total_nm: int = 0
    gone: frozenset[str] = frozenset()
    """Of those last measured at 0 mm, which readers often stop listing."""

    def comparable_nm(self, lesions: Sequence[Counted]) -> int:
        """Their sum at its least: one that was not measured counts nothing."""
        return sum_nm(lesion for lesion in lesions if lesion.roots & self.roots)

    def after(self, lesions: Sequence[Counted]) -> "Nadir":
        """A first measurement is no growth, so it raises the nadir by as much as the sum."""
        unmeasured = roots_of(lesion for lesion in lesions if lesion.diameter_mm is None)
        lowest_nm = self.total_nm
        if unmeasured & self.roots <= self.gone:
            lowest_nm = min(lowest_nm, self.comparable_nm(lesions))
        first = [x for x in lesions if not x.roots & (self.roots | unmeasured)]
        gone = self.gone | roots_of(lesion for lesion in lesions if lesion.diameter_mm == 0)
        gone -= roots_of(lesion for lesion in lesions if lesion.diameter_mm)
        return Nadir(self.roots | roots_of(first), lowest_nm + sum_nm(first), gone)
