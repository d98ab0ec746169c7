"""Upright planes through a stack of axial slices, on which a lesion's ends can be seen."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.measuring.crop import Image


@dataclass(frozen=True, eq=False)
class UprightPlane:
    """A square whose x runs along `direction` in the axial slices, and whose y runs headwards."""

    geometry: Geometry
    center_ij: Floats
    center_depth_mm: float
    angle: float
    side_mm: float

    @property
    def direction(self) -> Floats:
        return np.array([np.cos(self.angle), np.sin(self.angle)])

    def sample(self, voxels: NDArray, size: int) -> Image:
        """`[size, size]` from `[k, j, i]` voxels; the scan's outermost values go on beyond it."""
        offsets_mm = ((np.arange(size) + 0.5) / size - 0.5) * self.side_mm
        depths = self.geometry.slice_depths_mm
        k = np.interp(self.center_depth_mm + offsets_mm, depths, np.arange(len(depths)))
        steps_ij = np.outer(offsets_mm, self.direction / self.geometry.spacing_ijk_mm[:2])
        last_ij = np.array(voxels.shape[:0:-1]) - 1
        ij = np.clip(self.center_ij + steps_ij, 0, last_ij)
        low = ij.astype(int)
        (i0, j0), (i1, j1) = low.T, np.minimum(low + 1, last_ij).T
        di, dj = (ij - low).astype(np.float32).T
        slab = voxels[int(k[0]) : int(k[-1]) + 2]
        near = slab[:, j0, i0] * (1 - di) + slab[:, j0, i1] * di
        far = slab[:, j1, i0] * (1 - di) + slab[:, j1, i1] * di
        rows = np.ascontiguousarray(near * (1 - dj) + far * dj, np.float32)
        x, y = np.meshgrid(np.arange(size, dtype=np.float32), (k - int(k[0])).astype(np.float32))
        return cv2.remap(rows, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
