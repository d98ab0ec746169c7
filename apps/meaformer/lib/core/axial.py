"""Any grid seen as axial slices, so that no result depends on the order of a file's axes."""

from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.region import Region


class AxialView:
    """The same voxels, with i, j and k running towards the left, the back and the head.

    Axes are only swapped and flipped; nothing is resampled or copied.
    """

    def __init__(self, source: Geometry) -> None:
        self.source = source
        steps = source.affine[:3, :3]
        cosines = steps / np.linalg.norm(steps, axis=0)
        order = max(permutations(range(3)), key=lambda axes: abs(cosines[:, axes]).trace())
        self._order = np.array(order)
        self._flipped = cosines[:, order].diagonal() < 0
        self._last = np.array(source.size_ijk)[self._order] - 1
        self.geometry = self._axial_geometry()

    def _axial_geometry(self) -> Geometry:
        stacked_axially = self._order[2] == 2
        if not stacked_axially and not (self.source.is_even and self._last[:2].all()):
            raise InputError(
                "RECIST is measured on axial slices, and these coronal or sagittal slices are "
                "too few or too unevenly spaced to give them. Use the axial series."
            )
        firsts = np.outer(np.arange(self._last[2] + 1), [0, 0, 1])
        origins = self.source.ijk_to_mm(self.to_source_ijk(firsts))
        steps = self.source.affine[:3, self._order] * np.where(self._flipped, -1, 1)
        thickness = self.source.slice_thickness_mm
        if not stacked_axially:
            thickness = float(np.linalg.norm(steps[:, 2]))
        columns, rows, slices = (self._last + 1).tolist()
        return Geometry((slices, rows, columns), steps[:, 0], steps[:, 1], origins, thickness)

    def from_source_ijk(self, points_ijk: ArrayLike) -> Floats:
        swapped = np.asarray(points_ijk, float)[..., self._order]
        return np.where(self._flipped, self._last - swapped, swapped)

    def to_source_ijk(self, points_ijk: ArrayLike) -> Floats:
        ijk = np.asarray(points_ijk, float)
        return np.where(self._flipped, self._last - ijk, ijk)[..., np.argsort(self._order)]

    def source_slice(self, k: int) -> int:
        """Axial slice `k`'s index along the source's own head-to-foot axis."""
        return int(self._last[2] - k if self._flipped[2] else k)

    def from_source(self, array: NDArray) -> NDArray:
        """A `[k, j, i]` array of the source as a view in axial order."""
        return np.flip(array.transpose(2 - self._order[::-1]), self._flipped_array_axes)

    def to_source(self, array: NDArray) -> NDArray:
        return np.flip(array, self._flipped_array_axes).transpose(np.argsort(2 - self._order[::-1]))

    def from_source_region(self, region: Region) -> Region:
        corner = self.from_source_ijk(_corners_ijk(region)).min(axis=0).astype(int)
        return Region.from_mask(self.geometry, self.from_source(region.voxels), corner[::-1])

    def to_source_region(self, region: Region) -> Region:
        corner = self.to_source_ijk(_corners_ijk(region)).min(axis=0).astype(int)
        return Region.from_mask(self.source, self.to_source(region.voxels), corner[::-1])

    @property
    def _flipped_array_axes(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self._flipped[::-1]))


def _corners_ijk(region: Region) -> NDArray:
    first = np.array(region.corner_kji)
    return np.array([first, first + region.voxels.shape - 1])[:, ::-1]
