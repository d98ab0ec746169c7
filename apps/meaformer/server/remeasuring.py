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
from meaformer.lib.store.reads import FINAL, Origin, Provenance, SavedRead
from meaformer.server.errors import NotFoundError
from meaformer.server.site import Site
from meaformer.server.site_labels import JUDGING

SAME_LESION_DICE = 0.3


def remeasure(site: Site, image: str) -> dict[str, Any]:
    """Save a new version of each of the visits of this image's patient.

    Nothing is saved unless every lesion is found again. What a reader edited or drew is kept.
    """
    own = site.store.latest(image)
    patient = own.scan.patient if own else site.image(image).patient
    versions = [x for x in site.store.current(patient) if x.tag == FINAL] if patient else []
    if not versions:
        raise NotFoundError("Nothing is saved for this patient, so the live model measures them.")
    measurer = site.measurers.get()
    # Each visit's response is worked out from the saves before it.
    versions.sort(key=lambda version: len(site.history(version.image)))
    reads = [saved for version in versions if (saved := site.latest(version.image))]
    again = [_again(site, measurer, saved) for saved in reads]
    if any(count is not None for _, count in again):
        for saved, _ in again:
            site.save(saved.read, based_on=saved.version.number)
    remeasured = sum(count or 0 for _, count in again)
    kept = sum(len(saved.read.measured) for saved in reads) - remeasured
    return {"version": measurer.version, "remeasured": remeasured, "kept": kept}


def _again(site: Site, measurer: Measurer, saved: SavedRead) -> tuple[SavedRead, int | None]:
    """The read by the new model, and how many lesions that measured; None if it already was."""
    read, count = saved.read, 0
    findings, provenance = {x.id: x for x in read.visit.findings}, dict(read.provenance)
    up_to_date = (None, measurer.version)
    old = [x for x in read.measured if x.lesion and x.lesion.model_version not in up_to_date]
    for finding in old:
        assert finding.lesion
        if provenance[finding.id].origin in JUDGING:
            # From now on it is the reader's alone, and pins the patient to no model.
            findings[finding.id] = replace(
                finding, lesion=replace(finding.lesion, model_version=None)
            )
        else:
            findings[finding.id] = _measured(site, measurer, saved, finding)
            provenance[finding.id] = replace(provenance[finding.id], origin=Origin.PROPOSED)
            count += 1
    visit = replace(read.visit, findings=tuple(findings.values()))
    if count:
        # No reader has seen the new outlines, so the response is provisional until one signs.
        visit = replace(visit, new_lesions_searched=False, non_targets_assessed=False)
    read = replace(read, visit=visit, provenance=provenance, reader="remeasured")
    return replace(saved, read=read), count if old else None


def _as_drawn(provenance: Provenance, geometry: Geometry) -> dict[str, Any]:
    """The old prompt, if more than a click. The panel keeps millimetres, stock clients voxels."""
    in_mm = provenance.extra.get("prompt", {})
    points = Prompt.model_validate(provenance.extra.get("points", {}))
    given = points.pointing(geometry) | points.corrections
    given |= {name: geometry.mm_to_ijk(in_mm[name]) for name in ("box", "line") if in_mm.get(name)}
    return given if given.keys() - {"click"} else {}


def _measured(site: Site, measurer: Measurer, saved: SavedRead, finding: Finding) -> Finding:
    old, said, volume = finding.lesion, finding.description, site.volume(saved.version.image)
    assert old
    try:
        drawn = _as_drawn(saved.read.provenance[finding.id], volume.geometry)
        new = measurer.measure(
            volume,
            **drawn or {"click": click_in(old.region)},
            node=is_node(said.node, said.organ),
            single_slice=Flag.SINGLE_SLICE in old.flags,
            expected_mm=old.long_axis_mm,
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
