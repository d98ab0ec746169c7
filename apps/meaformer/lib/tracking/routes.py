"""The ways that lesions may have gone: one to one, several to one, or one to several."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.lesion_sets import LesionSet, sphere_radius_mm

Indices = NDArray[np.intp]

LARGEST_GROUP = 4
NOBODY = -1
_MOST_NEIGHBOURS = 5
_SPARE_SETS = 100
_COUNTERPARTS = 8
_COUNTERPARTS_OF_GROUP = 3
# Two lesions this far apart, edge to edge, are e times less likely to fuse than two that touch.
_FUSING_GAP_MM = 5.0
_FUSING_GAP_PER_RADIUS = 0.1
_LOOSEST = 4.0


@dataclass(frozen=True, eq=False)
class Groups:
    """One visit's lesions alone, in order, and then each set of them that nearly touch."""

    lesions: LesionSet
    members: Indices
    """`[g, LARGEST_GROUP]`: the largest first, and padded with `NOBODY`."""
    sizes: Indices
    centers_mm: Floats
    radii_mm: Floats
    spreads_mm: Floats
    """How far the members lie from their common centre."""
    looseness: Floats
    """The squares of the gaps that fusing must bridge, in units of the usual gap, summed."""

    @classmethod
    def of(cls, lesions: LesionSet) -> Self:
        looseness = _connected_sets(lesions)
        largest_first = (-lesions.volumes_mm3).tolist().__getitem__
        padding = [NOBODY] * LARGEST_GROUP
        members = np.array(
            [(sorted(group, key=largest_first) + padding)[:LARGEST_GROUP] for group in looseness]
        )
        present = members != NOBODY
        sizes = present.sum(axis=1)
        volumes, points = lesions.volumes_mm3[members] * present, lesions.centers_mm[members]
        total = volumes.sum(axis=1)
        centers = (points * volumes[..., None]).sum(axis=1) / total[:, None]
        spreads = np.sqrt((((points - centers[:, None]) ** 2).sum(axis=2) * present).sum(1) / sizes)
        gaps = np.array(list(looseness.values()))
        return cls(lesions, members, sizes, centers, sphere_radius_mm(total), spreads, gaps)

    @property
    def leads(self) -> Indices:
        """Each group's largest member."""
        return self.members[:, 0]


def _nearest(among_mm: Floats, points_mm: Floats, count: int) -> tuple[Indices, Indices]:
    """Flat indices of each point, and of its nearest few in `among_mm`."""
    count = min(count, len(among_mm))
    found = KDTree(among_mm).query(points_mm, count)[1]
    return np.repeat(np.arange(len(points_mm)), count), found.ravel()


def near_pairs(before_mm: Floats, after_mm: Floats) -> tuple[Indices, Indices]:
    """The indices of each pair in which either is among the other's nearest few."""
    i, j = _nearest(after_mm, before_mm, _COUNTERPARTS)
    back_j, back_i = _nearest(before_mm, after_mm, _COUNTERPARTS)
    count = len(after_mm)
    return np.divmod(np.union1d(i * count + j, back_i * count + back_j), count)


def _neighbours(lesions: LesionSet) -> list[dict[int, float]]:
    """For each lesion, the few that it nearly touches, with the squares of their gaps."""
    centers, radii = lesions.centers_mm, lesions.radii_mm
    one, other = near_pairs(centers, centers)
    reach = radii[one] + radii[other]
    gaps = np.maximum(np.linalg.norm(centers[one] - centers[other], axis=1) - reach, 0)
    squares = (gaps / (_FUSING_GAP_MM + _FUSING_GAP_PER_RADIUS * reach)) ** 2
    near = np.flatnonzero((squares < _LOOSEST) & (one < other))
    neighbours: list[dict[int, float]] = [{} for _ in radii]
    for pair in near[np.argsort(squares[near], kind="stable")]:
        i, j = int(one[pair]), int(other[pair])
        if max(len(neighbours[i]), len(neighbours[j])) < _MOST_NEIGHBOURS:
            neighbours[i][j] = neighbours[j][i] = float(squares[pair])
    return neighbours


def _connected_sets(lesions: LesionSet) -> dict[frozenset[int], float]:
    """Each with its looseness. In a crowd, only the tightest of each size are kept."""
    neighbours = _neighbours(lesions)
    newest = {frozenset([i]): 0.0 for i in range(len(lesions))}
    found = dict(newest)
    for _ in range(LARGEST_GROUP - 1):
        grown: dict[frozenset[int], float] = {}
        for group, looseness in newest.items():
            for member in group:
                for joiner, gap in neighbours[member].items():
                    if joiner not in group and looseness + gap < _LOOSEST:
                        larger = group | {joiner}
                        grown[larger] = min(looseness + gap, grown.get(larger, np.inf))
        newest = dict(sorted(grown.items(), key=lambda item: item[1])[: len(lesions) + _SPARE_SETS])
        found |= newest
    return found


@dataclass(frozen=True, eq=False)
class Routes:
    """Pairs of a group before and a group after, at least one of which is a lone lesion."""

    before: Groups
    after: Groups
    sources: Indices
    targets: Indices

    @classmethod
    def between(cls, before: Groups, after: Groups, shifts_mm: Floats) -> Self:
        """Routes to each group's nearest counterparts, once the lesions before are shifted."""
        n, m = len(before.lesions), len(after.lesions)
        moved, fixed = before.centers_mm + shifts_mm[before.leads], after.centers_mm
        i, j = near_pairs(moved[:n], fixed[:m])
        merging, merged = _nearest(fixed[:m], moved[n:], _COUNTERPARTS_OF_GROUP)
        fragments, whole = _nearest(moved[:n], fixed[m:], _COUNTERPARTS_OF_GROUP)
        sources, targets = np.hstack([i, n + merging, whole]), np.hstack([j, merged, m + fragments])
        return cls(before, after, sources, targets)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        return type(self)(self.before, self.after, self.sources[kept], self.targets[kept])

    @property
    def leads(self) -> Indices:
        """The largest lesion that each route starts from."""
        return self.before.leads[self.sources]

    @property
    def moves_mm(self) -> Floats:
        return self.after.centers_mm[self.targets] - self.before.centers_mm[self.sources]

    @property
    def growths(self) -> Floats:
        """The log of each route's ratio of radii."""
        return np.log(self.after.radii_mm[self.targets] / self.before.radii_mm[self.sources])

    @property
    def fusions(self) -> Indices:
        """By how many each route lowers the count of lesions: negative for a split."""
        return self.before.sizes[self.sources] - self.after.sizes[self.targets]

    @property
    def members(self) -> tuple[Indices, Indices]:
        return self.before.members[self.sources], self.after.members[self.targets]

    @property
    def links(self) -> tuple[Indices, Indices, Indices]:
        """For every link that a route would make: the route, its lesion before and that after."""
        before, after = self.members
        route, place = np.nonzero((before != NOBODY) | (after != NOBODY))
        i, j = (
            np.where(side[route, place] == NOBODY, side[route, 0], side[route, place])
            for side in (before, after)
        )
        return route, i, j
