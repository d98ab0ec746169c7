"""Further clicks. One that includes only ever adds, and one that excludes only ever removes."""

from itertools import count

import numpy as np

from meaformer.lib.core.errors import InputError, NoLesionError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.core.region import Region, union
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.stack import Stack

FURTHEST_INCLUDE_MM = 150


def correct(
    scan: Scan, stack: Stack, shown: Region, clicked: int, prompt: Prompt, slices: range
) -> Stack:
    """The stack with every correction that it does not already obey. Only `slices` may change.

    `shown` is the stack as voxels, which at its edge may obey where the outline does not.
    """
    # SciPy takes a tenth of a second to import, which a first click need not wait for.
    from meaformer.lib.measuring.mistakes import Mistake

    first = stack
    for adding, points in ((True, prompt.include), (False, prompt.exclude)):
        for point in np.rint(points):
            k = int(point[2])
            if (k in stack and stack[k].holds(point[:2])) == adding:
                continue
            if stack.get(k) is first.get(k) and shown.contains_ijk(point) == adding:
                continue
            way_mm = _way_to_outline_mm(scan, stack, point)
            if way_mm > FURTHEST_INCLUDE_MM and adding:
                raise InputError(
                    f"An included point is over {FURTHEST_INCLUDE_MM} mm from the lesion. "
                    "Measure it as a lesion of its own."
                )
            stack = stack | Mistake.at(scan, stack, point, adding, way_mm, slices).mended(prompt)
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


def is_torn(corrected: Region, before: Region) -> bool:
    """In more pieces than it was, or mostly gone: the clicks may have been misunderstood."""
    from meaformer.lib.core.pieces import separate_lesions

    more_pieces = len(separate_lesions(corrected)) > max(len(separate_lesions(before)), 1)
    return more_pieces or corrected.volume_mm3 < before.volume_mm3 / 2


def _run_through(stack: Stack, clicked: int) -> Stack:
    """The slices that an unbroken run of outlines joins to the clicked one."""
    kept = {clicked: stack[clicked]}
    for direction in (-1, 1):
        for k in count(clicked + direction, direction):
            if k not in stack or not stack[k].area_mm2:
                break
            kept[k] = stack[k]
    return kept


def _way_to_outline_mm(scan: Scan, stack: Stack, point_ijk: Floats) -> float:
    """To the outline on the nearest slice that has one."""
    k, depths = int(point_ijk[2]), scan.geometry.slice_depths_mm
    nearest = min(stack, key=lambda n: abs(n - k))
    across_mm = (stack[nearest].boundary_ij - point_ijk[:2]) * scan.spacing_mm
    return np.hypot(np.linalg.norm(across_mm, axis=1).min(), depths[k] - depths[nearest])
