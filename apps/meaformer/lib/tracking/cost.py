"""The cost of a route: minus the log odds of it against its lesions having gone and come anew."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import gammaln

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.drift import Drift
from meaformer.lib.tracking.lesion_sets import Cues, LesionSet
from meaformer.lib.tracking.routes import Routes

GATE_MM = 25.0
"""No route reaches further than this beyond the larger radius, once the drift is taken out."""

_TURNOVER = 0.13  # the share of lesions that go, or are new, at a visit
_FUSING_ODDS = 1.0  # for two lesions that touch
_TAIL = 5.0  # degrees of freedom of the Student t for position and growth
_GROWTH_SPREAD = 0.2  # in the log of the radius
_FUSED_GROWTH = 0.2  # a fused lesion also fills the space between its parts
_SIZE_DENSITY = 0.4  # of the log radius among unrelated lesions
_SPARSEST_PER_MM3 = 3e-6
_WANDER_PER_RADIUS = 0.05
_WANDER_PER_CHANGE = 0.2
_WANDER_PER_SPREAD = 0.15

_LEAST_TRUST = 0.3
_SIMILARITY_WEIGHT = 6.0
_OVERLAP_ODDS = ((0, 0.1, 0.3, 1), (-4, 0, 4, 7))
_LEAST_FUSED_OVERLAP = 0.05


def _log_student(squared: Floats, variance: Floats | float, dimensions: int) -> Floats:
    power = (_TAIL + dimensions) / 2
    scale = gammaln(power) - gammaln(_TAIL / 2) - dimensions / 2 * np.log(_TAIL * np.pi * variance)
    return scale - power * np.log1p(squared / (_TAIL * variance))


def crowding_per_mm3(lesions: LesionSet) -> Floats:
    """The density of lesions around each. In a crowd, a near one is more often a coincidence."""
    neighbours = 6
    reach_mm = KDTree(lesions.centers_mm).query(lesions.centers_mm, neighbours + 1)[0][:, -1]
    return _SPARSEST_PER_MM3 + neighbours / (4 / 3 * np.pi * (reach_mm + 1) ** 3)


def wander_mm2(routes: Routes) -> Floats:
    """The variance of a centre's move that comes of the lesions' changing shape."""
    before, after = routes.before.radii_mm[routes.sources], routes.after.radii_mm[routes.targets]
    spread = routes.before.spreads_mm[routes.sources] + routes.after.spreads_mm[routes.targets]
    return (
        (_WANDER_PER_RADIUS * np.maximum(before, after)) ** 2
        + (_WANDER_PER_CHANGE * (after - before)) ** 2
        + (_WANDER_PER_SPREAD * spread) ** 2
    )


def route_costs(routes: Routes, drift: Drift, crowding: Floats, cues: Cues) -> Floats:
    """Infinite for a route that is ruled out. `crowding` is that of the lesions after."""
    before, after, sources, targets = routes.before, routes.after, routes.sources, routes.targets
    i, j = routes.leads, after.leads[targets]
    radius_before, radius_after = before.radii_mm[sources], after.radii_mm[targets]
    fusions = routes.fusions

    squared_mm2 = ((routes.moves_mm - drift.shifts_mm[i]) ** 2).sum(axis=1)
    variance_mm2 = drift.scatter_mm**2 + drift.variances_mm2[i]
    if cues.trust is not None:
        variance_mm2 /= np.maximum((cues.trust[0][i] + cues.trust[1][j]) / 2, _LEAST_TRUST) ** 2
    position = _log_student(squared_mm2, variance_mm2 + wander_mm2(routes), 3)

    growth = routes.growths - drift.growth - _FUSED_GROWTH * np.sign(fusions)
    size = _log_student(growth**2, _GROWTH_SPREAD**2, 1)

    fusing = np.abs(fusions) * np.log(_FUSING_ODDS / _TURNOVER)
    fusing -= before.looseness[sources] + after.looseness[targets]
    coincidence = np.log(_TURNOVER**2 * crowding[j] * _SIZE_DENSITY)
    odds = position + size + fusing - coincidence + _image_odds(routes, cues)
    within_gate = np.sqrt(squared_mm2) < GATE_MM + np.maximum(radius_before, radius_after)
    return np.where(within_gate, -odds, np.inf)


def _image_odds(routes: Routes, cues: Cues) -> Floats:
    odds = np.zeros(len(routes.sources))
    if cues.similarity is None and cues.overlap is None:
        return odds
    route, i, j = routes.links
    links = np.bincount(route)[route]
    if cues.similarity is not None:
        # Lesions that fuse or part look different afterwards, so only lone ones are compared.
        alike = np.nan_to_num(cues.similarity[i, j] - 0.5) * (links == 1)
        odds += _SIMILARITY_WEIGHT * np.bincount(route, alike)
    if cues.overlap is not None:
        overlap = cues.overlap[i, j]
        apart = (links > 1) & (overlap < _LEAST_FUSED_OVERLAP)
        odds += np.bincount(route, np.where(apart, -np.inf, np.interp(overlap, *_OVERLAP_ODDS)))
    return odds
