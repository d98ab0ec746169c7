"""A reader's clicks, boxes, lines and dragged calipers, as changes to one entry."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Status
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Caliper, Flag, Lesion
from meaformer.lib.core.pieces import pieces
from meaformer.lib.core.region import Region, union
from meaformer.lib.measuring.masks import extent_flags, measure_region
from meaformer.lib.response.lineage import is_node as said_to_be_node
from meaformer.lib.store.reads import Origin
from meaformer.lib.tracking.followup import SAME_LESION_OVERLAP
from meaformer.lib.tracking.regions import shared_fraction
from meaformer.server.viewer.case import Case
from meaformer.server.viewer.sheet import Entry, Outline, Point, Prompt, point

SHORTEST_CALIPER_MM = 0.5
ADJACENT_MM = 5


def is_node(case: Case, entry: Entry) -> bool:
    if entry.parents:
        return any(case.counted_before[parent].node for parent in entry.parents)
    return said_to_be_node(entry.node, entry.organ)


def overlapping(one: Region, other: Region) -> bool:
    return shared_fraction(one, other) >= SAME_LESION_OVERLAP


def adjacent(one: Lesion, other: Lesion) -> bool:
    reach_mm = (one.long_axis_mm + other.long_axis_mm) / 2 + ADJACENT_MM
    return bool(np.linalg.norm(one.center_mm - other.center_mm) <= reach_mm)


def joined(case: Case, entry: Entry, others: list[Entry]) -> Entry:
    """Outlines that meet, measured as one."""
    lesions = [lesion_of(case, each) for each in (entry, *others)]
    region = union([lesion.region for lesion in lesions])
    if len([*pieces(region)]) >= sum(len([*pieces(lesion.region)]) for lesion in lesions):
        raise InputError(
            f"The outlines of {entry.id} and {others[0].id} do not meet. Add the part between "
            f"them to {entry.id}, and merge again."
        )
    whole = measure_region(region, is_node(case, entry))
    entry = _with_lesion(entry, replace(whole, model_version=lesions[0].model_version))
    return entry.but(origin=Origin.EDITED, prompt=Prompt(), own_calipers=False)


def measured(case: Case, entry: Entry, prompt: Prompt) -> Entry:
    """`entry` with the model's answer to `prompt`."""

    def voxel(point_mm: Point) -> tuple[int, int, int]:
        i, j, k = np.rint(case.geometry.mm_to_ijk(point_mm)).astype(int).tolist()
        return i, j, k

    lesion = case.measurer.measure(
        case.volume,
        click=prompt.click and voxel(prompt.click),
        box=prompt.box and case.geometry.mm_to_ijk(_on_one_slice(case, prompt.box)[0]),
        line=prompt.line and case.geometry.mm_to_ijk(_on_one_slice(case, prompt.line)[0]),
        include=[voxel(each) for each in prompt.include],
        exclude=[voxel(each) for each in prompt.exclude],
        node=is_node(case, entry),
    )
    origin = Origin.EDITED if prompt.include or prompt.exclude else Origin.ACCEPTED
    return _with_lesion(entry, lesion).but(prompt=prompt, origin=origin, own_calipers=False)


def corrected(case: Case, entry: Entry, include: bool, point_mm: Point) -> Entry:
    """Add or remove the part at `point_mm`. It overrules an opposite click on the same spot."""
    prompt = entry.prompt
    if not (prompt.click or prompt.box or prompt.line):
        prompt = prompt.but(click=_deepest_point(lesion_of(case, entry).region))
    mine, opposite = ("include", "exclude") if include else ("exclude", "include")
    reach_mm = 2 * case.geometry.spacing_ijk_mm[:2].max()
    kept = [
        p for p in getattr(prompt, opposite) if np.linalg.norm(np.subtract(p, point_mm)) > reach_mm
    ]
    points = {mine: (*getattr(prompt, mine), point_mm), opposite: tuple(kept)}
    return measured(case, entry, prompt.but(**points))


def on_recist_slice(case: Case, entry: Entry, before: Entry) -> Entry:
    """Measure again if it has become a node or ceased to be one, as that changes the slice."""
    if entry.own_calipers or not entry.outline or is_node(case, entry) == is_node(case, before):
        return entry
    prompt = entry.prompt
    if prompt.click or prompt.box or prompt.line:
        return measured(case, entry, prompt)
    old = case.lesion(entry.outline)
    new = measure_region(old.region, is_node(case, entry))
    return _with_lesion(entry, replace(new, model_version=old.model_version))


def with_calipers(case: Case, entry: Entry, ends_mm: tuple[Point, ...]) -> Entry:
    """The reader's own axes count from now on. The mask, and so the volume, stay."""
    lesion, view = lesion_of(case, entry), AxialView(case.geometry)
    ends, k = _on_one_slice(case, ends_mm)
    short, long = sorted((Caliper(ends[2:]), Caliper(ends[:2])), key=lambda axis: axis.length_mm)
    if short.length_mm < SHORTEST_CALIPER_MM:
        raise InputError("That leaves an axis with no length. Drag its ends apart.")
    counted_mm = (short if is_node(case, entry) else long).length_mm
    axial = view.from_source_region(lesion.region)
    measurement = replace(
        lesion.measurement,
        long_axis=long,
        short_axis=short,
        slice=view.source_slice(k),
        flags=extent_flags(axial, counted_mm, Flag.SINGLE_SLICE in lesion.flags),
    )
    origin = Origin.DRAWN if entry.origin is Origin.DRAWN else Origin.EDITED
    entry = _with_lesion(entry, replace(lesion, measurement=measurement))
    return entry.but(origin=origin, own_calipers=True)


def lesion_of(case: Case, entry: Entry) -> Lesion:
    if not entry.outline:
        raise InputError(f"{entry.id} has no outline here. Choose Move, and click where it is.")
    return case.lesion(entry.outline)


def _with_lesion(entry: Entry, lesion: Lesion) -> Entry:
    return entry.but(
        status=Status.MEASURED,
        center_mm=point(lesion.center_mm),
        outline=Outline.of(lesion),
        state=entry.state if entry.outline else None,
        note=None,
    )


def _on_one_slice(case: Case, points_mm: tuple[Point, ...]) -> tuple[Floats, int]:
    """The points moved onto their axial slice, and its index there."""
    axial = AxialView(case.geometry).geometry
    ijk = axial.mm_to_ijk(points_mm)
    ijk[:, 2] = np.rint(ijk[:, 2])
    if np.ptp(ijk[:, 2]):
        raise InputError("RECIST is measured on axial slices. Draw it in the axial view.")
    if not axial.contains_ijk(ijk).all():
        raise InputError("That reaches outside the image. Keep both ends inside it.")
    return axial.ijk_to_mm(ijk), int(ijk[0, 2])


def _deepest_point(region: Region) -> Point:
    spacing = region.geometry.spacing_ijk_mm[::-1]
    depth = ndimage.distance_transform_edt(np.pad(region.voxels, 1), sampling=spacing)
    kji = np.add(np.unravel_index(depth.argmax(), depth.shape), region.corner_kji) - 1
    return point(region.geometry.ijk_to_mm(kji[::-1]))
