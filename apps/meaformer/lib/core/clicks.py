"""Where a reader would click a lesion whose outline is known."""

import numpy as np
from scipy import ndimage

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Region


def click_in(region: Region, depth_share: float = 1) -> Floats:
    """A voxel of its largest axial section: the deepest, or one at that share of its depth."""
    view = AxialView(region.geometry)
    axial = view.from_source_region(region)
    k = axial.voxels.sum(axis=(1, 2)).argmax()
    section, spacing_ji = np.pad(axial.voxels[k], 1), view.geometry.spacing_ijk_mm[1::-1]
    depths = ndimage.distance_transform_edt(section, spacing_ji)
    off = np.where(section, abs(depths - depth_share * depths.max()), np.inf)
    j, i = np.unravel_index(off.argmin(), off.shape)
    return view.to_source_ijk(np.add([i - 1, j - 1, k], axial.corner_kji[::-1]))
