"""What registration left undone. It is smooth, so a lesion's neighbours tell where it has gone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.lesion_sets import LesionSet
from meaformer.lib.tracking.routes import Routes

_SMOOTH_OVER_MM = 130.0
_MOST_ANCHORS = 80
_SMOOTH_PER_SCATTER = 2.0
_PRIOR_LESIONS = 1.5
_VOTERS = 24
_LONGEST_SHIFT_MM = 80.0


@dataclass(frozen=True)
class Accuracy:
    """What to expect of a registration before seeing the lesions, along each axis."""

    scatter_mm: float
    """Each lesion's own error, which its neighbours do not share."""
    offset_mm: float
    """The error that all lesions share."""


@dataclass(frozen=True, eq=False)
class Drift:
    """For each lesion before: its likely shift, judged by the other lesions alone."""

    shifts_mm: Floats
    variances_mm2: Floats
    scatter_mm: float
    growth: float = 0.0
    """The log ratio of radii that the patient's lesions have in common."""

    @classmethod
    def at_first(cls, before: LesionSet, after: LesionSet, accuracy: Accuracy) -> Self:
        shifts = np.tile(_common_shift_mm(before, after, accuracy), (len(before), 1))
        variance = (_SMOOTH_PER_SCATTER * accuracy.scatter_mm) ** 2
        return cls(shifts, np.full(len(before), variance), accuracy.scatter_mm)


def _common_shift_mm(before: LesionSet, after: LesionSet, accuracy: Accuracy) -> Floats:
    """Of no shift, and those that would align one pair, the one that aligns most large lesions."""
    i, j = (np.argsort(-side.volumes_mm3, kind="stable")[:_VOTERS] for side in (before, after))
    moves = after.centers_mm[j] - before.centers_mm[i, None]
    alike = np.abs(np.log(after.radii_mm[j] / before.radii_mm[i, None])) < 1
    near = np.linalg.norm(moves, axis=2) < _LONGEST_SHIFT_MM
    shifts = np.vstack([np.zeros(3), moves[alike & near]])
    apart, nearest = KDTree(after.centers_mm).query(before.centers_mm[i] + shifts[:, None])
    growth = np.log(after.radii_mm[nearest] / before.radii_mm[i])
    fit = 1 / (1 + (growth / 0.4) ** 2) / (1 + (apart / (4 * accuracy.scatter_mm)) ** 2) ** 3
    unlikeliness = 2 * np.log1p((shifts**2).sum(axis=1) / accuracy.offset_mm**2)
    return shifts[np.argmax(np.log1p(200 * fit).sum(axis=1) - unlikeliness)]


class DriftModel:
    """Gaussian-process regression of the plan's moves, in time linear in the lesions."""

    def __init__(self, before: LesionSet, accuracy: Accuracy) -> None:
        self._accuracy = accuracy
        anchors = np.argsort(-before.volumes_mm3, kind="stable")[:_MOST_ANCHORS]
        squared = cdist(before.centers_mm, before.centers_mm[anchors], "sqeuclidean")
        kernel = np.exp(-squared / (2 * _SMOOTH_OVER_MM**2))
        values, vectors = np.linalg.eigh(kernel[anchors])
        self._features = kernel @ (vectors / np.sqrt(np.maximum(values, 1e-6)))

    def refit(self, drift: Drift, routes: Routes, carried: Floats, own_mm2: Floats) -> Drift:
        """`own_mm2` is how far each route's centre may move because its lesions changed shape."""
        count, leads, moves = len(self._features), routes.leads, routes.moves_mm
        mass = np.bincount(leads, carried, count) + 1e-9

        def mean(values: Floats) -> Floats:
            return np.bincount(leads, carried * values, count) / mass

        seen = np.column_stack([mean(axis) for axis in moves.T])
        doubt = mean(((moves - seen[leads]) ** 2).mean(axis=1) + own_mm2)
        noise = drift.scatter_mm**2 + doubt
        # A move far from its neighbours' counts for less, as a Student t would have it.
        surprise = ((seen - drift.shifts_mm) ** 2).sum(axis=1) / (noise + drift.variances_mm2)
        mass *= 7 / (4 + surprise)
        weights = mass / noise

        smooth = self._features * _SMOOTH_PER_SCATTER * drift.scatter_mm
        design = np.column_stack([smooth, np.full(count, self._accuracy.offset_mm)])
        precision = design.T @ (design * weights[:, None]) + np.eye(design.shape[1])
        gain = np.linalg.solve(precision, design.T).T
        variances = (gain * design).sum(axis=1)
        leverage = (variances * weights)[:, None]
        shifts = (gain @ (design.T @ (seen * weights[:, None])) - leverage * seen) / (1 - leverage)
        variances /= 1 - leverage[:, 0]

        misfit = ((seen - shifts) ** 2).mean(axis=1) / (noise + variances)
        expected = _PRIOR_LESIONS * self._accuracy.scatter_mm**2
        scatter = (drift.scatter_mm**2 * (mass @ misfit) + expected) / (_PRIOR_LESIONS + mass.sum())
        lone = carried * (routes.fusions == 0)
        growth = lone @ routes.growths / (_PRIOR_LESIONS + lone.sum())
        return Drift(shifts, variances, float(np.sqrt(scatter)), float(growth))
