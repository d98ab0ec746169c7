"""The default matcher: which lesion at one visit became which at the next."""

import numpy as np

from meaformer.lib.tracking.cost import crowding_per_mm3, route_costs, wander_mm2
from meaformer.lib.tracking.drift import Accuracy, Drift, DriftModel
from meaformer.lib.tracking.lesion_sets import NO_CUES, Cues, LesionSet
from meaformer.lib.tracking.links import Match, matches_from
from meaformer.lib.tracking.routes import NOBODY, Groups, Routes, near_pairs
from meaformer.lib.tracking.transport import Plan, solve

Linked = dict[tuple[int, int], float]

UNKNOWN_REGISTRATION = Accuracy(scatter_mm=1.5, offset_mm=6.0)
OUR_REGISTRATION = Accuracy(scatter_mm=1.0, offset_mm=1.5)
_DRIFT_ROUNDS = 2
_ROUGH, _FINE = 0.15, 0.01  # errors in a lesion's mass, while the drift is sought and at the end
_HIGHEST_COST = 5.0
_ENGULFED_OVERLAP = 0.3


def match(before: LesionSet, after: LesionSet, cues: Cues = NO_CUES) -> list[Match]:
    """One match for each link, and one for each lesion that is new or has disappeared.

    A transport plan and the registration's remaining error are estimated in turn. Masks that come
    with their overlap are taken to be closely registered; bare positions may be far off.
    """
    if not len(before) or not len(after):
        return matches_from({}, [1.0] * len(before), [1.0] * len(after))
    accuracy = UNKNOWN_REGISTRATION if cues.overlap is None else OUR_REGISTRATION
    groups, crowding = (Groups.of(before), Groups.of(after)), crowding_per_mm3(after)

    def transport(candidates: Routes, drift: Drift, tolerance: float) -> tuple[Routes, Plan]:
        costs = route_costs(candidates, drift, crowding, cues)
        plausible = costs < _HIGHEST_COST
        routes = candidates.only(plausible)
        return routes, solve(routes, costs[plausible], tolerance)

    model, drift = DriftModel(before, accuracy), Drift.at_first(before, after, accuracy)
    candidates = Routes.between(*groups, drift.shifts_mm)
    for _ in range(_DRIFT_ROUNDS):
        routes, plan = transport(candidates, drift, _ROUGH)
        drift = model.refit(drift, routes, plan.carried, wander_mm2(routes))
    routes, plan = transport(Routes.between(*groups, drift.shifts_mm), drift, _FINE)
    linked = _heaviest_links(routes, plan)
    linked |= _engulfed(linked, before, after, drift, cues)
    return matches_from(linked, plan.destroyed.tolist(), plan.created.tolist())


def _heaviest_links(routes: Routes, plan: Plan) -> Linked:
    """Take routes from the heaviest down, each lesion once.

    A link's confidence is the mass of all the routes that would make it.
    """
    (sources, targets), (route, i, j) = routes.members, routes.links
    free_before, free_after = np.ones(len(plan.destroyed), bool), np.ones(len(plan.created), bool)
    taken = np.zeros(len(plan.carried), bool)
    lead_unused = np.minimum(plan.destroyed[sources[:, 0]], plan.created[targets[:, 0]])
    worthwhile = np.flatnonzero(plan.carried > lead_unused)
    for index in worthwhile[np.argsort(-plan.carried[worthwhile], kind="stable")]:
        starts, ends = (side[index][side[index] != NOBODY] for side in (sources, targets))
        if free_before[starts].all() and free_after[ends].all():
            free_before[starts], free_after[ends], taken[index] = False, False, True
    pair = np.unique(i * len(free_after) + j, return_inverse=True)[1]
    confidence = np.minimum(np.bincount(pair, plan.carried[route])[pair], 1)
    made = np.flatnonzero(taken[route])
    return {(int(i[link]), int(j[link])): float(confidence[link]) for link in made}


def _engulfed(
    linked: Linked, before: LesionSet, after: LesionSet, drift: Drift, cues: Cues
) -> Linked:
    """Links for lesions left over that lie within one of the other visit, whatever their sizes."""
    if cues.overlap is not None:
        i, j = np.nonzero(cues.overlap)
        overlap = cues.overlap[i, j]
    else:
        moved = before.centers_mm + drift.shifts_mm
        i, j = near_pairs(moved, after.centers_mm)
        smaller, larger = np.sort([before.radii_mm[i], after.radii_mm[j]], axis=0)
        depth_mm = larger - np.linalg.norm(moved[i] - after.centers_mm[j], axis=1)
        overlap = np.minimum(depth_mm / (smaller + 2 * drift.scatter_mm), 1)
    sources, targets = {i for i, _ in linked}, {j for _, j in linked}
    added = {}
    for index in np.argsort(-overlap, kind="stable")[: (overlap >= _ENGULFED_OVERLAP).sum()]:
        source, target = int(i[index]), int(j[index])
        if source not in sources or target not in targets:
            added[source, target] = 0.5 + 0.4 * float(overlap[index])
            sources.add(source)
            targets.add(target)
    return added
