"""Further clicks. One that includes only ever adds, and one that excludes only ever removes."""

from dataclasses import replace
from itertools import count

import cv2
import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.core.region import Region, union
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.outline import CERTAIN, Outline
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.stack import Stack, fill_between, run_on

FURTHEST_INCLUDE_MM = 150
POINT_RADIUS_PX = 2.0


def correct(scan: Scan, stack: Stack, clicked: int, prompt: Prompt) -> Stack:
    """The stack with every correction that it does not already obey."""
    for adding, points in ((True, prompt.include), (False, prompt.exclude)):
        for *ij, k in np.rint(points).tolist():
            point_ij, k = np.array(ij), int(k)
            if (k in stack and stack[k].holds(point_ij)) == adding:
                continue
            if k in stack:
                stack = _carried(scan, stack, k, point_ij, adding, prompt)
            else:
                stack = _extended(scan, stack, k, point_ij)
            stack = _run_through(stack, clicked)
    return stack


def obeying(corrected: Region, before: Region, prompt: Prompt) -> Region:
    """The promises above, kept to the voxel whatever resampling did to the outlines."""
    include, exclude = (np.rint(p[:, ::-1]).astype(int) for p in (prompt.include, prompt.exclude))
    points = [Region(before.geometry, kji, np.ones((1, 1, 1), bool)) for kji in include]
    whole = union([corrected, before, *points])
    corner, shape = whole.corner_kji, whole.voxels.shape
    voxels = corrected.within(corner, shape) if len(exclude) else whole.voxels
    if not len(include):
        voxels = voxels & before.within(corner, shape)
    voxels[*(include - corner).T] = True
    for kji in exclude:
        if whole.contains_ijk(kji[::-1]):
            voxels[*(kji - corner)] = False
    return Region.from_mask(before.geometry, voxels, corner)


def _carried(
    scan: Scan, stack: Stack, k: int, point_ij: Floats, adding: bool, prompt: Prompt
) -> Stack:
    """Correct slice `k`, then its neighbours for as long as they show the same mistake."""
    _check_near(scan, stack[k], point_ij, 0)
    crop = Crop.around(np.vstack([stack[k].box_ij, point_ij]), scan.spacing_mm, context=1.8)
    before = stack[k].on(crop)
    inside = np.vstack([prompt.click, prompt.include])
    inside_ij, outside_ij = (p[np.rint(p[:, 2]) == k, :2] for p in (inside, prompt.exclude))
    query = scan.query(k, crop, prior=before, include=inside_ij, exclude=outside_ij)
    fixed = _changed(before, scan.outline([query])[0].logits, point_ij, adding)
    if not adding:
        for kept_ij in inside_ij:
            fixed = _changed(fixed, fixed.logits, kept_ij, adding=True)
    corrected, first_change = stack | {k: fixed}, fixed.inside ^ before.inside
    # A part that is this wide on one slice is about as tall.
    reach_mm = 1.5 * np.sqrt(first_change.sum()) * crop.side_mm / scan.size
    depths = scan.geometry.slice_depths_mm
    for direction in (-1, 1):
        last, change = fixed, first_change
        for n in count(k + direction, direction):
            if n not in stack or not change.any():
                break
            apart_mm = abs(depths[n] - depths[k])
            if apart_mm > reach_mm and abs(n - k) > 1:
                break
            last, change = _neighbour(scan, n, stack[n].on(crop), last, change, adding)
            corrected[n] = last if change.any() else stack[n]
    return corrected


def _neighbour(
    scan: Scan, k: int, before: Outline, beside: Outline, change: np.ndarray, adding: bool
) -> tuple[Outline, np.ndarray]:
    """Slice `k` with the `change` just made `beside` it, as far as its own picture agrees."""
    crop = before.crop
    disputed = Outline(crop, (change & (before.inside != adding)) - np.float32(0.5))
    if not disputed.area_mm2:
        return before, disputed.inside
    # Asked with the corrected neighbour as its prior, the network is free to disagree.
    hint = {} if adding else {"exclude": disputed.core_ij}
    [answer] = scan.outline([scan.query(k, crop, prior=beside, **hint)])  # type: ignore[arg-type]
    near = cv2.dilate(change, np.ones((5, 5), np.uint8)) > 0
    either = np.maximum if adding else np.minimum
    after = Outline(crop, np.where(near, either(before.logits, answer.logits), before.logits))
    return after, after.inside ^ before.inside


def _extended(scan: Scan, stack: Stack, k: int, point_ij: Floats) -> Stack:
    """The lesion goes on to slice `k`, past where it was thought to end."""
    end = min(stack, key=lambda n: abs(n - k))
    depths = scan.geometry.slice_depths_mm
    _check_near(scan, stack[end], point_ij, abs(depths[k] - depths[end]))
    widest = max(stack.values(), key=lambda outline: outline.area_mm2)
    crop = Crop(
        point_ij, 0.8 * Crop.around(widest.box_ij, scan.spacing_mm).side_mm, scan.spacing_mm
    )
    [answer] = scan.outline([scan.query(k, crop, include=point_ij)])
    nothing = Outline(crop, np.full_like(answer.logits, -CERTAIN))
    found = _changed(nothing, answer.logits, point_ij, adding=True)
    radius_mm = np.sqrt(found.area_mm2 / np.pi)
    most_slices = int(radius_mm / scan.geometry.spacing_ijk_mm[2])
    beyond = run_on(scan, k, found, 1 if k > end else -1, most_slices)
    return fill_between(scan, stack | {k: found} | beyond)


def _changed(before: Outline, logits: np.ndarray, point_ij: Floats, adding: bool) -> Outline:
    """`before`, with the part at the point added or removed as `logits` has it."""
    crop = before.crop
    sign = 1 if adding else -1
    toward = np.maximum(sign * logits, sign * before.logits)
    spot = _spot(crop, toward, point_ij)
    toward = np.maximum(toward, spot)
    flipped = Outline(crop, np.minimum(toward, -sign * before.logits)).parts_touching(spot > 0)
    near = cv2.dilate(flipped.inside, np.ones((3, 3), np.uint8)) > 0
    return replace(before, logits=np.where(near, sign * toward, before.logits))


def _spot(crop: Crop, agreeing: np.ndarray, point_ij: Floats) -> np.ndarray:
    """Logits of a disc at the point, drawn out to the nearest place where `agreeing` is positive.

    Where the network will not follow a click, this leaves a notch or a bump, not a hole or a speck.
    """
    size = len(agreeing)
    point = np.rint(crop.from_slice(point_ij) * size - 0.5).astype(int)
    places = np.argwhere(agreeing > 0)[:, ::-1] if (agreeing > 0).any() else point[None]
    nearest = places[np.square(places - point).sum(axis=1).argmin()]
    line = cv2.line(np.ones((size, size), np.uint8), point.tolist(), nearest.tolist(), (0,))
    radius = max(POINT_RADIUS_PX, float(crop.spacing_mm.max()) * size / crop.side_mm)
    return CERTAIN * (1 - cv2.distanceTransform(line, cv2.DIST_L2, 3) / np.float32(radius))


def _run_through(stack: Stack, clicked: int) -> Stack:
    """The slices that an unbroken run of outlines joins to the clicked one."""
    kept = {clicked: stack[clicked]}
    for direction in (-1, 1):
        for k in count(clicked + direction, direction):
            if k not in stack or not stack[k].area_mm2:
                break
            kept[k] = stack[k]
    return kept


def _check_near(scan: Scan, outline: Outline, point_ij: Floats, depth_mm: float) -> None:
    apart_mm = np.linalg.norm((outline.boundary_ij - point_ij) * scan.spacing_mm, axis=1).min()
    if np.hypot(apart_mm, depth_mm) > FURTHEST_INCLUDE_MM:
        raise InputError(
            f"An included point is over {FURTHEST_INCLUDE_MM} mm from the lesion. "
            "Measure it as a lesion of its own."
        )
