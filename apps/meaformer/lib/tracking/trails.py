"""All that a search needs of an earlier visit, for one lesion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.registration.resampling import PADDING_BELOW_HU
from meaformer.lib.tracking.registration.transform import Transform
from meaformer.lib.tracking.surroundings import Surroundings


@dataclass(frozen=True, eq=False)
class Trail:
    lesion: Lesion
    """As it was last measured."""
    neighbours: Sequence[Region]
    """All the lesions of that visit."""
    volume: Volume
    """That visit's scan, or the part of it around the lesion."""
    transform: Transform
    """From that visit to a later one."""


def earlier_part(volume: Volume, around: Surroundings) -> Volume:
    """The earlier scan around the lesion alone, in under 1 MB."""
    if volume.hu.shape == around.before_hu.shape:  # It is that part already.
        return volume
    hu = np.rint(np.nan_to_num(around.before_hu, nan=PADDING_BELOW_HU - 1)).astype(np.int16)
    geometry = Geometry.from_spacing(hu.shape, [around.grid.step_mm] * 3, around.grid.origin_mm)
    return Volume(hu, replace(geometry, slice_thickness_mm=float(around.voxel_mm[2])))
