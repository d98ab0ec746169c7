"""One follow-up: carry earlier lesions into a new scan, then find, measure and link them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from meaformer.lib.core.evolution import Description, Finding, Kind, Link, Status
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.candidates import outline_site
from meaformer.lib.tracking.coverage import Coverage
from meaformer.lib.tracking.cues import Carried, matcher_inputs
from meaformer.lib.tracking.lineage import inherit_ids, links_from_pairs
from meaformer.lib.tracking.links import Match
from meaformer.lib.tracking.matching import match
from meaformer.lib.tracking.presence import look_for
from meaformer.lib.tracking.regions import shared_fraction
from meaformer.lib.tracking.registration import Registration, RegistrationError, register
from meaformer.lib.tracking.surroundings import align_around

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer

Progress = Callable[[str, float], None]

SAME_LESION_OVERLAP = 0.5
# A search can miss, so even a clean one is no more sure than this that a lesion has gone.
NOT_FOUND_CONFIDENCE = 0.9
_ABSENT = (Status.NOT_FOUND, Status.DISAPPEARED)

OUTSIDE = "It lies outside this scan."
AT_EDGE = "Its place is at the edge of this scan or in a gap, so its absence cannot be seen."
CUT = "The scan cuts it off, and the {:.0f} mm that shows may not be all of it."
OBSCURED = "The tissue around it has changed too much to say whether it is there."
UNCARRIED = "No earlier outline of it could be carried into this scan."


@dataclass(frozen=True, eq=False)
class Prior:
    volume: Volume
    findings: Sequence[Finding]


@dataclass(frozen=True, eq=False)
class FollowUp:
    findings: tuple[Finding, ...]
    links: tuple[Link, ...]
    registrations: tuple[Registration | None, ...]
    """From each prior that was needed. None where it shares no anatomy but another does."""


@dataclass(frozen=True, eq=False)
class _Sought:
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


def follow_up(
    priors: Iterable[Prior],
    volume: Volume,
    measurer: "Measurer | None",
    *,
    added: Sequence[Lesion] = (),
    visit: int = 1,
    used_ids: Iterable[str] = (),
    device: str | None = None,
    progress: Progress | None = None,
) -> FollowUp:
    """Account for each finding of the latest visit in `volume`.

    `priors` are earlier visits, latest first. Those after the first are read, one at a time, only
    while some finding has not been measured since. `added` lesions are already outlined in
    `volume`: each joins an earlier lesion or is new. Without a `measurer` nothing is searched for,
    and `added` is taken to be all that there is. `used_ids` are never given to a new lesion.
    """
    report = progress or (lambda words, fraction: None)
    latest: dict[str, Finding] = {}
    waiting: dict[str, Finding] = {}
    sought: list[_Sought] = []
    registrations: list[Registration | None] = []
    refusal = RegistrationError("A follow-up needs an earlier visit. Give one.")
    for prior in priors:
        if not registrations:
            latest = {finding.id: finding for finding in prior.findings}
            waiting = dict(latest)
        known = [(waiting[f.id], f.lesion) for f in prior.findings if f.lesion and f.id in waiting]
        if registrations and not known:
            continue
        report("Aligning the scans", 0.9 * len(sought) / max(len(latest), 1))
        try:
            registration = register(prior.volume, volume, device)
        except RegistrationError as error:
            registrations.append(None)
            refusal = error.with_traceback(None)
            continue
        registrations.append(registration)
        for finding, lesion in known:
            report(f"Looking for {finding.id}", 0.9 * (len(sought) + 0.5) / len(latest))
            sought.append(_seek(finding, lesion, prior, volume, registration, measurer))
            del waiting[finding.id]
        if not waiting:
            break
    aligned = [registration for registration in registrations if registration]
    if not aligned:
        raise refusal

    report("Linking", 0.9)
    lesions = _distinct(added, [lesion for one in sought for lesion in one.candidates])
    in_view = [one for one in sought if one.carried]
    carried = [one.carried for one in in_view if one.carried]
    regions = [lesion.region for lesion in lesions]
    matches = match(*matcher_inputs(carried, regions, volume, aligned[0]))
    used = {*used_ids, *latest}
    findings, links = _account(in_view, lesions, len(added), matches, bool(measurer), visit, used)

    findings += [
        _unmeasured(one.finding, one.center_mm, OUTSIDE) for one in sought if not one.carried
    ]
    for finding in waiting.values():
        moved_mm = (registrations[0] or aligned[0]).to_followup(finding.center_mm)
        findings.append(_unmeasured(finding, moved_mm, UNCARRIED))
    if warning := min(aligned, key=lambda registration: registration.similarity).warning:
        findings = [replace(f, note=f"{f.note or ''} {warning}".strip()) for f in findings]
    order = {name: place for place, name in enumerate(latest)}
    findings.sort(
        key=lambda f: order.get(f.id, order.get(f.id.rpartition(".")[0], len(order)) + 0.5)
    )
    return FollowUp(tuple(findings), links, tuple(registrations))


def _seek(
    finding: Finding,
    lesion: Lesion,
    prior: Prior,
    volume: Volume,
    registration: Registration,
    measurer: "Measurer | None",
) -> _Sought:
    region = lesion.region
    coverage = Coverage.of(region, registration, volume)
    if coverage.outside:
        return _Sought(finding, lesion, registration.to_followup(region.center_mm), coverage)
    neighbours = [other.lesion.region for other in prior.findings if other.lesion]
    around = align_around(region, neighbours, prior.volume, volume, registration)
    carried = Carried.of(region, prior.volume, around.transform)
    coverage = Coverage.of(region, around.transform, volume)
    sought = _Sought(finding, lesion, carried.center_mm, coverage, carried)
    if measurer is None:
        return sought
    sighting = look_for(around)
    # A lesion that comes back can mean progression, so a doubtful site is not enough for that.
    sites = [site for site in sighting.sites if not (site.doubtful and finding.status in _ABSENT)]
    node = bool(finding.description.node)
    outlines = [outline_site(site, around, volume, measurer, node) for site in sites]
    return replace(sought, candidates=tuple(filter(None, outlines)), obscured=sighting.obscured)


def _distinct(added: Sequence[Lesion], candidates: list[Lesion]) -> list[Lesion]:
    """`added`, then each candidate that is not a second outline of a lesion already listed."""
    lesions = list(added)
    for candidate in sorted(candidates, key=lambda lesion: -lesion.volume_mm3):
        shares = (shared_fraction(candidate.region, other.region) for other in lesions)
        if max(shares, default=0) < SAME_LESION_OVERLAP:
            lesions.append(candidate)
    return lesions


def _account(
    sought: list[_Sought],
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
    parents: dict[int, list[tuple[_Sought, float]]] = {}
    for one, outgoing in _by_source(sought, matches):
        heirs = {m.target: m.confidence for m in outgoing if m.target is not None}
        shown_mm = sum(lesions[target].long_axis_mm for target in heirs)
        cut = any(one.coverage.cuts(one.lesion, lesions[target]) for target in heirs)
        # What shows of a cut lesion can prove that it has grown, but not that it has shrunk.
        if cut and shown_mm <= one.lesion.long_axis_mm:
            findings.append(_unmeasured(one.finding, one.center_mm, CUT.format(shown_mm)))
        elif heirs:
            for target, confidence in heirs.items():
                parents.setdefault(target, []).append((one, confidence))
        elif one.obscured or not one.coverage.shows_absence:
            unseen = AT_EDGE if one.coverage.share else OUTSIDE
            why = OBSCURED if one.coverage.shows_absence else unseen
            findings.append(_unmeasured(one.finding, one.center_mm, why))
        else:
            status = Status.NOT_FOUND if searched else Status.DISAPPEARED
            findings.append(_unmeasured(one.finding, one.center_mm, None, status))
            if one.finding.status not in _ABSENT:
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


def _by_source(
    sought: list[_Sought], matches: list[Match]
) -> Iterator[tuple[_Sought, list[Match]]]:
    outgoing: list[list[Match]] = [[] for _ in sought]
    for one in matches:
        if one.source is not None:
            outgoing[one.source].append(one)
    return zip(sought, outgoing, strict=True)


def _rank(one: _Sought) -> tuple[bool, bool, float]:
    """A merge keeps the id of a parent that was last seen, then a target, then the largest."""
    finding = one.finding
    return (
        finding.status in _ABSENT,
        finding.description.kind != Kind.TARGET,
        -one.lesion.volume_mm3,
    )


def _unmeasured(
    earlier: Finding, center_mm: Floats, note: str | None, status: Status = Status.NOT_ASSESSED
) -> Finding:
    return Finding(earlier.id, status, center_mm, description=earlier.description, note=note)
