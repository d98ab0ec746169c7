"""From one outlined slice to the whole lesion."""

from collections.abc import Container
from itertools import count, pairwise

import cv2
import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Region
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.outline import CERTAIN, Outline
from meaformer.lib.measuring.profiles import cross_sections, ends_mm, side_views
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.two_steps import settle

Stack = dict[int, Outline]
"""The outline on each of a run of slices."""

MOST_SLICES_ASKED = 16
"""Between these, a taller lesion's slices are interpolated."""
PLANES = 4
MOST_GROWTH = 1.15
"""Towards its end a lesion narrows: a slice with more area than this has left it."""
SMALLEST_SECTION_MM = 1.5
SURELY_THERE_SHARE = 0.3
"""A slice with this share of the widest one's area is within the lesion, unless it is the last."""
LOGITS_PER_PIXEL = 0.3
"""How hard a rough outline holds a clicked answer, for each pixel that they lie apart."""


def follow(scan: Scan, k: int, clicked: Outline) -> Stack:
    """The lesion's outline on every slice that it reaches from `clicked`, on slice `k`."""
    sections = _sections(scan, k, clicked)
    first, last = min(sections), max(sections)
    picks = np.linspace(first, last, min(last - first + 1, MOST_SLICES_ASKED)).round().astype(int)
    widest_mm = max(np.ptp(points * scan.spacing_mm, axis=0).max() for points in sections.values())
    priors = {n: _prior(scan, sections[n], widest_mm) for n in picks.tolist() if n in sections}
    priors.pop(k, None)
    least_mm2 = SURELY_THERE_SHARE * max((prior.area_mm2 for prior in priors.values()), default=0)
    within = {n for n, prior in priors.items() if first < n < last and prior.area_mm2 > least_mm2}
    found = dict(zip(priors, refine(scan, priors, within), strict=True)) | {k: clicked}
    used = [n for n, outline in found.items() if outline.area_mm2]
    # Within the lesion, a slice on which the network saw nothing keeps the side views' guess.
    stack = {
        n: outline if outline.area_mm2 else priors[n]
        for n, outline in found.items()
        if min(used) <= n <= max(used)
    }
    stack = fill_between(scan, stack)
    # The side views share an axis, which a slanted lesion leaves before it ends.
    reach = max(1, (last - first) // 4)
    for end, direction in ((min(stack), -1), (max(stack), 1)):
        stack |= run_on(scan, end, stack[end], direction, reach)
    return stack


def _sections(scan: Scan, k: int, clicked: Outline) -> dict[int, Floats]:
    """A first look finds the lesion's widest slice; the side views that count go through that."""
    own = {k: clicked.boundary_ij}
    glance = side_views(scan, k, clicked, 2)
    if not glance:
        return own
    guess = cross_sections(scan, glance) or own
    areas = {n: cv2.contourArea(_hull(points).astype(np.float32)) for n, points in guess.items()}
    widest, section = max(areas, key=areas.__getitem__), clicked
    if areas[widest] > 1.05 * areas.get(k, 0) and widest != k:
        [section] = refine(scan, {widest: _prior(scan, guess[widest], 0)})
        section = settle(scan, widest, section).outline if section.area_mm2 else clicked
    if section is clicked or section.area_mm2 < clicked.area_mm2:
        widest, section = k, clicked
    profiles = side_views(scan, widest, section, PLANES, ends_mm(glance))
    return (cross_sections(scan, profiles) if profiles else {}) | own


def refine(scan: Scan, priors: Stack, within: Container[int] = ()) -> list[Outline]:
    """The network's outline on each slice, from a rough one.

    Shown the rough outline, it may answer that the lesion has ended. The slices known to be
    `within` the lesion get a click instead, since shown a rough outline it copies the flaws.
    """
    queries = [
        scan.query(k, prior.crop, include=prior.core_ij)
        if k in within
        else scan.query(k, prior.crop, prior=prior)
        for k, prior in priors.items()
    ]
    found = []
    for (k, prior), answer in zip(priors.items(), scan.outline(queries), strict=True):
        logits = answer.logits
        if k in within:
            logits = logits + LOGITS_PER_PIXEL * (_signed_distance(prior) + 1).clip(-8, 8)
        found.append(scan.section(prior.crop, logits).parts_touching(prior.inside))
    return found


def run_on(scan: Scan, k: int, outline: Outline, direction: int, most_slices: int) -> Stack:
    """Outlines past slice `k`, until one is empty, loses the last, or jumps in area."""
    beyond: Stack = {}
    for n in count(k + direction, direction):
        if len(beyond) == most_slices or not 0 <= n < len(scan.hu):
            break
        [found] = refine(scan, {n: outline})
        if not 0 < found.area_mm2 <= MOST_GROWTH * outline.area_mm2 or found.dice(outline) < 0.3:
            break
        beyond[n] = outline = found
    return beyond


def fill_between(scan: Scan, stack: Stack) -> Stack:
    filled, depths = dict(stack), scan.geometry.slice_depths_mm
    for below, above in pairwise(sorted(stack)):
        if above - below > 1:
            both = np.vstack([stack[below].box_ij, stack[above].box_ij])
            crop = Crop.around(both, scan.spacing_mm, context=1.3)
            lower, upper = (_signed_distance(stack[k].on(crop)) for k in (below, above))
            for k in range(below + 1, above):
                share = float((depths[k] - depths[below]) / (depths[above] - depths[below]))
                between = Outline(crop, lower + share * (upper - lower))
                filled[k] = between if between.area_mm2 else stack[above if share > 0.5 else below]
    return filled


def cut_to_box(stack: Stack, box_ijk: Floats) -> Stack:
    """What lies in the voxels from one corner to the other."""
    low, high = np.sort(box_ijk, axis=0) + np.array([[-0.5], [0.5]])
    edges_ij = np.array([low[:2], high[:2]])
    cut = {k: outline.cut_to(edges_ij) for k, outline in stack.items() if low[2] < k < high[2]}
    return {k: outline for k, outline in cut.items() if outline.area_mm2}


def to_region(scan: Scan, stack: Stack) -> Region:
    corners = np.vstack([outline.box_ij for outline in stack.values()])
    last_ij = np.array(scan.geometry.size_ijk[:2]) - 1
    low, high = np.clip([corners.min(axis=0) - 1, corners.max(axis=0) + 2], 0, last_ij).astype(int)
    first = min(stack)
    voxels = np.zeros((max(stack) - first + 1, *(high - low + 1)[::-1]), bool)
    for k, outline in stack.items():
        logits = outline.crop.paste(outline.logits, low, 1, high - low + 1, -CERTAIN)
        # A section smaller than a pixel still takes the pixel that it lies in.
        voxels[k - first] = logits >= min(0, logits.max()) if logits.max() > -CERTAIN else False
    return Region.from_mask(scan.geometry, voxels, (first, *low[::-1]))


def _prior(scan: Scan, points_ij: Floats, widest_mm: float) -> Outline:
    """The convex outline of the points, on a crop that keeps some of the whole lesion's scale."""
    crop = Crop.around(points_ij, scan.spacing_mm)
    crop = Crop(crop.center_ij, max(crop.side_mm, widest_mm), scan.spacing_mm)
    margin = (
        SMALLEST_SECTION_MM / 2 / scan.spacing_mm * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    )
    corners = np.vstack([points_ij, points_ij.mean(axis=0) + margin])
    return Outline.of_polygon(_hull(corners), crop, scan.size)


def _hull(points: Floats) -> Floats:
    return cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)


def _signed_distance(outline: Outline) -> np.ndarray:
    inside, outside = (
        cv2.distanceTransform(side, cv2.DIST_L2, 3) for side in (outline.inside, 1 - outline.inside)
    )
    return np.minimum(inside, CERTAIN * 8) - np.minimum(outside, CERTAIN * 8)
