"""Unbalanced optimal transport in which a group of lesions can move as one."""

from dataclasses import dataclass

import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.routes import NOBODY, Routes

# At this weight of entropy, rival routes share a lesion in proportion to their odds.
ENTROPY = 0.5
_COOLING = np.geomspace(4, ENTROPY, 12)
_MOST_STEPS = 300


@dataclass(frozen=True, eq=False)
class Plan:
    """Masses from 0 to 1, which read as probabilities."""

    carried: Floats
    """Along each route."""
    destroyed: Floats
    """Of each lesion before."""
    created: Floats
    """Of each lesion after."""


def solve(routes: Routes, costs: Floats, tolerance: float) -> Plan:
    """Minimise `<carried, costs> - ENTROPY × H(carried, destroyed, created)`.

    Every lesion has a mass of one, to be carried along the routes that it is part of, or else
    destroyed or created at no cost. This is Sinkhorn's scaling of each side in turn, cooled from
    a higher entropy. POT cannot do it, since one route may draw on several lesions.
    """
    sides = []
    for members, groups in zip(routes.members, (routes.before, routes.after), strict=True):
        route, place = np.nonzero(members != NOBODY)
        sides.append((route, members[route, place], np.bincount(route)[route], len(groups.lesions)))
    log_carried = -costs / _COOLING[0]
    log_unused = [np.zeros(count) for *_, count in sides]
    for step in range(_MOST_STEPS):
        if 0 < step < len(_COOLING):
            for logs in (log_carried, *log_unused):
                logs *= _COOLING[step - 1] / _COOLING[step]
        worst = 0.0
        for (route, lesion, group_size, count), logs in zip(sides, log_unused, strict=True):
            carried, unused = np.exp(log_carried)[route], np.exp(logs)
            total = np.bincount(lesion, carried, count) + unused
            # A group's members all scale its route at once, so each takes a part of the step.
            excess = (
                np.log(total) * total / (np.bincount(lesion, carried * group_size, count) + unused)
            )
            logs -= excess
            log_carried -= np.bincount(route, excess[lesion], len(costs))
            worst = max(worst, np.abs(excess).max())
        if step >= len(_COOLING) - 1 and worst < tolerance:
            break
    return Plan(*(np.exp(np.minimum(logs, 0)) for logs in (log_carried, *log_unused)))
