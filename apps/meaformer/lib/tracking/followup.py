"""One follow-up: carry earlier lesions into a new scan, then find, measure and link them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from meaformer.lib.core.evolution import Finding, Link
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.response.graphs import counts_as_gone
from meaformer.lib.response.lineage import is_node
from meaformer.lib.tracking.accounts import OUTSIDE, UNCARRIED, Sought, account, unmeasured
from meaformer.lib.tracking.candidates import outline_site
from meaformer.lib.tracking.coverage import Coverage
from meaformer.lib.tracking.cues import Carried, matcher_inputs
from meaformer.lib.tracking.matching import match
from meaformer.lib.tracking.presence import look_for
from meaformer.lib.tracking.regions import shared_fraction
from meaformer.lib.tracking.registration import Registration, RegistrationError, register
from meaformer.lib.tracking.surroundings import align_around
from meaformer.lib.tracking.trails import Trail, earlier_part

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer

Progress = Callable[[str, float], None]

SAME_LESION_OVERLAP = 0.5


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
    trails: Mapping[str, Trail]
    """By id, for each lesion whose place this scan shows and that was not measured."""


def follow_up(
    priors: Iterable[Prior],
    volume: Volume,
    measurer: "Measurer | None",
    *,
    added: Sequence[Lesion] = (),
    visit: int = 1,
    used_ids: Iterable[str] = (),
    trails: Mapping[str, Trail] | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> FollowUp:
    """Account for each finding of the latest visit in `volume`.

    `priors` are earlier visits, latest first. Those after the first are read, one at a time, only
    while some finding has not been measured since. `added` lesions are already outlined in
    `volume`: each joins an earlier lesion or is new. Without a `measurer` nothing is searched for,
    and `added` is taken to be all that there is. `used_ids` are never given to a new lesion.
    `trails` are those of the latest visit's own follow-up, and stand in for the older priors.
    """
    report = progress or (lambda words, fraction: None)
    latest: dict[str, Finding] = {}
    waiting: dict[str, Finding] = {}
    sought: list[Sought] = []
    onward: dict[str, Trail] = {}
    registrations: list[Registration | None] = []
    refusal = RegistrationError("A follow-up needs an earlier visit. Give one.")
    for prior in priors:
        if not registrations:
            latest = {finding.id: finding for finding in prior.findings}
            waiting = dict(latest)
        elif not any(finding.lesion and finding.id in waiting for finding in prior.findings):
            continue
        report("Aligning the scans", 0.9 * len(sought) / max(len(latest), 1))
        try:
            registration = register(prior.volume, volume, device)
        except RegistrationError as error:
            registrations.append(None)
            refusal = error.with_traceback(None)
            continue
        carried_on = {} if registrations else trails or {}
        registrations.append(registration)
        for name, trail in _trails_from(prior, carried_on, registration):
            if finding := waiting.pop(name, None):
                report(f"Looking for {name}", 0.9 * (len(sought) + 0.5) / len(latest))
                one, onward_trail = _seek(finding, trail, volume, measurer)
                sought.append(one)
                if onward_trail:
                    onward[name] = onward_trail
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
    findings, links = account(in_view, lesions, len(added), matches, bool(measurer), visit, used)

    findings += [
        unmeasured(one.finding, one.center_mm, OUTSIDE) for one in sought if not one.carried
    ]
    for finding in waiting.values():
        moved_mm = (registrations[0] or aligned[0]).to_followup(finding.center_mm)
        findings.append(unmeasured(finding, moved_mm, UNCARRIED))
    if warning := min(aligned, key=lambda registration: registration.similarity).warning:
        findings = [replace(f, note=f"{f.note or ''} {warning}".strip()) for f in findings]
    order = {name: place for place, name in enumerate(latest)}
    findings.sort(
        key=lambda f: order.get(f.id, order.get(f.id.rpartition(".")[0], len(order)) + 0.5)
    )
    kept = {f.id: onward[f.id] for f in findings if not f.lesion and f.id in onward}
    return FollowUp(tuple(findings), links, tuple(registrations), kept)


def _trails_from(
    prior: Prior, older: Mapping[str, Trail], registration: Registration
) -> Iterator[tuple[str, Trail]]:
    """Into the new scan, which `registration` leads to from the prior's."""
    neighbours = [finding.lesion.region for finding in prior.findings if finding.lesion]
    for finding in prior.findings:
        if finding.lesion:
            yield finding.id, Trail(finding.lesion, neighbours, prior.volume, registration)
        elif trail := older.get(finding.id):
            yield finding.id, replace(trail, transform=trail.transform.then(registration))


def _seek(
    finding: Finding, trail: Trail, volume: Volume, measurer: "Measurer | None"
) -> tuple[Sought, Trail | None]:
    """What the scan shows at the trail's end and, if it shows all of the place, the way on."""
    lesion, region = trail.lesion, trail.lesion.region
    coverage = Coverage.of(region, trail.transform, volume)
    if coverage.outside:
        return Sought(
            finding, lesion, trail.transform.to_followup(region.center_mm), coverage
        ), None
    around = align_around(region, trail.neighbours, trail.volume, volume, trail.transform)
    carried = Carried.of(region, trail.volume, around.transform)
    coverage = Coverage.of(region, around.transform, volume)
    sought = Sought(finding, lesion, carried.center_mm, coverage, carried)
    if measurer:
        sighting, said = look_for(around), finding.description
        # A lesion that comes back can mean progression, so a doubtful site is not enough for that.
        sites = [site for site in sighting.sites if not (site.doubtful and counts_as_gone(finding))]
        node = is_node(said.node, said.organ)
        outlines = [outline_site(site, around, volume, measurer, node) for site in sites]
        sought = replace(
            sought,
            candidates=tuple(filter(None, outlines)),
            obscured=sighting.obscured,
            trace=sighting.trace or bool(sighting.sites),
        )
    if sought.obscured or not coverage.shows_absence:
        return sought, None
    return sought, replace(
        trail, volume=earlier_part(trail.volume, around), transform=around.transform
    )


def _distinct(added: Sequence[Lesion], candidates: list[Lesion]) -> list[Lesion]:
    """`added`, then each candidate that is not a second outline of a lesion already listed."""
    lesions = list(added)
    for candidate in sorted(candidates, key=lambda lesion: -lesion.volume_mm3):
        shares = (shared_fraction(candidate.region, other.region) for other in lesions)
        if max(shares, default=0) < SAME_LESION_OVERLAP:
            lesions.append(candidate)
    return lesions
