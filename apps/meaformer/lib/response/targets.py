"""The response of the target lesions (Eisenhauer et al. 2009, section 4.3.1).

Sums are whole nanometres, so that a threshold is met exactly and row order cannot matter.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from meaformer.lib.response.codes import CR, NE, PD, PR, SD, confirms
from meaformer.lib.response.history import When
from meaformer.lib.response.lineage import NORMAL_NODE_UNDER_MM, Counted
from meaformer.lib.response.words import names, number

NM_PER_MM = 1_000_000
PR_FALL_PERCENT = 30
PD_RISE_PERCENT = 20
PD_RISE_MM = 5
PD_RISE_NM = PD_RISE_MM * NM_PER_MM


def sum_nm(lesions: Iterable[Counted]) -> int:
    return sum(round(lesion.diameter_mm * NM_PER_MM) for lesion in lesions if lesion.diameter_mm)


def has_progressed(total_nm: int, nadir_nm: int) -> bool:
    rise_nm = total_nm - nadir_nm
    return rise_nm >= PD_RISE_NM and 100 * rise_nm >= PD_RISE_PERCENT * nadir_nm


def pr_limit_mm(baseline_mm: float) -> float:
    return baseline_mm * (100 - PR_FALL_PERCENT) / 100


def pd_limit_mm(nadir_mm: float) -> float:
    return nadir_mm + max(PD_RISE_MM, nadir_mm * PD_RISE_PERCENT / 100)


class Burden(NamedTuple):
    """What the rule needs to know of one visit's targets."""

    total_nm: int
    """Of those that were measured."""
    missing: tuple[str, ...]
    has_mass: bool
    """Whether a target other than a node remains."""
    largest_node_mm: float
    remaining: int
    lesions: Sequence[Counted]
    scale: float = 1
    """How much larger than `lesions` they are imagined, to see what noise could do."""

    @classmethod
    def of(cls, targets: Sequence[Counted]) -> "Burden":
        left = [target for target in targets if target.diameter_mm]
        return cls(
            sum_nm(left),
            tuple(target.lesion for target in targets if target.diameter_mm is None),
            any(not target.node for target in left),
            max((target.diameter_mm or 0 for target in left if target.node), default=0),
            len(left),
            targets,
        )

    @property
    def has_disease(self) -> bool:
        return self.has_mass or self.largest_node_mm >= NORMAL_NODE_UNDER_MM

    def scaled(self, sum_by: float, node_by: float) -> "Burden":
        total_nm, node_mm = round(self.total_nm * sum_by), self.largest_node_mm * node_by
        return self._replace(total_nm=total_nm, largest_node_mm=node_mm, scale=sum_by)


class TargetCourse:
    """The targets' past, against which the next visit is judged."""

    def __init__(self, baseline: Burden) -> None:
        self.baseline_nm = self.nadir_nm = None if baseline.missing else baseline.total_nm
        self._pr_confirmed = False
        self._visits: list[tuple[str, When | None]] = []

    def judge(self, burden: Burden, after_cr: bool) -> str:
        # Disease comes first: nodes of normal size prove nothing, whatever their sum does.
        if burden.has_disease and (after_cr or self._has_progressed(burden)):
            return PD
        if burden.missing:
            return NE
        if not burden.has_disease:
            return CR
        if self.baseline_nm is None:
            return NE
        return PR if self._pr_confirmed or self._has_responded(burden) else SD

    def record(self, burden: Burden, code: str, when: When | None) -> None:
        self._visits.append((code, when))
        self._pr_confirmed = code != PD and (self._pr_confirmed or confirms(self._visits, (CR, PR)))
        if not burden.missing and (self.nadir_nm is None or burden.total_nm < self.nadir_nm):
            self.nadir_nm = burden.total_nm

    def explain(self, burden: Burden, code: str) -> str:
        total = f"{number(burden.total_nm / NM_PER_MM)} mm"
        if code == CR:
            if not burden.remaining:
                return "All targets are gone."
            return f"Nothing is left of the targets but nodes under 10 mm (sum {total})."
        if code == NE:
            if not burden.missing:
                return "A target was not measured at baseline, so there is no sum to compare with."
            return (
                f"Not measured: {names(burden.missing)}. "
                f"The other targets ({total}) do not prove progression."
            )
        if code == PD and not self._has_progressed(burden):
            return f"A target has come back after a complete response (sum {total})."
        from_nadir = _compared(burden.total_nm, self.nadir_nm or 0, "the nadir", PD_RISE_PERCENT)
        if code == PD:
            without = f"Even without {names(burden.missing)}, the" if burden.missing else "The"
            return f"{without} targets' sum of {total} is {from_nadir}. PD needs 20% and 5 mm."
        from_baseline = _compared(
            burden.total_nm, self.baseline_nm or 0, "the baseline", -PR_FALL_PERCENT
        )
        if code == PR and self._has_responded(burden):
            return f"The targets' sum of {total} is {from_baseline}. PR needs 30%."
        if self.nadir_nm != self.baseline_nm:
            from_baseline += f", and {from_nadir}"
        elif burden.total_nm > (self.nadir_nm or 0):
            from_baseline = from_nadir.replace("the nadir", "the baseline and nadir")
        if code == PR:
            return (
                f"The targets' sum of {total} is {from_baseline}. A confirmed PR stays PR until PD."
            )
        return (
            f"The targets are stable: their sum of {total} is {from_baseline}. "
            "PR needs 30% below baseline, and PD 20% and 5 mm above the nadir."
        )

    def _has_progressed(self, burden: Burden) -> bool:
        return self.nadir_nm is not None and has_progressed(burden.total_nm, self.nadir_nm)

    def _has_responded(self, burden: Burden) -> bool:
        return 100 * burden.total_nm <= (100 - PR_FALL_PERCENT) * (self.baseline_nm or 0)


def _compared(total_nm: int, reference_nm: int, name: str, limit_percent: int) -> str:
    reference, change_nm = (
        f"{name} of {number(reference_nm / NM_PER_MM)} mm",
        total_nm - reference_nm,
    )
    if not change_nm:
        return f"the same as {reference}"
    size = f"{number(abs(change_nm) / NM_PER_MM, PD_RISE_MM)} mm"
    if reference_nm:
        percent = number(100 * change_nm / reference_nm, limit_percent).lstrip("-")
        size = f"{percent}% ({size})"
    return f"{size} {'above' if change_nm > 0 else 'below'} {reference}"
