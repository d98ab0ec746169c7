"""The one rules engine: a patient's visits in, a response for each of them out."""

from collections.abc import Sequence
from dataclasses import replace

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind
from meaformer.lib.response.codes import CR, IMMUNE, plain
from meaformer.lib.response.history import Criteria, Timepoint
from meaformer.lib.response.irecist import Episode, judge_immune
from meaformer.lib.response.lineage import Counted, Lineage
from meaformer.lib.response.others import NewLesionCourse, judge_non_targets
from meaformer.lib.response.overall import Evidence, Verdict, judge_overall
from meaformer.lib.response.protocol import check_baseline, check_merges
from meaformer.lib.response.result import Response
from meaformer.lib.response.targets import NM_PER_MM, Burden, TargetCourse
from meaformer.lib.response.words import names, number

# 95% limits of agreement between readers, in percent (Yoon et al. 2016).
ONE_DIAMETER_NOISE = (-22, 25)
SUM_NOISE = (-19, 19)

_KINDS = (Kind.TARGET, Kind.NON_TARGET, Kind.NEW)


def assess(
    timepoints: Sequence[Timepoint], criteria: Criteria | str = Criteria.RECIST
) -> tuple[Response, ...]:
    """One response for each visit. The first visit is the baseline."""
    if criteria not in list(Criteria):
        raise InputError(f"The criteria {criteria!r} are unknown. Use recist or irecist.")
    if not timepoints:
        return ()
    course = _Course(timepoints[0], Criteria(criteria))
    for timepoint in timepoints[1:]:
        course.advance(timepoint)
    return tuple(course.responses)


class _Course:
    """What the visits so far have established."""

    def __init__(self, baseline: Timepoint, criteria: Criteria) -> None:
        self._criteria = criteria
        self._lineage = Lineage()
        self._new = NewLesionCourse()
        self._episode: Episode | None = None
        self._after_cr = False
        lesions = self._lineage.advance(baseline.reads)
        targets, non_targets, _ = _by_kind(lesions)
        burden = Burden.of(targets)
        self._targets = TargetCourse(burden)
        sum_mm = _mm(self._targets.baseline_nm) if targets else None
        reason = f"Baseline: {_count(targets, 'target')}"
        if sum_mm is not None:
            reason += f" with a sum of {number(sum_mm)} mm"
        reason += f", and {_count(non_targets, 'non-target')}."
        checks = tuple(check_baseline(lesions, baseline.slice_thickness_mm))
        self._unplaced = [one.lesion for one in targets if not one.organ and not one.node]
        self._non_targets = {lesion.lesion for lesion in non_targets}
        self._undated = baseline.when is None
        self.responses = [
            Response(
                criteria,
                baseline.when,
                overall="",
                reason=reason,
                lesions=lesions,
                sum_mm=sum_mm,
                baseline_mm=sum_mm,
                checks=checks,
                assumptions=self._assumptions(undated=False),
            )
        ]

    def advance(self, timepoint: Timepoint) -> None:
        lesions = self._lineage.advance(timepoint.reads)
        targets, non_targets, new = _by_kind(lesions)
        visit, burden = len(self.responses), Burden.of(targets)
        evidence = Evidence(
            visit,
            timepoint.when,
            burden,
            self._targets.judge(burden, self._after_cr) if targets else "",
            judge_non_targets(non_targets + self._absorbed(targets), self._after_cr),
            self._new.advance(new, visit),
        )
        verdict, episode = self._judge(evidence)
        self._undated |= timepoint.when is None
        immune = self._criteria is Criteria.IRECIST
        new_lesions = "equivocal" if evidence.new.equivocal else ""
        self.responses.append(
            Response(
                self._criteria,
                timepoint.when,
                verdict.code,
                self._reason(evidence, verdict),
                lesions,
                sum_mm=_mm(burden.total_nm) if targets and not burden.missing else None,
                baseline_mm=self.responses[0].sum_mm,
                nadir_mm=_mm(self._targets.nadir_nm) if targets else None,
                target=IMMUNE[evidence.target] if immune else evidence.target,
                non_target=(
                    IMMUNE[evidence.non_targets.code] if immune else evidence.non_targets.code
                ),
                new_lesions="unequivocal" if evidence.new.present else new_lesions,
                new_sum_mm=_mm(evidence.new.total_nm),
                onset=verdict.onset,
                noise=self._noise(evidence, verdict.code),
                checks=tuple(check_merges(targets, self.responses[-1].lesions)),
                assumptions=self._assumptions(self._undated),
            )
        )
        self._note_first_sighting(evidence)
        self._targets.record(burden, evidence.target, timepoint.when)
        self._episode = episode
        self._after_cr |= plain(verdict.code) == CR

    def _absorbed(self, targets: Sequence[Counted]) -> list[Counted]:
        """Non-targets that have merged into a target are there for as long as it is."""
        return [
            target._replace(lesion=f"{root} (within {target.lesion})", roots=frozenset([root]))
            for target in targets
            for root in target.roots & self._non_targets
        ]

    def _judge(self, evidence: Evidence) -> tuple[Verdict, Episode | None]:
        if self._criteria is Criteria.IRECIST:
            return judge_immune(evidence, self._episode)
        return judge_overall(evidence), None

    def _reason(self, evidence: Evidence, verdict: Verdict) -> str:
        target = evidence.target and self._targets.explain(evidence.burden, evidence.target)
        non_target, new = evidence.non_targets.words, evidence.new.words
        if not target and not non_target:
            target = "No lesion was recorded at baseline."
        parts = [target, non_target, new]
        if evidence.non_targets.culprits:
            parts = [non_target, target, new]
        if evidence.new.present:
            parts = [new, *parts[:2]]
        if evidence.onset < evidence.visit:
            first = self.responses[evidence.onset].date or f"follow-up {evidence.onset}"
            parts.append(f"The new lesion dates from its first sighting, {first}.")
        return " ".join(filter(None, [*parts, verdict.words]))

    def _assumptions(self, undated: bool) -> tuple[str, ...]:
        assumed = []
        if masses := names(self._lineage.assumed_masses):
            assumed.append(f"Taken not to be lymph nodes, and measured by the long axis: {masses}.")
        if unplaced := names(self._unplaced):
            assumed.append(f"With no organ given, taken to lie each in its own: {unplaced}.")
        if undated:
            assumed.append("Visits without a date are taken to be far enough apart for every rule.")
        return tuple(assumed)

    def _note_first_sighting(self, evidence: Evidence) -> None:
        if evidence.onset < evidence.visit:
            first = self.responses[evidence.onset]
            later = f"A later visit confirmed {names(evidence.new.fresh)}."
            self.responses[evidence.onset] = replace(first, reason=f"{first.reason} {later}")

    def _noise(self, evidence: Evidence, code: str) -> str:
        """Judge the visit again with its targets at either limit of agreement between readers."""
        burden = evidence.burden
        if not burden.remaining:
            return ""
        limits = ONE_DIAMETER_NOISE if burden.remaining == 1 else SUM_NOISE
        others = []
        for sum_percent, node_percent in zip(limits, ONE_DIAMETER_NOISE, strict=True):
            again = burden.scaled(1 + sum_percent / 100, 1 + node_percent / 100)
            target = self._targets.judge(again, self._after_cr)
            if target != evidence.target or self._episode:
                other = self._judge(evidence._replace(burden=again, target=target))[0].code
                if other != code and other not in others:
                    others.append(other)
        if not others:
            return ""
        spread = "a sum by up to 19%"
        if burden.remaining == 1 or not burden.has_mass:
            spread = "one diameter by -22% to +25%"
        return f"Remeasuring could make this {' or '.join(others)}: readers differ on {spread}."


def _by_kind(lesions: Sequence[Counted]) -> list[list[Counted]]:
    return [[lesion for lesion in lesions if lesion.kind is kind] for kind in _KINDS]


def _mm(length_nm: int | None) -> float | None:
    return None if length_nm is None else length_nm / NM_PER_MM


def _count(lesions: Sequence[Counted], noun: str) -> str:
    return f"{len(lesions) or 'no'} {noun}{'' if len(lesions) == 1 else 's'}"
