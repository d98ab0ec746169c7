"""Is the lesion still there? A click model outlines something anywhere, so this decides first.

Voxels that look as the lesion did are gathered into sites. A site counts if it fills the old
outline, or is a lump: a vessel that the lesion once hid goes on in some direction, and a lump
does not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask
from meaformer.lib.tracking.appearance import Appearance, compare, cores, grown, joined_to, spread
from meaformer.lib.tracking.lesion_sets import sphere_radius_mm
from meaformer.lib.tracking.surroundings import Surroundings

# Shares of the old outline.
FILLED, WHOLE = 0.5, 0.8
STRAY_MM = 5
SMALLEST_FRAGMENT = 0.04
MOST_SITES = 6
# On the scale of `_proof_needed`. A lump further out may be something that the lesion had hidden.
OFF_CENTRE = 0.4

# Each is the least that a lump must show, and then what is sure.
LUMPINESS = (0.3, 0.45)
SIGNIFICANCE = (2.7, 6.0)
PEAK_ON_THIN_SLICES, PEAK_ON_THICK_SLICES = (0.48, 0.75), (0.3, 0.6)
THIN_MM = 3.5
MOST_VESSELS_RADIUS_MM, ANY_VESSELS_RADIUS_MM = 3.0, 4.5

Point = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Site:
    """Where a lesion seems to be, on the grid of its surroundings."""

    mask: Mask
    seed_zyx: Point
    """Its deepest point."""
    doubtful: bool


@dataclass(frozen=True)
class Sighting:
    sites: tuple[Site, ...]
    obscured: bool
    """Finding no site does not show that the lesion has gone."""
    trace: bool = False
    """Something within the old outline looks like the lesion, though it may make no site."""


def look_for(around: Surroundings) -> Sighting:
    looks, lesion = compare(around), around.lesion
    if looks is None:
        return Sighting((), obscured=True)
    if not looks.body.any():
        # It never stood out, so all that can be said is whether its place has changed.
        stayed = looks.unchanged.sum() > FILLED * lesion.sum() and not looks.obscured
        sites = [_site(lesion, looks.unchanged, doubtful=True)] if stayed else []
    elif ((looks.like | looks.unchanged) & looks.body).sum() > WHOLE * looks.body.sum():
        # Thin parts, and parts that never looked like the rest, are still the lesion.
        mask = joined_to(lesion, looks.like | looks.unchanged)
        sites = [_site(mask, lesion, looks.doubtful)]
    else:
        return _remnants(around, looks)
    return Sighting(tuple(sites), looks.obscured)


def _site(mask: Mask, seed_within: Mask, doubtful: bool) -> Site:
    return Site(mask, _highest(ndimage.distance_transform_edt(mask) * seed_within), doubtful)


def _remnants(around: Surroundings, looks: Appearance) -> Sighting:
    """Largest first. Any after the first would make a split, and so must be sure."""
    parts, count = cores(looks.like)
    near = looks.distance_mm <= STRAY_MM
    sizes = np.bincount(parts[near], minlength=count + 1)[1:]
    sites: list[Site] = []
    trace = False
    for label in np.argsort(-sizes)[: min((sizes > 0).sum(), MOST_SITES)] + 1:
        mask = ndimage.binary_dilation(parts == label, iterations=2, mask=looks.like)
        if sites and mask.sum() < SMALLEST_FRAGMENT * sites[0].mask.sum():
            continue
        depth_mm = ndimage.distance_transform_edt(mask, around.grid.step_mm)
        seed = _highest(depth_mm * near + 0.1 * looks.likeness * mask)
        fills = (mask & looks.body).sum() > FILLED * looks.body.sum()
        proof = np.inf if fills else _proof_of_lump(around, looks, mask, seed, depth_mm[seed])
        needed = _proof_needed(around, mask)
        trace |= needed < 1
        if proof >= (1 if sites else needed):
            strayed = not fills and needed > OFF_CENTRE
            sites.append(Site(mask, seed, doubtful=proof < 1 or strayed or looks.doubtful))
    return Sighting(tuple(sites), looks.obscured, trace)


def _proof_needed(around: Surroundings, mask: Mask) -> float:
    """Lesions shrink towards their middle, so a lump there needs less than one at the old edge."""
    lesion = around.lesion
    if (mask & lesion).sum() < mask.sum() / 4 and mask.sum() < lesion.sum() / 4:
        return np.inf  # A speck beside the lesion, too small to be the lesion misplaced.
    apart = np.linalg.norm(np.argwhere(mask).mean(axis=0) - np.argwhere(lesion).mean(axis=0))
    outward = (apart - 2 / around.grid.step_mm) / sphere_radius_mm(lesion.sum())
    return float(np.interp(outward, (0, 0.7), (0, 1)))


def _proof_of_lump(
    around: Surroundings, looks: Appearance, mask: Mask, seed: Point, radius_mm: float
) -> float:
    """Below 0 for a vessel or noise, and 1 or more for what is surely a lump."""
    peak = looks.likeness[seed]
    lumpiness = _lumpiness(around, looks.likeness, seed, radius_mm)
    lumpiness += spread(looks.likeness[looks.host]) / max(peak, 0.1)
    if radius_mm <= MOST_VESSELS_RADIUS_MM and lumpiness < LUMPINESS[1]:
        return -1
    if radius_mm > ANY_VESSELS_RADIUS_MM:  # It may be wedged between two walls.
        lumpiness = max(lumpiness, sum(LUMPINESS) / 2)
    # The host tissue, seen through a filter of the site's size, shows what chance alone makes.
    plain = looks.likeness * (looks.host | grown(mask, 2))
    matched = ndimage.gaussian_filter(plain, 0.6 * radius_mm / around.grid.step_mm)
    significance = matched[seed] / max(spread(matched[looks.host]), 1e-3)
    peaks = PEAK_ON_THICK_SLICES if around.voxel_mm.max() > THIN_MM else PEAK_ON_THIN_SLICES
    scales = ((peak, peaks), (significance, SIGNIFICANCE), (lumpiness, LUMPINESS))
    return float(min((value - least) / (sure - least) for value, (least, sure) in scales))


def _lumpiness(around: Surroundings, likeness: Floats, seed: Point, radius_mm: float) -> float:
    """The least fall from the seed to the two ends of any line through it, as a share of its peak.

    It is near 1 for a ball, a half for a ball on a wall, and 0 for a tube or a sheet.
    """
    # At the site's own scale, a thinner vessel that feeds it fades.
    likeness = ndimage.gaussian_filter(likeness, 0.5 * radius_mm / around.grid.step_mm)
    peak = max(likeness[seed], 1e-6)
    reach = (2 * radius_mm + around.voxel_mm[::-1]) / around.grid.step_mm
    directions = _hemisphere(100)
    ends = np.array(seed) + np.stack([directions, -directions]) * reach
    values = ndimage.map_coordinates(likeness, np.moveaxis(ends, -1, 0), order=1, mode="nearest")
    return float(1 - values.clip(0, peak).mean(axis=0).max() / peak)


def _hemisphere(count: int) -> Floats:
    """Evenly spread unit vectors, on a Fibonacci spiral."""
    height, turn = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    return np.column_stack([height, radius * np.cos(turn), radius * np.sin(turn)])


def _highest(values: Floats) -> Point:
    return tuple(map(int, np.unravel_index(values.argmax(), values.shape)))
