"""Which follow-up voxels look as the lesion did: unlike the tissue that holds it, the same way."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask
from meaformer.lib.tracking.surroundings import Surroundings

LEAST_CONTRAST_HU = 12
SHELL_MM = 6
LEAST_UNLIKE_SHELL = 0.33
# No contrast agent changes a tissue this much; collapse or fluid in a lung does.
OTHER_TISSUE_HU = 250
LEAST_AGREEMENT = 0.4
# On the scale of `likeness`, this much is some third tissue.
FOREIGN = 3.0
# Blur pulls a ball's half-way contour inwards, so its edge is drawn a little lower.
EDGE = 0.42
PART_OF_A_LUMP = 1.5
SAME_DICE = 0.75


@dataclass(frozen=True, eq=False)
class Appearance:
    """All on the grid of the lesion's surroundings."""

    likeness: Floats
    """The follow-up, on a scale where the host tissue is 0 and the lesion is 1."""
    like: Mask
    """Follow-up voxels like the lesion, where nothing else in the baseline was."""
    unchanged: Mask
    """The voxels of the old outline that look as they did."""
    body: Mask
    """The voxels of the old outline that stood out. Empty if the lesion never did."""
    host: Mask
    distance_mm: Floats
    """From the old outline."""
    obscured: bool
    """The tissue around the lesion has changed too much to say that it is not there."""
    doubtful: bool
    """It has faded or changed sign as a whole, or the old outline held only part of it."""


def compare(around: Surroundings) -> Appearance | None:
    """None where the scans share no tissue around the lesion."""
    step_mm, lesion = around.grid.step_mm, around.lesion
    depth_mm = ndimage.distance_transform_edt(lesion, step_mm)
    distance_mm = ndimage.distance_transform_edt(~lesion, step_mm)
    sigma = np.clip(depth_mm.max() / 8, 0.7, 2.5) / step_mm
    before, after = (_smoothed(hu, sigma) for hu in (around.before_hu, around.after_hu))
    # Partial volume spreads a lesion this far past its outline.
    rim_mm = 1.5 + around.voxel_mm.max() / 4
    clear = (distance_mm > rim_mm) & ~grown(around.others, rim_mm / step_mm)
    seen = ~np.isnan(before + after)
    shell = seen & clear & (distance_mm <= rim_mm + max(SHELL_MM, 2 * step_mm))
    core = (depth_mm >= 0.5 * depth_mm.max()) & ~np.isnan(before)
    if not shell.any() or not core.any():
        return None

    lesion_hu, host_hu, stood_out = _levels_hu(before[core], before[lesion], before[shell])
    contrast_hu = lesion_hu - host_hu if stood_out else LEAST_CONTRAST_HU
    host = seen & clear & (np.abs(before - host_hu) <= max(abs(contrast_hu) / 4, LEAST_CONTRAST_HU))
    change_hu = after - before
    enhancement_hu = np.median(change_hu[host])
    obscured = around.agreement < LEAST_AGREEMENT or (
        max(abs(enhancement_hu), abs(np.median(change_hu[shell]))) > OTHER_TISSUE_HU
    )
    tolerance_hu = max(0.4 * abs(contrast_hu), 2 * spread(change_hu[host]), 15)
    unchanged = lesion & (np.abs(change_hu - enhancement_hu) < tolerance_hu)

    was = np.nan_to_num((before - host_hu) / contrast_hu)
    now = np.nan_to_num((after - enhancement_hu - host_hu) / contrast_hu)
    gain = _gain(now[core], spread(now[host])) if abs(contrast_hu) < OTHER_TISSUE_HU else 1
    now /= gain
    now[now > FOREIGN] = 0
    was_like = (was > 0.5) & (was < FOREIGN)
    edge = EDGE * np.clip(np.quantile(now[lesion], 0.99), 0.5, 1.1)
    like = now > max(edge, min(2 * spread(now[host]), 0.5))
    like &= ~_neighbours_ground(around, was_like, distance_mm)
    explained = _explained(around, was > 0.4, clear, rim_mm)
    rest = _changed_rest(around, was_like, like)
    like &= ~explained | rest
    body, doubtful = lesion & was_like & stood_out, gain != 1 or bool(rest.any())
    return Appearance(now, like, unchanged, body, host, distance_mm, bool(obscured), doubtful)


def _levels_hu(core: Floats, whole: Floats, shell: Floats) -> tuple[float, float, bool]:
    """The lesion's HU, its host's, and whether enough of the shell differs from the lesion."""
    # A cavity or a necrotic centre can be nearer to the host than the lesion's wall is.
    lesion_hu = max(np.median(core), np.nanmedian(whole), key=lambda hu: abs(hu - np.median(shell)))
    unlike = shell[np.abs(shell - lesion_hu) > LEAST_CONTRAST_HU]
    stood_out = len(unlike) > LEAST_UNLIKE_SHELL * len(shell)
    host_hu = np.quantile(unlike if stood_out else shell, 0.5, method="nearest")
    return float(lesion_hu), float(host_hu), stood_out


def _gain(core: Floats, noise: float) -> float:
    """The lesion's contrast now, if nearly all of its core shows a faint or a reversed one."""
    low, middle, high = np.quantile(core, (0.15, 0.5, 0.85))
    least = max(0.15, 2 * noise)
    return float(middle) if middle < 0.5 and (low > least or high < -least) else 1


def _explained(around: Surroundings, was_like: Mask, clear: Mask, rim_mm: float) -> Mask:
    """What looked like the lesion and was not, such as a wall or a vessel, up to the outline."""
    reach = grown(was_like & clear, rim_mm / around.grid.step_mm + 1)
    return (reach & was_like & ~around.lesion & ~around.others) | (grown(was_like, 1) & clear)


def _changed_rest(around: Surroundings, was_like: Mask, like: Mask) -> Mask:
    """The lump of which the outline took only a part, if that lump has since changed.

    Left as "explained", it would wall the outline in, and hide any growth.
    """
    lump = joined_to(around.lesion, was_like & ~grown(around.others, 2))
    bounded = lump[2:-2, 2:-2, 2:-2].sum() == lump.sum()
    if bounded and lump.sum() > PART_OF_A_LUMP * around.lesion.sum():
        later = joined_to(lump, like & (lump | ~was_like))
        if 2 * (lump & later).sum() < SAME_DICE * (lump.sum() + later.sum()):
            return grown(lump, 2)
    return np.zeros_like(lump)


def _neighbours_ground(around: Surroundings, was_like: Mask, distance_mm: Floats) -> Mask:
    """Lesions that already touched were outlined apart, and their touching now is no merge."""
    if not around.others.any():
        return around.others
    parts, _ = ndimage.label(was_like & grown(around.lesion | around.others, 2))
    touching = around.others & np.isin(parts, parts[around.lesion & was_like])
    if not touching.any():
        return touching
    return ndimage.distance_transform_edt(~touching, around.grid.step_mm) < distance_mm


def _smoothed(hu: Floats, sigma: float) -> Floats:
    known = ~np.isnan(hu)
    weight = ndimage.gaussian_filter(known.astype(np.float32), sigma)
    return ndimage.gaussian_filter(np.nan_to_num(hu), sigma) / np.where(known, weight, np.nan)


def cores(like: Mask) -> tuple[np.ndarray, int]:
    """Numbered parts, less the one-voxel bridges that noise and misaligned edges make."""
    return ndimage.label(ndimage.binary_erosion(like, border_value=1))


def joined_to(start: Mask, like: Mask) -> Mask:
    parts, _ = cores(like)
    joined = np.isin(parts, np.unique(parts[start & (parts > 0)]))
    return ndimage.binary_dilation(joined | (like & start), iterations=2, mask=like)


def grown(mask: Mask, steps: float) -> Mask:
    return ndimage.binary_dilation(mask, iterations=max(round(steps), 1)) if mask.any() else mask


def spread(values: Floats) -> float:
    """A standard deviation that outliers do not move."""
    return float(1.4826 * np.median(np.abs(values - np.median(values))))
