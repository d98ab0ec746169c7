"""What the rules make of one visit."""

from dataclasses import dataclass
from typing import Any

from meaformer.lib.response.history import Criteria, When
from meaformer.lib.response.lineage import Counted
from meaformer.lib.response.protocol import Check


@dataclass(frozen=True, slots=True)
class Response:
    """One visit's assessment."""

    criteria: Criteria
    when: When | None
    overall: str
    """Empty at baseline."""
    reason: str
    lesions: tuple[Counted, ...]
    sum_mm: float | None
    """None without targets, or with one unmeasured."""
    baseline_mm: float | None
    nadir_mm: float | None = None
    """The lowest complete sum before this visit."""
    target: str = ""
    non_target: str = ""
    new_lesions: str = ""
    """`unequivocal`, `equivocal` or empty."""
    new_sum_mm: float | None = None
    onset: int | None = None
    """For a progression, the index of the visit from which it dates."""
    noise: str = ""
    """What remeasuring could make of it; empty if nothing else."""
    checks: tuple[Check, ...] = ()
    assumptions: tuple[str, ...] = ()
    outstanding: tuple[str, ...] = ()
    """What a reader must still do before the response is final."""

    @property
    def provisional(self) -> bool:
        return bool(self.outstanding)

    @property
    def date(self) -> str:
        return self.when.text if self.when else ""

    @property
    def from_baseline_percent(self) -> float | None:
        return _change_percent(self.sum_mm, self.baseline_mm)

    @property
    def from_nadir_percent(self) -> float | None:
        return _change_percent(self.sum_mm, self.nadir_mm)

    def summary(self) -> dict[str, Any]:
        """The fields that hold one value each."""
        return {name: getattr(self, name) for name in SUMMARY_FIELDS}

    def record(self) -> dict[str, Any]:
        """The response as JSON values."""
        counted = ("lesion", "kind", "organ", "node", "diameter_mm", "state")
        return self.summary() | {
            "criteria": self.criteria,
            "provisional": self.provisional,
            "outstanding": list(self.outstanding),
            "assumptions": list(self.assumptions),
            "checks": [check._asdict() for check in self.checks],
            "counted": [{name: getattr(one, name) for name in counted} for one in self.lesions],
        }


SUMMARY_FIELDS = (
    *("sum_mm", "overall", "reason", "target", "non_target", "new_lesions", "new_sum_mm"),
    *("baseline_mm", "nadir_mm", "from_baseline_percent", "from_nadir_percent", "noise"),
)


def _change_percent(value: float | None, reference: float | None) -> float | None:
    if value is None or not reference:
        return None
    return round(100 * (value - reference) / reference, 2)
