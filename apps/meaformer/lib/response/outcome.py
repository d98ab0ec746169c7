"""The best overall response and the date of progression (Eisenhauer et al. 2009, section 4.4)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from meaformer.lib.response.codes import (
    CR,
    ICPD,
    IMMUNE,
    IUPD,
    NE,
    NON_CR,
    PD,
    PR,
    SD,
    confirms,
    plain,
)
from meaformer.lib.response.history import Criteria, Protocol, When, lasts
from meaformer.lib.response.result import Response


@dataclass(frozen=True)
class Outcome:
    best: str
    reason: str
    confirmed: bool
    """Whether a later visit confirmed `best`, if it is a CR or PR."""
    best_change_percent: float | None
    """The lowest change of the sum from baseline, up to progression."""
    progression_visit: int | None
    progression_date: str
    provisional: bool

    def record(self) -> dict[str, Any]:
        return asdict(self)


def best_response(responses: Sequence[Response], protocol: Protocol | None = None) -> Outcome:
    protocol, baseline = protocol or Protocol(), responses[0]
    # A lesion confirmed after the first PD may have been sighted before it.
    progressed = (n for n, response in enumerate(responses) if response.overall in (PD, ICPD))
    end = min(progressed, key=lambda n: responses[n].onset or n, default=None)
    onset = None if end is None else responses[end].onset
    visits: list[tuple[str, When | None]] = []
    confirmed = set()
    for response in responses[1:onset]:
        visits.append((plain(response.overall), response.when))
        confirmed |= {code for code, run in ((CR, (CR,)), (PR, (CR, PR))) if confirms(visits, run)}
    seen = {code for code, _ in visits}
    last_evaluable = next((code for code, _ in reversed(visits) if code != NE), NE)
    lasting = {code for code, when in visits if lasts(protocol.stable_days, baseline.when, when)}
    responded = confirmed if protocol.confirm else seen
    held = f"{protocol.stable_days} days or more after baseline"
    if best := next((code for code in (CR, PR) if code in responded), ""):
        reason = (
            f"{'Confirmed' if best in confirmed else 'Not confirmed'} four weeks or more later."
        )
    elif lasting & {CR, PR, SD, NON_CR}:
        best = SD if any(response.target for response in responses) else NON_CR
        reason = f"No progression {held}."
        if seen & {CR, PR}:
            reason = f"The response was not confirmed. {reason}"
    elif end is not None or last_evaluable == PD:
        best, reason = PD, f"Progression, with no response and no stable disease {held}."
    else:
        best, reason = NE, f"No response, and no evaluable visit {held}."
    is_confirmed = best in confirmed
    if baseline.criteria is Criteria.IRECIST:
        best = (IUPD if end is None else ICPD) if best == PD else IMMUNE[best]
    changes = [r.from_baseline_percent for r in responses[1 : None if onset is None else onset + 1]]
    return Outcome(
        best,
        reason,
        is_confirmed,
        min((change for change in changes if change is not None), default=None),
        onset,
        "" if onset is None else responses[onset].date,
        any(response.provisional for response in responses[: None if end is None else end + 1]),
    )
