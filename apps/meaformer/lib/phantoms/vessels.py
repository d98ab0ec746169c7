"""Vessel trees that fill the lungs and the liver, different in each patient."""

from dataclasses import dataclass

import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.phantoms.anatomy import organ_depth

# Each tree's organ, root, side of the body (0 for both), number of tips, root radius and HU.
_TREES = (
    ("lung", (-38, -4, 30), -1, 170, 4.4, 120),
    ("lung", (-32, 4, 2), -1, 110, 3.8, 120),
    ("lung", (40, -2, 32), 1, 150, 4.2, 120),
    ("lung", (36, 8, 6), 1, 100, 3.6, 120),
    ("liver", (-26, -4, -140), 0, 40, 4.6, 180),
    ("liver", (-24, 12, -72), 0, 26, 4.0, 170),
)
_THINNING = 0.37


@dataclass(frozen=True, eq=False)
class Vessel:
    ends_mm: Floats
    radius_mm: float
    hu: int


def grow_vessels(random: np.random.Generator) -> list[Vessel]:
    """Each branch runs part of the way to the tissue that it feeds, which it then halves."""
    points = random.uniform((-135, -95, -190), (135, 95, 130), (12000, 3))
    inside = {name: organ_depth(name, *points.T) > 5 for name in ("lung", "liver")}
    vessels = []
    for organ, root, side, tips, root_radius_mm, hu in _TREES:
        tissue = random.permutation(points[inside[organ] & (points[:, 0] * side >= 0)])[:tips]
        pending = [(np.array(root, float), tissue)]
        while pending:
            start, fed = pending.pop()
            middle = fed.mean(axis=0)
            end = start + (middle - start) * (0.42 if len(fed) > 1 else 0.9)
            radius_mm = root_radius_mm * (len(fed) / tips) ** _THINNING
            vessels.append(Vessel(np.array([start, end]), radius_mm, hu))
            if len(fed) > 1:
                order = np.argsort(fed @ (np.ptp(fed, axis=0) ** 2 * random.normal(size=3)))
                pending += [(end, fed[half]) for half in np.array_split(order, 2)]
    return vessels
