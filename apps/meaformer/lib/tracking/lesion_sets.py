"""What a matcher is given: each visit's lesions, and what the images say about them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats


def sphere_radius_mm(volume_mm3: Floats) -> Floats:
    return np.cbrt(volume_mm3 * 3 / (4 * np.pi))


@dataclass(frozen=True, eq=False)
class LesionSet:
    """One visit's lesions, of which there may be none."""

    centers_mm: Floats
    """`[n, 3]`, in a frame that both visits share."""
    volumes_mm3: Floats
    """`[n]`, from the visit's own grid: warping changes volumes."""

    def __post_init__(self) -> None:
        centers, volumes = np.asarray(self.centers_mm, float), np.asarray(self.volumes_mm3, float)
        if volumes.ndim != 1 or (
            centers.shape != (len(volumes), 3) and centers.size + volumes.size
        ):
            raise InputError("Give one x, y, z centre and one volume for each lesion.")
        if not (np.isfinite(centers).all() and np.isfinite(volumes).all() and (volumes > 0).all()):
            raise InputError("Each lesion needs a finite centre and a volume above zero.")
        object.__setattr__(self, "centers_mm", centers.reshape(-1, 3))
        object.__setattr__(self, "volumes_mm3", volumes)

    def __len__(self) -> int:
        return len(self.volumes_mm3)

    @cached_property
    def radii_mm(self) -> Floats:
        """The radius of a sphere of each lesion's volume."""
        return sphere_radius_mm(self.volumes_mm3)


@dataclass(frozen=True, eq=False)
class Cues:
    """Evidence from registered images, each from 0 to 1, for n lesions before and m after."""

    trust: tuple[Floats, Floats] | None = None
    """`[n]` and `[m]`: how little the registration distorts each lesion's surroundings."""
    stability: tuple[Floats, Floats] | None = None
    """`[n]` and `[m]`: the rescaled ZNCC of the two scans at each lesion. Flat patches are 0.5."""
    similarity: Floats | None = None
    """`[n, m]`: the rescaled ZNCC of one lesion's patch with the other's, or NaN if not known."""
    overlap: Floats | None = None
    """`[n, m]`: the volume that two masks share, over the smaller of the two."""


NO_CUES = Cues()
