"""Where a lesion ends, seen from the side.

On an axial slice, the end of a lesion looks much like whatever follows it, and a slice-by-slice
search runs away. On an upright plane the end is an edge like any other, which the network finds.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.crop import SUPERSAMPLING, Crop
from meaformer.lib.measuring.diameters import crossings
from meaformer.lib.measuring.outline import Outline
from meaformer.lib.measuring.planes import UprightPlane
from meaformer.lib.measuring.queries import Query
from meaformer.lib.measuring.scan import Scan

MILLIMETRES = np.ones(2)
# Err on the tall side: each axial slice can still come back empty.
REACH_LOGIT = np.float32(1)


@dataclass(frozen=True, eq=False)
class Profile:
    """An outline on an upright plane, as (distance from `axis_ij`, slice depth) in mm."""

    axis_ij: Floats
    step_ij: Floats
    """One millimetre along the plane."""
    outline: Outline

    def chords_ij(self, depths_mm: Floats) -> Floats:
        """`[n, 2, 2]`: the lesion's two edges at each depth; NaN beyond its ends."""
        boundary = self.outline.boundary_ij
        first, last = crossings(boundary, np.array([0.0, 1.0]), depths_mm[:, None])
        distances = np.where(np.isfinite(first), [-first, -last], np.nan).T
        return self.axis_ij + distances[..., None] * self.step_ij


def side_views(
    scan: Scan, k: int, section: Outline, planes: int, ends_mm: Floats | None = None
) -> list[Profile]:
    """Profiles on `planes` planes through the core of `section`, the outline on slice `k`.

    `ends_mm` are the depths at which the lesion is thought to end; by default it is a ball.
    """
    depth = scan.geometry.slice_depths_mm[k]
    if ends_mm is None:
        ends_mm = depth + section.diameters_mm[0] * np.array([-0.6, 0.6])
    axis_ij = section.core_ij
    boundary_mm = (section.boundary_ij - axis_ij) * scan.spacing_mm
    steps, crops, queries = [], [], []
    for angle in np.arange(planes) * np.pi / planes:
        direction = np.array([np.cos(angle), np.sin(angle)])
        edges = np.ravel(crossings(boundary_mm, direction[::-1] * [1, -1], np.zeros((1, 1))))
        if not np.isfinite(edges).all():
            continue
        crop = Crop.around(np.column_stack([edges, ends_mm]), MILLIMETRES)
        step_ij = direction / scan.spacing_mm
        center_ij, center_depth = axis_ij + crop.center_ij[0] * step_ij, crop.center_ij[1]
        plane = UprightPlane(scan.geometry, center_ij, center_depth, angle, crop.side_mm)
        hu = plane.sample(scan.hu, scan.size * SUPERSAMPLING)
        hu = cv2.resize(hu, (scan.size, scan.size), interpolation=cv2.INTER_AREA)
        chord = crop.from_slice(np.column_stack([edges, [depth, depth]]))
        queries.append(Query(hu, crop.side_mm, crop.from_slice([[0, depth]]), chord=chord))
        steps.append(step_ij)
        crops.append(crop)
    profiles = [
        Profile(
            axis_ij,
            step_ij,
            Outline(crop, answer.logits + REACH_LOGIT).part_nearest(np.array([0, depth])),
        )
        for step_ij, crop, answer in zip(steps, crops, scan.outline(queries), strict=True)
    ]
    return [profile for profile in profiles if profile.outline.area_mm2]


def ends_mm(profiles: list[Profile]) -> Floats:
    """The depths of the lesion's two ends. The median ignores a plane that followed a vessel."""
    return np.median([profile.outline.box_ij[:, 1] for profile in profiles], axis=0)


def cross_sections(scan: Scan, profiles: list[Profile]) -> dict[int, Floats]:
    """For each slice that half the profiles or more reach, their edge points on it, `[n, 2]`."""
    depths = scan.geometry.slice_depths_mm
    reach = np.array([profile.outline.box_ij[:, 1] for profile in profiles])
    near = np.flatnonzero((depths >= reach.min()) & (depths <= reach.max()))
    edges = np.concatenate([profile.chords_ij(depths[near]) for profile in profiles], axis=1)
    seen = np.isfinite(edges[..., 0])
    return {
        int(k): points[found]
        for k, points, found in zip(near, edges, seen, strict=True)
        if found.sum() >= len(profiles)
    }
