"""A stock client's label map as a read.

Such a client sends voxels and names alone. Which lesion each label is, and whether the reader
changed it, is worked out from what was saved before and what the model offered.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from meaformer.infers.click import Prompt
from meaformer.infers.task import LABELS
from meaformer.lib.core.evolution import Description, Finding, Link, Status, Visit
from meaformer.lib.core.lesion import Flag, Lesion, Measurement
from meaformer.lib.core.pieces import pieces
from meaformer.lib.core.region import Region, union
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.store.offers import Offer
from meaformer.lib.store.reads import UNEDITED, Origin, Provenance, Read
from meaformer.lib.tracking.lineage import links_from_pairs, next_id
from meaformer.server.label_maps import same_voxels

Entry = tuple[Finding, Provenance]

GONE = (Status.NOT_FOUND, Status.DISAPPEARED)


def read_from_labels(
    visit: Visit,
    regions: Mapping[int, Region],
    names: Mapping[int, str],
    *,
    own: Sequence[Read],
    earlier: Sequence[Read],
    offers: Sequence[Offer],
) -> Read:
    """`own` are reads of this image, saved or offered, and `earlier` its priors; newest first."""
    used = {name for read in (*own, *earlier) for name in read.provenance}
    families = _families(regions, names, [*own, *earlier])
    entries: list[Entry] = []
    for value, region in regions.items():
        family = families.get(value) or [_new(region, value, used)]
        used.add(family[0][0].id)
        others = [other for other in regions.values() if other is not region]
        for (finding, provenance), outline in _share_out(region, family, own):
            entry = _as_outlined(finding, provenance, outline, others, own, offers)
            entries.append(_labelled(entry, value, names.get(value)))
    links: tuple[Link, ...] = ()
    if earlier:
        following = [read for read in own if read.prior == earlier[0].visit.image]
        entries, links = _linked(entries, following, earlier)
    return Read(
        dataclasses.replace(visit, findings=tuple(finding for finding, _ in entries)),
        {finding.id: provenance for finding, provenance in entries},
        links,
        earlier[0].visit.image if earlier else None,
    )


def _entries(read: Read) -> list[Entry]:
    return [(finding, read.provenance[finding.id]) for finding in read.visit.findings]


def _is_a_readers(entry: Entry) -> bool:
    return entry[1].origin is not Origin.PROPOSED


def _families(
    regions: Mapping[int, Region], names: Mapping[int, str], reads: Sequence[Read]
) -> dict[int, list[Entry]]:
    """The known lesions behind each label: more than one after a split.

    A name is surer than a value, since Slicer renumbers its segments when one is deleted.
    """
    known: list[list[Entry]] = []
    seen: set[str] = set()
    for read in reads:
        by_value: dict[int, list[Entry]] = {}
        for finding, provenance in _entries(read):
            if finding.id not in seen:
                by_value.setdefault(provenance.label_value, []).append((finding, provenance))
        known += by_value.values()
        seen.update(read.provenance)

    families = {}
    uses = Counter(names.get(value) for value in regions)
    for value in regions:
        name = names.get(value)
        named = [family for family in known if family[0][0].description.name == name]
        if name and uses[name] == 1 and len(named) == 1:
            families[value] = named[0]
            known.remove(named[0])
    for value in regions.keys() - families.keys():
        declared = LABELS.get(names.get(value, ""))
        for family in known:
            finding, provenance = family[0]
            theirs = LABELS.get(finding.description.name or "", provenance.label_value)
            if theirs == declared if declared else provenance.label_value == value:
                families[value] = family
                known.remove(family)
                break
    return families


def _new(region: Region, value: int, used: set[str]) -> Entry:
    name = f"L{value}" if f"L{value}" not in used else next_id(used)
    return Finding(name, Status.MEASURED, region.center_mm), Provenance(Origin.DRAWN)


def _outlined_here(name: str, own: Sequence[Read]) -> list[tuple[Lesion, Entry]]:
    return [
        (finding.lesion, (finding, provenance))
        for read in own
        for finding, provenance in _entries(read)
        if finding.id == name and finding.lesion
    ]


def _share_out(
    region: Region, family: list[Entry], own: Sequence[Read]
) -> list[tuple[Entry, Region]]:
    """Give each fragment of a split lesion its own part of the label."""
    fragments = [
        (entry, outlined[0][0].region)
        for entry in family
        if (outlined := _outlined_here(entry[0].id, own))
    ]
    if len(fragments) < 2:
        return [(fragments[0][0] if fragments else family[0], region)]
    if same_voxels(region, union([outline for _, outline in fragments])):
        return fragments
    shares: dict[int, list[Region]] = {}
    for piece in pieces(region):
        overlaps = [piece.shared_voxels(outline) for _, outline in fragments]
        shares.setdefault(overlaps.index(max(overlaps)), []).append(piece)
    return [(fragments[n][0], union(shares[n])) for n in sorted(shares)]


def _as_outlined(
    finding: Finding,
    provenance: Provenance,
    region: Region,
    others: Sequence[Region],
    own: Sequence[Read],
    offers: Sequence[Offer],
) -> Entry:
    """An outline that the reader left as it was keeps the axes that it was shown with."""
    outlined = _outlined_here(finding.id, own)
    near = [offer for offer in reversed(offers) if offer.lesion.region.shared_voxels(region)]
    same = [offer for offer in near if same_voxels(offer.lesion.region, region)]
    state = next((kept.state for _, (kept, _) in outlined if kept.state), None)
    for lesion, (kept, source) in sorted(outlined, key=lambda one: not _is_a_readers(one[1])):
        if same_voxels(lesion.region, region):
            origin = Origin.ACCEPTED if source.origin == Origin.PROPOSED else source.origin
            kept = dataclasses.replace(kept, state=state)
            return kept, dataclasses.replace(source, origin=origin)

    description, note = finding.description, None
    prompt = (same or near)[0].prompt if near else {}
    if prompt.get("node"):
        description = dataclasses.replace(description, node=True)
    starts = [lesion for lesion, _ in [*near, *outlined] if lesion.region.shared_voxels(region)]
    version = next((lesion.model_version for lesion in starts if lesion.model_version), None)
    answers = [one.lesion for one in near if not Prompt.model_validate(one.prompt).corrections]
    answers += [lesion for lesion, (_, source) in outlined if source.origin in UNEDITED]
    unedited = any(_shows_as(answer.region, region, others) for answer in answers)
    origin = Origin.ACCEPTED if unedited else Origin.EDITED if version else Origin.DRAWN
    if same and bool(description.node) == bool(prompt.get("node")):
        lesion = same[0].lesion
    else:
        lesion = measure_region(region, node=bool(description.node))
        joined = _joined_answers(answers, region, others)
        lesion = Lesion(region, _with_doubt_of(joined, lesion.measurement), version)
        if ndimage.label(region.voxels, np.ones((3, 3, 3)))[1] > 1:
            note = (
                "The label has separate parts. The longest is measured, and all are in the volume."
            )
    finding = Finding(
        finding.id, Status.MEASURED, lesion.center_mm, lesion, description, state, note
    )
    return finding, Provenance(origin, extra={"points": prompt} if prompt else {})


def _joined_answers(
    answers: Sequence[Lesion], label: Region, others: Sequence[Region]
) -> list[Lesion]:
    """The answers that together are the label, as those of the 2D model are, slice by slice."""
    held = [
        x for x in answers if x.region.shared_voxels(label) == np.count_nonzero(x.region.voxels)
    ]
    return held if held and _shows_as(union([x.region for x in held]), label, others) else []


def _with_doubt_of(answers: Sequence[Lesion], measurement: Measurement) -> Measurement:
    confidence = min((answer.confidence for answer in answers), default=measurement.confidence)
    doubted = any(Flag.NEEDS_REVIEW in answer.flags for answer in answers)
    flags = (*[Flag.NEEDS_REVIEW] * doubted, *measurement.flags)
    return dataclasses.replace(measurement, confidence=confidence, flags=flags)


def _shows_as(answer: Region, label: Region, others: Sequence[Region]) -> bool:
    """A label map has one value for each voxel, so other labels may hide a part of an answer."""
    shown = answer.shared_voxels(label)
    if shown < np.count_nonzero(label.voxels):
        return False
    return shown + sum(map(answer.shared_voxels, others)) == np.count_nonzero(answer.voxels)


def _labelled(entry: Entry, value: int, name: str | None) -> Entry:
    """A name that a reader chose outlasts the clients' numbered ones."""
    finding, provenance = entry
    said = finding.description
    if name and (name not in LABELS or said.name is None or said.name in LABELS):
        said = Description(name, said.kind, said.organ, said.node)
    finding = dataclasses.replace(finding, description=said)
    return finding, dataclasses.replace(provenance, label_value=value, tracking_uid="")


def _doubted(entry: Entry, base: Read | None) -> Entry:
    """Say so where nothing but its label ties a lesion to the prior one."""
    finding, provenance = entry
    expected = _outlined_here(finding.id, [base] if base else [])
    if finding.lesion and any(x.region.shared_voxels(finding.lesion.region) for x, _ in expected):
        return entry
    note = f"Linked to the prior lesion by its label alone. {finding.note or ''}".strip()
    return dataclasses.replace(finding, note=note), provenance


def _linked(
    entries: list[Entry], own: Sequence[Read], earlier: Sequence[Read]
) -> tuple[list[Entry], tuple[Link, ...]]:
    """Link to the prior. A lesion that was left out is not assessed, rather than gone."""
    base, drawn = next(iter(own), None), {finding.id for finding, _ in entries}
    before = {name for read in earlier for name in read.provenance}
    entries = [_doubted(entry, base) if entry[0].id in before else entry for entry in entries]
    offered = base.links if base else ()
    pairs = {
        (link.source, link.target): link.confidence
        for link in offered
        if link.source and link.target and link.target in drawn
        if link.source == link.target or link.source not in drawn or link.target not in before
    }
    pairs = {(name, name): 1.0 for name in drawn & before} | pairs
    unseen = [entry for read in reversed(own) for entry in _entries(read) if not entry[0].lesion]
    gone = {entry[0].id: entry for entry in sorted(unseen, key=_is_a_readers)}
    accounted = drawn | {source for source, _ in pairs}
    for finding, provenance in _entries(earlier[0]):
        if finding.id not in accounted:
            status = finding.status if finding.status in GONE else Status.NOT_ASSESSED
            note = None if status in GONE else "The saved label does not hold this lesion."
            left = Finding(
                finding.id, status, finding.center_mm, None, finding.description, note=note
            )
            entries.append(gone.get(finding.id) or (left, Provenance(provenance.origin)))
    new = sorted(drawn - {target for _, target in pairs})
    ended = [x for x in offered if x.target is None and x.source not in accounted]
    return entries, (*links_from_pairs(1, pairs, new=new), *ended)
