"""Where voxels lie in the patient: the only place where indices and millimetres convert."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.errors import InputError

Floats = NDArray[np.float64]
Shape = tuple[int, int, int]

# A step this much longer than the steps around it has room for a slice that is not there.
GAP_RATIO = 1.5
POSITION_TOLERANCE_MM = 0.05
# No scanner is this far from its origin, and much further, positions lose their decimals.
FARTHEST_MM = 1e7


@dataclass(frozen=True, eq=False)
class Geometry:
    """A stack of parallel slices, each at its own position, so tilt and uneven steps are exact.

    Points are `(i, j, k)` = (column, row, slice), with whole numbers at voxel centres. Arrays
    are `[k, j, i]`. Positions are LPS millimetres.
    """

    shape_kji: Shape
    i_step_mm: Floats
    j_step_mm: Floats
    slice_origins_mm: Floats
    """`[k, 3]`: the centre of voxel (0, 0) of each slice, in order along or against the normal."""
    slice_thickness_mm: float
    """As acquired. It gives the depth of a lone slice, and decides what is measurable."""

    def __post_init__(self) -> None:
        numbers = (self.i_step_mm, self.j_step_mm, self.slice_origins_mm, self.slice_thickness_mm)
        if not all((np.abs(part) < FARTHEST_MM).all() for part in numbers):
            raise InputError("The image's spacing or position is not plausible. Export it again.")
        if self.pixel_area_mm2 <= 0 or self.slice_thickness_mm <= 0:
            raise InputError("The image has no usable voxel spacing. Export it again with one.")
        if (np.diff(self.slice_depths_mm) <= 0).any():
            raise InputError("The image's slices repeat a position or are out of order.")

    @classmethod
    def from_affine(cls, shape_kji: tuple[int, ...], ijk_to_lps: ArrayLike) -> Self:
        """An evenly spaced grid from a 4×4 matrix."""
        i_step, j_step, k_step, origin = np.asarray(ijk_to_lps, float)[:3].T
        slices, rows, columns = map(int, shape_kji)
        origins = origin + np.arange(slices)[:, None] * k_step
        return cls((slices, rows, columns), i_step, j_step, origins, float(np.linalg.norm(k_step)))

    @classmethod
    def from_spacing(
        cls, shape_kji: tuple[int, ...], spacing_ijk_mm: ArrayLike, origin_mm: ArrayLike = (0, 0, 0)
    ) -> Self:
        """An axial grid whose i, j and k run towards the left, the back and the head."""
        affine = np.diag([*np.asarray(spacing_ijk_mm, float), 1])
        affine[:3, 3] = origin_mm
        return cls.from_affine(shape_kji, affine)

    @property
    def size_ijk(self) -> Shape:
        return self.shape_kji[::-1]

    @cached_property
    def pixel_area_mm2(self) -> float:
        return float(np.linalg.norm(np.cross(self.i_step_mm, self.j_step_mm)))

    @cached_property
    def normal(self) -> Floats:
        """The unit normal of the slices, pointing the way that k counts."""
        normal = np.cross(self.i_step_mm, self.j_step_mm) / self.pixel_area_mm2
        run = self.slice_origins_mm[-1] - self.slice_origins_mm[0]
        return -normal if run @ normal < 0 else normal

    @cached_property
    def slice_depths_mm(self) -> Floats:
        """Each slice's position along `normal`; it rises with k."""
        return self.slice_origins_mm @ self.normal

    @cached_property
    def spacing_ijk_mm(self) -> Floats:
        """Pixel sizes, and the median distance between slices."""
        steps = np.diff(self.slice_depths_mm)
        between = np.median(steps) if steps.size else self.slice_thickness_mm
        return np.array([np.linalg.norm(self.i_step_mm), np.linalg.norm(self.j_step_mm), between])

    @cached_property
    def _expected_steps_mm(self) -> Floats:
        """Each step between slices, with a gap replaced by the step that its neighbours use.

        A run of three or more equal steps is a protocol of its own, not a series of gaps.
        """
        steps = np.diff(self.slice_depths_mm)
        if steps.size < 3:
            usual = np.full_like(steps, steps.min(initial=np.inf))
        else:
            runs = np.lib.stride_tricks.sliding_window_view(steps, 3).min(axis=1)
            usual = np.lib.stride_tricks.sliding_window_view(np.pad(runs, 2), 3).max(axis=1)
        return np.where(steps > GAP_RATIO * usual, usual, steps)

    @cached_property
    def gap_after(self) -> NDArray[np.bool_]:
        """`[k - 1]`: whether slices are missing between slice k and slice k + 1."""
        return self._expected_steps_mm < np.diff(self.slice_depths_mm)

    @cached_property
    def slab_depths_mm(self) -> Floats:
        """The depth of tissue that each slice stands for. No slice stands for a gap."""
        if self.shape_kji[0] == 1:
            return np.array([self.slice_thickness_mm])
        steps = np.pad(self._expected_steps_mm, 1, mode="edge")
        return (steps[:-1] + steps[1:]) / 2

    @cached_property
    def _origins_with_margin_mm(self) -> Floats:
        """Slice origins with one more at each end, for points beyond the stack."""
        origins = self.slice_origins_mm
        if len(origins) == 1:
            return origins + np.outer([-1, 0, 1], self.normal * self.slice_thickness_mm)
        return np.vstack([2 * origins[0] - origins[1], origins, 2 * origins[-1] - origins[-2]])

    def _origin_at(self, k: Floats) -> Floats:
        origins = self._origins_with_margin_mm
        below = np.clip(np.floor(k + 1).astype(int), 0, len(origins) - 2)
        return origins[below] + (k + 1 - below)[..., None] * (origins[below + 1] - origins[below])

    def ijk_to_mm(self, points_ijk: ArrayLike) -> Floats:
        """`[..., 3]` indices, whole or not, to LPS positions."""
        ijk = np.asarray(points_ijk, float)
        in_plane = ijk[..., :1] * self.i_step_mm + ijk[..., 1:2] * self.j_step_mm
        return self._origin_at(ijk[..., 2]) + in_plane

    def mm_to_ijk(self, points_mm: ArrayLike) -> Floats:
        """`[..., 3]` LPS positions to continuous indices, which may lie outside the grid."""
        points = np.asarray(points_mm, float)
        depths, depth = self._origins_with_margin_mm @ self.normal, points @ self.normal
        below = np.clip(np.searchsorted(depths, depth) - 1, 0, len(depths) - 2)
        k = np.asarray(below - 1 + (depth - depths[below]) / (depths[below + 1] - depths[below]))
        ij = (points - self._origin_at(k)) @ np.linalg.pinv([self.i_step_mm, self.j_step_mm])
        return np.concatenate([ij, k[..., None]], axis=-1)

    def contains_ijk(self, points_ijk: ArrayLike) -> NDArray[np.bool_]:
        ijk = np.asarray(points_ijk, float)
        return ((ijk >= -0.5) & (ijk < np.array(self.size_ijk) - 0.5)).all(axis=-1)

    @cached_property
    def affine(self) -> Floats:
        """The 4×4 matrix through the first and last slices; exact only where `is_even`."""
        origins = self._origins_with_margin_mm
        k_step = origins[2] - origins[1]
        if self.shape_kji[0] > 1:
            k_step = (origins[-2] - origins[1]) / (self.shape_kji[0] - 1)
        affine = np.eye(4)
        affine[:3] = np.column_stack([self.i_step_mm, self.j_step_mm, k_step, origins[1]])
        return affine

    @cached_property
    def is_even(self) -> bool:
        return self.same_grid(Geometry.from_affine(self.shape_kji, self.affine))

    def same_grid(self, other: "Geometry") -> bool:
        """Whether every voxel of both lies at the same place."""
        if self.shape_kji != other.shape_kji:
            return False
        slices, rows, columns = self.shape_kji
        corners = np.stack(np.meshgrid([0, columns], [0, rows], np.arange(slices)), axis=-1)
        apart = np.abs(self.ijk_to_mm(corners) - other.ijk_to_mm(corners))
        return bool(apart.max() <= POSITION_TOLERANCE_MM)
