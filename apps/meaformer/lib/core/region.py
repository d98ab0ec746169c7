"""A mask cropped to its own box, so that cost follows the lesion's size and not the scan's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry, Shape

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Region:
    geometry: Geometry = field(repr=False)
    corner_kji: Shape
    voxels: Mask = field(repr=False)
    """`[k, j, i]` from `corner_kji` on, with a set voxel on each of its six faces."""

    @classmethod
    def from_mask(cls, geometry: Geometry, mask: Mask, corner_kji: ArrayLike = (0, 0, 0)) -> Self:
        """Crop `mask`, which covers the grid from `corner_kji` on."""
        corner = np.array(corner_kji)
        # Each axis is searched within the box so far, so a whole scan is passed over only once.
        for axis, others in enumerate([(1, 2), (0, 2), (0, 1)]):
            used = np.flatnonzero(mask.any(axis=others))
            if not used.size:
                raise InputError("The mask is empty. Give one that covers the lesion.")
            mask = mask[(*[slice(None)] * axis, slice(used[0], used[-1] + 1))]
            corner[axis] += used[0]
        k, j, i = corner.tolist()
        return cls(geometry, (k, j, i), np.array(mask, bool))

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """Indexes the region's box in an array on the whole grid."""
        return tuple(
            slice(start, start + size)
            for start, size in zip(self.corner_kji, self.voxels.shape, strict=True)
        )

    def mask(self) -> Mask:
        """The mask as `[k, j, i]` on the whole grid."""
        return self.within((0, 0, 0), self.geometry.shape_kji)

    def within(self, corner_kji: ArrayLike, shape_kji: ArrayLike) -> Mask:
        """The mask on any box of the grid."""
        found = np.zeros(np.asarray(shape_kji), bool)
        offset = np.subtract(self.corner_kji, corner_kji)
        start, stop = np.clip([offset, offset + self.voxels.shape], 0, found.shape)
        if (start < stop).all():
            found[*map(slice, start, stop)] = self.voxels[
                *map(slice, start - offset, stop - offset)
            ]
        return found

    def shared_voxels(self, other: "Region") -> int:
        for mine, theirs in zip(self.box, other.box, strict=True):
            if mine.stop <= theirs.start or theirs.stop <= mine.start:
                return 0
        return int(np.count_nonzero(self.voxels & other.within(self.corner_kji, self.voxels.shape)))

    @cached_property
    def volume_mm3(self) -> float:
        areas_mm2 = self.voxels.sum(axis=(1, 2)) * self.geometry.pixel_area_mm2
        return float(areas_mm2 @ self.geometry.slab_depths_mm[self.box[0]])

    @cached_property
    def center_mm(self) -> Floats:
        """The centre of mass, which a curved lesion may not contain."""
        counts = self.voxels.sum(axis=(1, 2))
        k, j, i = (np.arange(axis.start, axis.stop) for axis in self.box)
        sums = np.column_stack([self.voxels.sum(axis=1) @ i, self.voxels.sum(axis=2) @ j])
        centers_ijk = np.column_stack([sums / np.maximum(counts, 1)[:, None], k])
        weights = counts * self.geometry.slab_depths_mm[k]
        return np.average(self.geometry.ijk_to_mm(centers_ijk), axis=0, weights=weights)

    def contains_ijk(self, point_ijk: ArrayLike) -> bool:
        kji = np.rint(point_ijk).astype(int)[::-1] - self.corner_kji
        return bool((kji >= 0).all() and (kji < self.voxels.shape).all() and self.voxels[*kji])


def union(regions: Sequence[Region]) -> Region:
    corner = np.min([region.corner_kji for region in regions], axis=0)
    end = np.max([np.add(region.corner_kji, region.voxels.shape) for region in regions], axis=0)
    voxels = np.zeros(end - corner, bool)
    for region in regions:
        start = region.corner_kji - corner
        voxels[*map(slice, start, start + region.voxels.shape)] |= region.voxels
    return Region.from_mask(regions[0].geometry, voxels, corner)
