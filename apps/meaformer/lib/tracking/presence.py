"""Is the lesion still there? A click model outlines something anywhere, so this decides first.

The baseline says how the lesion differs from the tissue that holds it. Follow-up voxels that
differ in the same way, and that nothing else in the baseline explains, are gathered into sites. A
site counts if it fills the old outline, or is a lump: a vessel that the lesion once hid goes on in
some direction, and a lump does not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask
from meaformer.lib.tracking.lesion_sets import sphere_radius_mm
from meaformer.lib.tracking.surroundings import Surroundings

LEAST_CONTRAST_HU = 12
SHELL_MM = 6
# In a scale where the host tissue is 0 and the lesion was 1, this much is some third tissue.
FOREIGN = 3.0
STRAY_MM = 5
FILLED, WHOLE = 0.5, 0.8
LUMPINESS = (0.3, 0.45)
WIDER_THAN_MOST_VESSELS_MM = 3.0
# The least that a lump must show, and what is sure: its share of the old contrast, and in noise.
PEAK_ON_THIN_SLICES, PEAK_ON_THICK_SLICES = (0.48, 0.75), (0.3, 0.6)
SIGNIFICANCE = (2.7, 6.0)
THIN_MM = 3.5
SMALLEST_FRAGMENT = 0.04
MOST_SITES = 6


@dataclass(frozen=True, eq=False)
class Site:
    """Where a lesion seems to be, on the grid of its surroundings."""

    mask: Mask
    seed_zyx: tuple[int, ...]
    """Its deepest point."""
    doubtful: bool = False
    """It barely stands out from its surroundings."""


@dataclass(frozen=True)
class Sighting:
    sites: tuple[Site, ...] = ()
    obscured: bool = False
    """The tissue around the lesion has changed too much to say that it is not there."""


def look_for(around: Surroundings) -> Sighting:
    step_mm, lesion = around.grid.step_mm, around.lesion
    depth_mm = ndimage.distance_transform_edt(lesion, step_mm)
    distance_mm = ndimage.distance_transform_edt(~lesion, step_mm)
    rim_mm = 1.5 + around.voxel_mm.max() / 4
    zone = distance_mm <= rim_mm
    others_zone = _grown(around.others, rim_mm / step_mm)
    sigma = np.clip(depth_mm.max() / 8, 0.7, 2.5) / step_mm
    before, after = (_smoothed(hu, sigma) for hu in (around.before_hu, around.after_hu))
    seen = ~np.isnan(before + after)
    core, outside = depth_mm >= 0.5 * depth_mm.max(), seen & ~zone & ~others_zone
    shell = outside & (distance_mm <= rim_mm + max(SHELL_MM, 2 * step_mm))
    if not shell.any() or np.isnan(before[core]).all():
        return Sighting(obscured=True)

    lesion_hu = np.nanmedian(before[core])
    unlike = shell & (np.abs(before - lesion_hu) > LEAST_CONTRAST_HU)
    stands_out = unlike.sum() > 0.4 * shell.sum()
    host_hu = np.quantile(before[unlike if stands_out else shell], 0.5, method="nearest")
    contrast_hu = lesion_hu - host_hu
    host = outside & (np.abs(before - host_hu) <= max(abs(contrast_hu) / 4, LEAST_CONTRAST_HU))
    change_hu = (after - before)[host]
    after = after - np.median(change_hu)
    noise_hu = _spread(change_hu) / np.sqrt(2)
    # Lung that has collapsed or filled with fluid hides what lies in it.
    obscured = around.agreement < 0.4 or abs(np.median((after - before)[shell])) > 250
    obscured = obscured or abs(np.median(change_hu)) > 250
    alike = lesion & (np.abs(after - before) < max(0.4 * abs(contrast_hu), 3 * noise_hu, 15))
    if not stands_out:
        if alike.sum() > FILLED * lesion.sum() and not obscured:
            return Sighting((Site(lesion & seen, _deepest(depth_mm * seen), doubtful=True),))
        return Sighting(obscured=obscured)

    was, now = (np.nan_to_num((hu - host_hu) / contrast_hu) for hu in (before, after))
    now[now > FOREIGN] = 0
    noise = _spread(now[host])
    level = max(0.5 * np.clip(np.quantile(now[lesion], 0.99), 0.5, 1.1), min(2 * noise, 0.5))
    was_like = (was > 0.5) & (was < FOREIGN)
    # What looked like the lesion and was not, such as a wall or a vessel, right up to the outline.
    beyond = (was > 0.4) & ~zone & ~others_zone
    attached = _grown(beyond, rim_mm / step_mm + 1) & (was > 0.4) & ~lesion & ~around.others
    explained = attached | (_grown(was > 0.4, 1) & ~zone & ~others_zone)
    like = (now > level) & ~explained & ~_neighbours_ground(around, was_like, distance_mm)
    body = lesion & was_like
    if ((like | alike) & body).sum() > WHOLE * body.sum():
        # Thin parts, and parts that never looked like the rest, are still the lesion.
        mask = alike | _joined_to(lesion, like | alike)
        seed = _deepest(ndimage.distance_transform_edt(mask) * lesion)
        return Sighting((Site(mask, seed),), obscured)
    return Sighting(_sites(around, like, now, host, body, distance_mm <= STRAY_MM), obscured)


def _joined_to(lesion: Mask, like: Mask) -> Mask:
    cores, _ = _cores(like)
    joined = np.isin(cores, np.unique(cores[lesion & (cores > 0)]))
    return ndimage.binary_dilation(joined | (like & lesion), iterations=2, mask=like)


def _cores(like: Mask) -> tuple[np.ndarray, int]:
    """Cutting one-voxel bridges keeps noise and misaligned edges from joining parts together."""
    return ndimage.label(ndimage.binary_erosion(like, border_value=1))


def _sites(
    around: Surroundings, like: Mask, now: Floats, host: Mask, body: Mask, near: Mask
) -> tuple[Site, ...]:
    """The parts of `like` that are lesion, largest first."""
    cores, count = _cores(like)
    sizes = np.bincount(cores[near], minlength=count + 1)[1:]
    sites: list[Site] = []
    for label in np.argsort(-sizes)[: min((sizes > 0).sum(), MOST_SITES)] + 1:
        mask = ndimage.binary_dilation(cores == label, iterations=2, mask=like)
        if sites and mask.sum() < SMALLEST_FRAGMENT * sites[0].mask.sum():
            continue
        depth_mm = ndimage.distance_transform_edt(mask, around.grid.step_mm)
        seed = _deepest(depth_mm * near + 0.1 * now * mask)
        if (mask & body).sum() > FILLED * body.sum():
            sites.append(Site(mask, seed))
            continue
        proof = _proof_of_lump(around, now, host, mask, seed, depth_mm[seed])
        if proof >= (1 if sites else _proof_needed(around, mask)):
            sites.append(Site(mask, seed, doubtful=proof < 1))
    return tuple(sites)


def _proof_needed(around: Surroundings, mask: Mask) -> float:
    """Lesions shrink towards their middle, so a lump there needs less than one at the old edge."""
    lesion = around.lesion
    if (mask & lesion).sum() < mask.sum() / 4 and mask.sum() < lesion.sum() / 4:
        return np.inf  # A speck beside the lesion, too small to be the lesion misplaced.
    apart = np.linalg.norm(np.argwhere(mask).mean(axis=0) - np.argwhere(lesion).mean(axis=0))
    outward = (apart - 2 / around.grid.step_mm) / sphere_radius_mm(lesion.sum())
    return float(np.interp(outward, (0, 0.7), (0, 1)))


def _proof_of_lump(
    around: Surroundings,
    now: Floats,
    host: Mask,
    mask: Mask,
    seed: tuple[int, ...],
    depth_mm: float,
) -> float:
    """Below 0 for a vessel or noise, and 1 or more for what is surely a lump."""
    lumpiness = _lumpiness(around, now, seed, depth_mm) + _spread(now[host]) / max(now[seed], 0.1)
    if lumpiness < (LUMPINESS[0] if depth_mm > WIDER_THAN_MOST_VESSELS_MM else LUMPINESS[1]):
        return -1
    # The host tissue, seen through a filter of the site's size, shows what chance alone makes.
    sigma = 0.6 * depth_mm / around.grid.step_mm
    matched = ndimage.gaussian_filter(now * (host | _grown(mask, 2)), sigma)
    significance = matched[seed] / max(_spread(matched[host]), 1e-3)
    peak = PEAK_ON_THICK_SLICES if around.voxel_mm.max() > THIN_MM else PEAK_ON_THIN_SLICES
    scales = ((now[seed], peak), (significance, SIGNIFICANCE), (lumpiness, LUMPINESS))
    return float(min((value - least) / (sure - least) for value, (least, sure) in scales))


def _lumpiness(around: Surroundings, now: Floats, seed: tuple[int, ...], depth_mm: float) -> float:
    """The least fall from the seed to the two ends of any line through it, as a share of its peak.

    It is near 1 for a ball, a half for a ball on a wall, and 0 for a tube or a sheet.
    """
    # At the site's own scale, a thinner vessel that feeds it fades.
    now = ndimage.gaussian_filter(now, 0.5 * depth_mm / around.grid.step_mm)
    reach = (2 * depth_mm + around.voxel_mm[::-1]) / around.grid.step_mm
    ends = np.array(seed) + np.stack([_DIRECTIONS, -_DIRECTIONS]) * reach
    values = ndimage.map_coordinates(now, np.moveaxis(ends, -1, 0), order=1, mode="nearest")
    return float(1 - values.clip(0, now[seed]).mean(axis=0).max() / max(now[seed], 1e-6))


def _hemisphere(count: int) -> Floats:
    height, turn = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    return np.column_stack([height, radius * np.cos(turn), radius * np.sin(turn)])


_DIRECTIONS = _hemisphere(100)


def _neighbours_ground(around: Surroundings, was_like: Mask, distance_mm: Floats) -> Mask:
    """Lesions that already touched were outlined apart, and their touching now is no merge."""
    if not around.others.any():
        return around.others
    parts, _ = ndimage.label(was_like & _grown(around.lesion | around.others, 2))
    touching = around.others & np.isin(parts, parts[around.lesion & was_like])
    if not touching.any():
        return touching
    return ndimage.distance_transform_edt(~touching, around.grid.step_mm) < distance_mm


def _grown(mask: Mask, steps: float) -> Mask:
    if not mask.any():
        return mask
    return ndimage.binary_dilation(mask, iterations=max(round(steps), 1))


def _smoothed(hu: Floats, sigma: float) -> Floats:
    known = ~np.isnan(hu)
    weight = ndimage.gaussian_filter(known.astype(np.float32), sigma)
    return ndimage.gaussian_filter(np.nan_to_num(hu), sigma) / np.where(known, weight, np.nan)


def _spread(values: Floats) -> float:
    """A standard deviation that outliers do not move."""
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def _deepest(depth: Floats) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(depth.argmax(), depth.shape)))
