"""Masks as seen from points in millimetres, so that masks on different grids can be compared."""

import numpy as np
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask, Region
from meaformer.lib.tracking.registration.resampling import corners

MOST_POINTS = 2000


def box_mm(region: Region) -> tuple[Floats, Floats]:
    """The low and high LPS corners of the box around the region's voxels."""
    first = np.array(region.corner_kji[::-1]) - 0.5
    points = region.geometry.ijk_to_mm(corners(first, first + region.voxels.shape[::-1]))
    return points.min(axis=0), points.max(axis=0)


def covers(region: Region, points_mm: Floats) -> Mask:
    """Whether each of `[..., 3]` points lies in the region."""
    low, high = box_mm(region)
    inside = ((points_mm >= low) & (points_mm <= high)).all(axis=-1)
    kji = region.geometry.mm_to_ijk(points_mm[inside])[:, ::-1] - region.corner_kji
    share = ndimage.map_coordinates(region.voxels, kji.T, np.float32, 1, mode="grid-constant")
    inside[inside] = share >= 0.5
    return inside


def points_in(region: Region) -> Floats:
    """`[n, 3]` voxel centres, spread evenly through the region."""
    stride = max(int(np.cbrt(region.voxels.size / (50 * MOST_POINTS))), 1)
    kji = np.argwhere(region.voxels[::stride, ::stride, ::stride]) * stride
    if not len(kji):
        kji = np.argwhere(region.voxels)
    kept = np.random.default_rng(0).permutation(len(kji))[:MOST_POINTS]
    return region.geometry.ijk_to_mm((kji[kept] + region.corner_kji)[:, ::-1])


def shared_fraction(first: Region, second: Region) -> float:
    """The share of the smaller of two regions of one scan that lies in the larger."""
    shared = first.shared_voxels(second)
    return shared and shared / min(int(first.voxels.sum()), int(second.voxels.sum()))
