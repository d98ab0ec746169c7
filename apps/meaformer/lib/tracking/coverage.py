"""Whether a scan shows the place where a lesion should be."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.region import Mask, Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.regions import points_in
from meaformer.lib.tracking.registration.resampling import PADDING_BELOW_HU, corners
from meaformer.lib.tracking.registration.transform import Transform

# Registration is least sure at the scan's edge, so the lesion may be this far from its place.
LEEWAY_MM = 4.0
# Some scanners fill the corners outside the field of view with plain air.
FILL_HU = (-1024, -1000)
MOSTLY = 0.9


@dataclass(frozen=True)
class Coverage:
    share: float
    """Of the earlier outline that the scan shows."""
    share_with_leeway: float

    @classmethod
    def of(cls, region: Region, transform: Transform, volume: Volume) -> Self:
        moved = transform.to_followup(points_in(region))
        strayed = moved[:200, None] + corners(-np.ones(3), np.ones(3)) * LEEWAY_MM
        return cls(float(_scanned(volume, moved).mean()), float(_scanned(volume, strayed).mean()))

    @property
    def outside(self) -> bool:
        return self.share_with_leeway == 0

    @property
    def shows_absence(self) -> bool:
        """Whether the lesion would have been seen, were it there."""
        return min(self.share, self.share_with_leeway) >= 0.97

    def cuts(self, before: Lesion, after: Lesion) -> bool:
        """Whether the widest part of the lesion may lie where the scan does not show it."""
        if not {Flag.TOUCHES_EDGE, Flag.MISSING_SLICES} & set(after.flags):
            return self.share < 0.5
        return self.share < MOSTLY or (_widest_at_end(after) and not _widest_at_end(before))


def _widest_at_end(lesion: Lesion) -> bool:
    view = AxialView(lesion.region.geometry)
    geometry, k = view.geometry, view.source_slice(lesion.slice)
    beside_gap = geometry.gap_after[max(k - 1, 0) : k + 1].any()
    return bool(k in (0, geometry.shape_kji[0] - 1) or beside_gap)


def _scanned(volume: Volume, points_mm: Floats) -> Mask:
    geometry = volume.geometry
    ijk = geometry.mm_to_ijk(points_mm)
    nearest = np.rint(ijk).clip(0, np.array(geometry.size_ijk) - 1).astype(int)
    hu, k = volume.hu[*np.moveaxis(nearest[..., ::-1], -1, 0)], nearest[..., 2]
    off_slice_mm = np.abs(points_mm @ geometry.normal - geometry.slice_depths_mm[k])
    in_gap = geometry.gap_after.any() & (off_slice_mm > 0.75 * geometry.slab_depths_mm[k])
    filled = np.isin(hu, FILL_HU)
    # Noisy lung is at these values here and there, but never all over.
    filled &= filled.mean() > 0.3
    return geometry.contains_ijk(ijk) & (hu >= PADDING_BELOW_HU) & ~in_gap & ~filled
