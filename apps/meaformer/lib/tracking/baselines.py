"""The paper's two baselines, which link every pair of lesions that is near enough."""

import numpy as np
from scipy.spatial.distance import cdist

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.lesion_sets import LesionSet
from meaformer.lib.tracking.links import Match, matches_from


def normalised_distances(before: LesionSet, after: LesionSet) -> Floats:
    """`[n, m]`: the distance between centres over the sum of the radii; 1 where spheres touch."""
    return cdist(before.centers_mm, after.centers_mm) / (before.radii_mm[:, None] + after.radii_mm)


def match_by_distance(before: LesionSet, after: LesionSet, threshold: float = 15) -> list[Match]:
    """`threshold` is in millimetres."""
    return _link_below_one(cdist(before.centers_mm, after.centers_mm) / threshold)


def match_by_normalised_distance(
    before: LesionSet, after: LesionSet, threshold: float = 1.2
) -> list[Match]:
    return _link_below_one(normalised_distances(before, after) / threshold)


def _link_below_one(distances: Floats) -> list[Match]:
    """A confidence here only ranks: it is 0.5 at the threshold and rises away from it."""
    linked = {
        (i, j): float(1 - distances[i, j] / 2) for i, j in np.argwhere(distances < 1).tolist()
    }
    gone, new = (1 - 0.5 / distances.min(axis, initial=np.inf).clip(1) for axis in (1, 0))
    return matches_from(linked, gone.tolist(), new.tolist())
