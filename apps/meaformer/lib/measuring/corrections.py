"""Further clicks. One that includes only ever adds, and one that excludes only ever removes."""

from dataclasses import replace
from itertools import count

import cv2
import numpy as np

from meaformer.lib.core.errors import InputError, NoLesionError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.core.region import Region, union
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.outline import CERTAIN, Outline
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.stack import Stack, fill_between, run_on

FURTHEST_INCLUDE_MM = 150
POINT_RADIUS_PX = 2.0
# How far a correction reaches, in multiples of the way from its click to the outline.
REACH_IN_SLICE, REACH_ACROSS_SLICES = 2.5, 1.5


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
            if not stack[clicked].area_mm2:
                raise NoLesionError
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
    """Correct slice `k`, and its neighbours for as long as they show the same mistake.

    Readers click in the middle of a mistake, so the way from the click to the outline tells its
    size. The network decides the change, within a few times that way.
    """
    _check_near(scan, stack[k], point_ij, 0)
    apart_mm = abs(scan.geometry.slice_depths_mm - scan.geometry.slice_depths_mm[k])
    size_mm = _way_to_outline_mm(scan, stack[k], point_ij) + scan.spacing_mm.max()
    wrong = _run_through({n: o for n, o in stack.items() if o.holds(point_ij) != adding}, k)
    slices = [n for n in wrong if apart_mm[n] <= REACH_ACROSS_SLICES * size_mm or abs(n - k) == 1]
    inside = np.vstack([prompt.click, prompt.include])

    def points_on(n: int) -> dict[str, Floats]:
        given = {"include": inside, "exclude": prompt.exclude}
        points = {name: ijk[np.rint(ijk[:, 2]) == n, :2] for name, ijk in given.items()}
        own = "include" if adding else "exclude"
        return points | {own: np.vstack([points[own], point_ij])}

    boxes = {n: np.vstack([stack[n].box_ij, point_ij]) for n in slices}
    crops = {n: Crop.around(box_ij, scan.spacing_mm) for n, box_ij in boxes.items()}
    queries = [scan.query(n, crop, stack[n], **points_on(n)) for n, crop in crops.items()]
    corrected, reach_mm = dict(stack), REACH_IN_SLICE * size_mm
    for (n, crop), answer in zip(crops.items(), scan.outline(queries), strict=True):
        fixed = _changed(stack[n].on(crop), answer.logits, point_ij, adding, reach_mm, n == k)
        for kept_ij in () if adding else points_on(n)["include"]:
            if not fixed.holds(kept_ij):
                fixed = _changed(fixed, fixed.logits, kept_ij, adding=True)
        corrected[n] = fixed
    return corrected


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


def _changed(
    before: Outline,
    logits: np.ndarray,
    point_ij: Floats,
    adding: bool,
    reach_mm: float = np.inf,
    clicked: bool = True,
) -> Outline:
    """`before`, with the part at the point added or removed as `logits` has it."""
    crop, size, sign = before.crop, len(logits), 1 if adding else -1
    pixel_mm = crop.side_mm / size
    x, y = crop.from_slice(point_ij) * size - 0.5
    rows, columns = np.ogrid[:size, :size]
    away_mm = (np.hypot(columns - x, rows - y) * pixel_mm).astype(np.float32)
    wanted = np.minimum(sign * logits, (reach_mm - away_mm) / pixel_mm)
    toward = np.maximum(wanted, sign * before.logits).astype(np.float32)
    if clicked:
        toward = np.maximum(toward, _spot(crop, toward, point_ij))
    flipped = Outline(crop, np.minimum(toward, -sign * before.logits))
    part = flipped.parts_touching(away_mm <= 2 * POINT_RADIUS_PX * pixel_mm).inside
    near = cv2.dilate(part, np.ones((3, 3), np.uint8)) > 0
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


def _way_to_outline_mm(scan: Scan, outline: Outline, point_ij: Floats) -> float:
    return np.linalg.norm((outline.boundary_ij - point_ij) * scan.spacing_mm, axis=1).min()


def _check_near(scan: Scan, outline: Outline, point_ij: Floats, depth_mm: float) -> None:
    if np.hypot(_way_to_outline_mm(scan, outline, point_ij), depth_mm) > FURTHEST_INCLUDE_MM:
        raise InputError(
            f"An included point is over {FURTHEST_INCLUDE_MM} mm from the lesion. "
            "Measure it as a lesion of its own."
        )
