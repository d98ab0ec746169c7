"""From what the search saw and the matcher linked, to each lesion's status, id and links."""

from collections.abc import Iterator
from dataclasses import dataclass

from meaformer.lib.core.evolution import Description, Finding, Kind, Link, Status
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.response.graphs import counts_as_gone
from meaformer.lib.tracking.coverage import Coverage
from meaformer.lib.tracking.cues import Carried
from meaformer.lib.tracking.lineage import inherit_ids, links_from_pairs
from meaformer.lib.tracking.links import Match

# A search can miss, so even a clean one is no more sure than this that a lesion has gone.
NOT_FOUND_CONFIDENCE = 0.9

OUTSIDE = "It lies outside this scan."
AT_EDGE = "Its place is at the edge of this scan or in a gap, so its absence cannot be seen."
CUT = "The scan cuts it off, and the {:.0f} mm that shows may not be all of it."
OBSCURED = "The tissue around it has changed too much to say whether it is there."
UNCARRIED = "No earlier outline of it could be carried into this scan."
TRACE = "Something faint, or a vessel, lies at its place. It may be a remnant."


@dataclass(frozen=True, eq=False)
class Sought:
    """An earlier lesion, and what was seen at its place."""

    finding: Finding
    """At the latest visit."""
    lesion: Lesion
    """As it was last measured."""
    center_mm: Floats
    coverage: Coverage
    carried: Carried | None = None
    candidates: tuple[Lesion, ...] = ()
    obscured: bool = False
    trace: bool = False


def account(
    sought: list[Sought],
    lesions: list[Lesion],
    added_count: int,
    matches: list[Match],
    searched: bool,
    visit: int,
    used_ids: set[str],
) -> tuple[list[Finding], tuple[Link, ...]]:
    """Findings and links from the matcher's answer. A candidate that it left over is dropped."""
    findings: list[Finding] = []
    gone: dict[str, float] = {}
    parents: dict[int, list[tuple[Sought, float]]] = {}
    for one, outgoing in _by_source(sought, matches):
        heirs = {m.target: m.confidence for m in outgoing if m.target is not None}
        shown_mm = sum(lesions[target].long_axis_mm for target in heirs)
        cut = any(one.coverage.cuts(one.lesion, lesions[target]) for target in heirs)
        # What shows of a cut lesion can prove that it has grown, but not that it has shrunk.
        if cut and shown_mm <= one.lesion.long_axis_mm:
            findings.append(unmeasured(one.finding, one.center_mm, CUT.format(shown_mm)))
        elif heirs:
            for target, confidence in heirs.items():
                parents.setdefault(target, []).append((one, confidence))
        elif one.obscured or not one.coverage.shows_absence:
            unseen = AT_EDGE if one.coverage.share else OUTSIDE
            why = OBSCURED if one.coverage.shows_absence else unseen
            findings.append(unmeasured(one.finding, one.center_mm, why))
        else:
            status = Status.NOT_FOUND if searched else Status.DISAPPEARED
            note = TRACE if one.trace else None
            findings.append(unmeasured(one.finding, one.center_mm, note, status))
            if not counts_as_gone(one.finding):
                sureness = NOT_FOUND_CONFIDENCE if searched else 1
                gone[one.finding.id] = outgoing[0].confidence * sureness

    unlinked = {m.target: m.confidence for m in matches if m.source is None}
    kept = sorted({*parents, *(n for n in range(added_count) if n in unlinked)})
    families = [sorted(parents.get(n, []), key=lambda pair: _rank(pair[0])) for n in kept]
    parent_ids = [[one.finding.id for one, _ in family] for family in families]
    ids = inherit_ids(parent_ids, [lesions[n].volume_mm3 for n in kept], used_ids)
    pairs: dict[tuple[str, str], float] = {}
    new: dict[str, float] = {}
    for n, name, family in zip(kept, ids, families, strict=True):
        lesion, heads = lesions[n], [one for one, _ in family]
        described = [one.finding.description for one in heads if one.finding.id == name]
        described += [one.finding.description for one in heads] or [Description(kind=Kind.NEW)]
        cut = any(one.coverage.cuts(one.lesion, lesion) for one in heads)
        note = CUT.format(lesion.long_axis_mm) if cut else None
        findings.append(
            Finding(name, Status.MEASURED, lesion.center_mm, lesion, described[0], note=note)
        )
        pairs |= {(one.finding.id, name): confidence for one, confidence in family}
        if not family:
            new[name] = unlinked[n]
    return findings, links_from_pairs(visit, pairs, gone, new)


def _by_source(sought: list[Sought], matches: list[Match]) -> Iterator[tuple[Sought, list[Match]]]:
    outgoing: list[list[Match]] = [[] for _ in sought]
    for one in matches:
        if one.source is not None:
            outgoing[one.source].append(one)
    return zip(sought, outgoing, strict=True)


def _rank(one: Sought) -> tuple[bool, bool, float]:
    """A merge keeps the id of a parent that was last seen, then a target, then the largest."""
    finding = one.finding
    return (
        counts_as_gone(finding),
        finding.description.kind != Kind.TARGET,
        -one.lesion.volume_mm3,
    )


def unmeasured(
    earlier: Finding, center_mm: Floats, note: str | None, status: Status = Status.NOT_ASSESSED
) -> Finding:
    return Finding(earlier.id, status, center_mm, description=earlier.description, note=note)
