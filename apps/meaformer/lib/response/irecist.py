"""The overall response under iRECIST (Seymour et al. 2017, table 2)."""

from typing import NamedTuple

from meaformer.lib.response.codes import (
    CONFIRMATION_DAYS,
    CR,
    ICPD,
    IMMUNE,
    IUPD,
    NE,
    PD,
    PR,
    SD,
)
from meaformer.lib.response.history import days_between, lasts
from meaformer.lib.response.nadir import Nadir
from meaformer.lib.response.overall import Evidence, Verdict
from meaformer.lib.response.targets import NM_PER_MM, PD_RISE_MM, PD_RISE_NM
from meaformer.lib.response.words import number

LATEST_CONFIRMATION_DAYS = 56
_WORSE = {CR: 0, PR: 1, SD: 2, PD: 3}


class Episode(NamedTuple):
    """A progression that began as iUPD and has not been reset."""

    start: Evidence
    targets: Nadir
    """Their lowest sum since the start, so that increases add up across visits."""
    new: Nadir
    grown: str = ""
    """Growth that a reader called too early to confirm, and that still stands."""
    confirmed: bool = False

    @property
    def by_new_lesions(self) -> bool:
        new = self.start.new
        return bool(new.fresh) or new.growing or new.sum_progressed


def judge_immune(evidence: Evidence, episode: Episode | None) -> tuple[Verdict, Episode | None]:
    """The verdict, and the episode that is open after it."""
    if episode is None:
        new = evidence.new
        by_new = new.fresh or new.growing or new.sum_progressed
        if not by_new and PD not in (evidence.target, evidence.non_targets.code):
            return Verdict(IMMUNE[evidence.without_progression()]), None
        words = "Progression is unconfirmed: scan again in 4 to 8 weeks."
        if new.sum_progressed:
            words = f"The new lesions' sum is 20% and 5 mm above its own nadir. {words}"
        begun = _updated(Episode(evidence, Nadir(), Nadir()), evidence)
        return Verdict(IUPD, words, evidence.onset), begun

    called = _growth_called(evidence, episode)
    worse = called or _growth_measured(evidence, episode)
    if not worse and _is_reset(evidence, episode):
        code = IMMUNE[evidence.without_progression()]
        return Verdict(code, "The earlier progression has receded, which resets it."), None
    start, worse = episode.start, worse or episode.grown
    if worse and lasts(CONFIRMATION_DAYS, start.when, evidence.when):
        words = f"Progression is confirmed: {worse}."
        days = days_between(start.when, evidence.when) or 0
        if days > LATEST_CONFIRMATION_DAYS and not episode.confirmed:
            words += f" This scan is {days} days after the first iUPD; iRECIST asks for 28 to 56."
        return Verdict(ICPD, words, start.onset), _updated(
            episode._replace(confirmed=True), evidence
        )
    episode = _updated(episode._replace(grown=called or episode.grown), evidence)
    if worse:
        words = f"Under 4 weeks after the first iUPD, it is too early to confirm that {worse}."
    elif _is_unseen(evidence, episode):
        return Verdict(NE, "The earlier progression can be neither confirmed nor reset."), episode
    elif episode.confirmed:
        return Verdict(ICPD, "The confirmed progression has not receded.", start.onset), episode
    else:
        words = "The progression has neither grown further nor receded."
    return Verdict(IUPD, words, start.onset), episode


def _updated(episode: Episode, evidence: Evidence) -> Episode:
    targets = episode.targets.after(evidence.burden.lesions)
    return episode._replace(targets=targets, new=episode.new.after(evidence.new.summed))


def _growth_called(evidence: Evidence, episode: Episode) -> str:
    non_targets, before = evidence.non_targets, episode.start.non_targets
    if non_targets.code == PD and before.code != PD:
        return "the non-targets have now progressed too"
    if non_targets.growing:
        return "the non-targets have grown further"
    return "a new lesion has grown further" if evidence.new.growing else ""


def _growth_measured(evidence: Evidence, episode: Episode) -> str:
    start, burden, new = episode.start, evidence.burden, evidence.new
    if new.present - start.new.present:
        return "there is another new lesion" if start.new.present else "there is a new lesion too"
    if evidence.target == PD and start.target != PD:
        return "the targets have now progressed too"
    if evidence.target == PD:
        total_nm = round(burden.scale * episode.targets.comparable_nm(burden.lesions))
        rise_nm = total_nm - episode.targets.total_nm
        if rise_nm >= PD_RISE_NM:
            return f"the target sum is a further {number(rise_nm / NM_PER_MM, PD_RISE_MM)} mm up"
    rise_nm = episode.new.comparable_nm(new.summed) - episode.new.total_nm
    if new.present and rise_nm >= PD_RISE_NM and (episode.by_new_lesions or new.sum_progressed):
        return f"the new lesions' sum is a further {number(rise_nm / NM_PER_MM, PD_RISE_MM)} mm up"
    return ""


def _is_reset(evidence: Evidence, episode: Episode) -> bool:
    """Whether what caused the iUPD is gone or, though it remains, the targets have shrunk."""
    start, non_targets = episode.start, evidence.non_targets
    if PD in (evidence.target, non_targets.code) or evidence.without_progression() == NE:
        return False
    remains = (episode.by_new_lesions and evidence.new.present) or (
        start.non_targets.code == PD
        and (non_targets.code == NE or start.non_targets.culprits & non_targets.seen)
    )
    if not remains:
        return True
    if start.target not in _WORSE:
        return False
    fall_nm = start.burden.total_nm - evidence.burden.total_nm
    return _WORSE[evidence.target] < _WORSE[start.target] or fall_nm >= PD_RISE_NM


def _is_unseen(evidence: Evidence, episode: Episode) -> bool:
    """Whether nothing that caused the iUPD was assessed at this visit."""
    start, non_targets = episode.start, evidence.non_targets
    return not (
        PD in (evidence.target, non_targets.code)
        or (episode.by_new_lesions and evidence.new.assessed)
        or start.non_targets.culprits & non_targets.seen
        or (evidence.new.present and evidence.without_progression() != NE)
    )
