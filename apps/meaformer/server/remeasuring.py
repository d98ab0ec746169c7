"""Moving a patient to the live model, by measuring all of their saved visits again."""

from dataclasses import replace
from typing import Any

from meaformer.infers.click import Prompt
from meaformer.lib.core.clicks import click_in
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Finding
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Flag
from meaformer.lib.evaluation.measuring import dice
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.response.lineage import is_node
from meaformer.lib.store.reads import FINAL, UNEDITED, Origin, Provenance, SavedRead, Version
from meaformer.server.errors import NotFoundError
from meaformer.server.site import Site

SAME_LESION_DICE = 0.3
KEPT = "Edited from an older model's outline, and not remeasured: compare it with the other visits."


def remeasure(site: Site, image: str) -> dict[str, Any]:
    """Save a new version of each of the visits of this image's patient.

    Nothing is saved unless every lesion is found again. What a reader did by hand is kept.
    """
    own = site.store.latest(image)
    patient = own.scan.patient if own else site.image(image).patient
    if not (versions := _saves_of(site, patient)):
        raise NotFoundError("Nothing is saved for this patient, so the live model measures them.")
    measurer = site.measurers.get()
    # Each visit's response is worked out from the saves before it.
    versions.sort(key=lambda version: len(site.history(version.image)))
    reads = [saved for version in versions if (saved := site.latest(version.image))]
    again = [_again(site, measurer, saved) for saved in reads]
    if any(count is not None for _, count in again):
        for saved, _ in again:
            # No reader has seen the new outlines, so each response is provisional until one signs.
            visit = replace(
                saved.read.visit, new_lesions_searched=False, non_targets_assessed=False
            )
            site.save(replace(saved.read, visit=visit), based_on=saved.version.number)
    remeasured = sum(count or 0 for _, count in again)
    kept = sum(len(saved.read.measured) for saved in reads) - remeasured
    return {"version": measurer.version, "remeasured": remeasured, "kept": kept}


def _saves_of(site: Site, patient: str) -> list[Version]:
    """With those of any plain file that names no patient, but was linked to one of theirs."""
    saves = {x.image: x for x in site.store.current() if x.tag == FINAL}
    links = [{x.patient, saves[x.prior].patient} for x in saves.values() if x.prior in saves]
    names = {patient}
    while more := {name for link in links if link & names for name in link} - names:
        names |= more
    return [x for x in saves.values() if x.patient in names]


def _again(site: Site, measurer: Measurer, saved: SavedRead) -> tuple[SavedRead, int | None]:
    """The read by the new model, and how many lesions that measured; None if it already was."""
    read, count = saved.read, 0
    findings, provenance = {x.id: x for x in read.visit.findings}, dict(read.provenance)
    up_to_date = (None, measurer.version)
    old = [x for x in read.measured if x.lesion and x.lesion.model_version not in up_to_date]
    for finding in old:
        assert finding.lesion
        if (drawn := _prompt_to_repeat(saved, finding)) is None:
            # From now on it is the reader's alone, and pins the patient to no model.
            own = replace(finding.lesion, model_version=None)
            note = " ".join(filter(None, [finding.note, KEPT]))
            findings[finding.id] = replace(finding, lesion=own, note=note)
        else:
            findings[finding.id] = _measured(site, measurer, saved, finding, drawn)
            provenance[finding.id] = replace(provenance[finding.id], origin=Origin.PROPOSED)
            count += 1
    visit = replace(read.visit, findings=tuple(findings.values()))
    read = replace(read, visit=visit, provenance=provenance, reader="remeasured")
    return replace(saved, read=read), count if old else None


def _prompt_to_repeat(saved: SavedRead, finding: Finding) -> dict[str, Any] | None:
    """None if that would lose a reader's work: an edit by hand, or clicks that were not kept."""
    if not saved.read.model_of(finding):
        return None
    source = saved.read.provenance[finding.id]
    drawn = _as_drawn(source, saved.scan.geometry)
    return drawn if source.origin in UNEDITED or drawn.keys() & {"include", "exclude"} else None


def _as_drawn(provenance: Provenance, geometry: Geometry) -> dict[str, Any]:
    """The old prompt, if more than a click. The panel keeps millimetres, stock clients voxels."""
    in_mm = provenance.extra.get("prompt", {})
    points = Prompt.model_validate(provenance.extra.get("points", {}))
    given = points.pointing(geometry) | points.corrections
    given |= {name: geometry.mm_to_ijk(points_mm) for name, points_mm in in_mm.items() if points_mm}
    return given if given.keys() - {"click"} else {}


def _measured(
    site: Site, measurer: Measurer, saved: SavedRead, finding: Finding, drawn: dict[str, Any]
) -> Finding:
    old, said, volume = finding.lesion, finding.description, site.volume(saved.version.image)
    assert old
    try:
        new = measurer.measure(
            volume,
            **drawn or {"click": click_in(old.region)},
            node=is_node(said.node, said.organ),
            single_slice=Flag.SINGLE_SLICE in old.flags,
            expected_mm=None if drawn else old.long_axis_mm,
        )
    except InputError:
        new = None
    if not new or dice(new.region, old.region) < SAME_LESION_DICE:
        raise InputError(
            f"The live model does not find {finding.id} as it was saved on "
            f"{saved.version.date or saved.version.image}, so nothing was changed. Correct that "
            "lesion by hand, and try again."
        )
    note = f"Remeasured by a newer model: its long axis was {old.long_axis_mm:.1f} mm."
    return replace(finding, lesion=new, center_mm=new.center_mm, note=note)
