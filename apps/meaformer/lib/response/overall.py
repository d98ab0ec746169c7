"""The overall response at one visit under RECIST 1.1 (Eisenhauer et al. 2009, tables 1 and 2)."""

from typing import NamedTuple

from meaformer.lib.response.codes import CR, NE, NON_CR, PD, PR
from meaformer.lib.response.history import When
from meaformer.lib.response.others import NewLesions, NonTargets
from meaformer.lib.response.targets import Burden


class Evidence(NamedTuple):
    """What one visit shows in each of the three categories."""

    visit: int
    when: When | None
    burden: Burden
    target: str
    """Empty for a patient who has none."""
    non_targets: NonTargets
    new: NewLesions

    @property
    def onset(self) -> int:
        """The visit from which a progression at this one dates."""
        return self.visit if self.new.first_seen is None else self.new.first_seen

    def without_progression(self) -> str:
        """The overall response, were it not for whatever has progressed."""
        target, non_target = self.target, self.non_targets.code
        remains = non_target not in ("", CR) or self.new.present
        if target:
            return PR if target == CR and remains else target
        if non_target in ("", NE):
            return NE
        return NON_CR if remains else CR


class Verdict(NamedTuple):
    code: str
    words: str = ""
    onset: int | None = None
    """For a progression, the visit from which it dates."""


def judge_overall(evidence: Evidence) -> Verdict:
    if PD in (evidence.target, evidence.non_targets.code):
        return Verdict(PD, onset=evidence.onset)
    if evidence.new.present:
        return Verdict(PD, "A new lesion is PD whatever the others do.", evidence.onset)
    code = evidence.without_progression()
    if evidence.target == CR and code == PR:
        return Verdict(PR, "CR needs every non-target gone too.")
    return Verdict(code)
