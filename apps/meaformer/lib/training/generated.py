"""Generated lesions in real backgrounds: exact outlines of the kinds that real labels lack.

They reach 150 mm, and may be lobulated, necrotic, rim-enhancing, calcified, hollow, against the
pleura or touching a neighbour. Those in a solid organ are mostly small and faint: without them,
the network outlines the organ.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from meaformer.lib.training.randomness import Draws, bell, blur, length, pixel_grid, rotated

LUNG_HU = -400
ORGAN_SPOTS = 8
ORGAN_DEPTH_MM = 9


@dataclass(frozen=True, eq=False)
class Ellipses:
    """Each lesion's rough shape, chosen before its crop is, as `[B, 1, 1]`."""

    long_mm: Tensor
    short_mm: Tensor
    angle: Tensor
    faint: Tensor

    def click_mm(self, draws: Draws) -> Tensor:
        reach, turn = 0.56 * draws.uniform().sqrt(), draws.uniform(0, math.tau)
        along = torch.stack([self.long_mm * turn.cos(), self.short_mm * turn.sin()], -1)
        return rotated(along * reach[..., None] / 2, self.angle)[:, 0, 0]

    def to_unit_circle(self, positions_mm: Tensor) -> Tensor:
        diameters = torch.stack([self.long_mm, self.short_mm], -1)
        return 2 * rotated(positions_mm, -self.angle) / diameters


def organ_spots(hu: NDArray, spacing_mm: NDArray, label: NDArray | None) -> NDArray:
    """`[ORGAN_SPOTS, 2]` (i, j) in even, enhancing tissue such as liver; -1 if there is none.

    None is in the picture's own lesion, or a spot within a mass would be learnt as a lesion.
    """
    smooth = cv2.blur(hu.astype(np.float32), (5, 5))
    even = (smooth > 55) & (smooth < 230) & (abs(smooth - cv2.blur(smooth, (9, 9))) < 14)
    if label is not None:
        even &= cv2.dilate(label, np.ones((9, 9), np.uint8)) == 0
    depths_mm = cv2.distanceTransform(even.astype(np.uint8), cv2.DIST_L2, 3) * spacing_mm.min()
    deep = (depths_mm > ORGAN_DEPTH_MM).astype(np.uint8)
    if not deep.any():
        return np.full((ORGAN_SPOTS, 2), -1)
    spots = np.argwhere(even & (cv2.dilate(deep, np.ones((17, 17), np.uint8)) > 0))
    return np.random.default_rng(0).choice(spots, ORGAN_SPOTS)[:, ::-1]


def choose_ellipses(picture_side_mm: Tensor, has_organ: Tensor, draws: Draws) -> Ellipses:
    faint = has_organ & draws.chance(0.85)
    long_mm = 5 + (0.65 * picture_side_mm).clamp(max=145) * draws.uniform().square()
    long_mm = draws.log_uniform(5, 45).where(faint, long_mm)
    return Ellipses(long_mm, long_mm * draws.uniform(0.55, 1), draws.uniform(0, math.tau), faint)


def paint(
    hu: Tensor,
    positions_mm: Tensor,
    ellipses: Ellipses,
    pixel_mm: Tensor,
    opacity: Tensor,
    draws: Draws,
) -> tuple[Tensor, Tensor]:
    """`[B, S, S]` backgrounds with a lesion each, and its mask."""
    unit = ellipses.to_unit_circle(positions_mm)
    radius_px = ellipses.short_mm / 2 / pixel_mm
    depth = _blob(unit, draws)
    for _ in range(2):
        lobe = _beside(unit, draws.uniform(0.4, 0.8), draws.uniform(0.35, 0.65), draws)
        depth = depth.maximum(lobe).where(draws.chance(0.3), depth)
    mask = (depth * radius_px + 0.5).clamp(0, 1)

    def mean_over(weights: Tensor) -> Tensor:
        return (hu * weights).sum((1, 2), True) / (weights.sum((1, 2), True) + 1e-3)

    rim = bell((depth / 0.25).square())
    around_hu = mean_over(rim)
    in_lung = mean_over(depth > 0.35) < LUNG_HU
    # A lung lesion stops at the chest wall, with no contrast to show where.
    aerated = (blur((hu < LUNG_HU).float(), (3 / pixel_mm).clamp(min=0.7)) - 0.5) * 6 + 0.5
    pleural = in_lung & (mean_over(depth > 0.35) < -700)
    mask = mask * aerated.clamp(0, 1).maximum((depth > 0.35).float()).where(pleural, 1)
    # One in fat is moulded by the vessels and organs around it.
    fat = ((15 - blur(hu, (1 / pixel_mm).clamp(min=0.4))) / 20 + 0.5).clamp(0, 1)
    room = ((blur(fat, (2 / pixel_mm).clamp(min=0.7)) - 0.55) * 6 + 0.5).clamp(0, 1)
    core = depth > 0.35
    in_fat = (room * core).sum((1, 2), True) > 0.9 * core.sum((1, 2), True)
    moulded = in_fat & ~in_lung & draws.chance(0.8)
    mask = mask * room.maximum(core.float()).where(moulded, 1)

    # A faint one stops at the organ's capsule, and keeps the organ's own grain.
    organ = (blur(hu, (1 / pixel_mm).clamp(min=0.3)) / 20 - 1).clamp(0, 1)
    mask = mask * organ.maximum((depth > 0.35).float()).where(ellipses.faint, 1)
    # The smaller it is, the more contrast it needs to be seen at all.
    shade = draws.log_uniform(14, 65).maximum(65 / ellipses.long_mm.sqrt())
    shade = shade * torch.where(draws.chance(0.65), -1, 1)
    shade = shade * (1 + draws.uniform(0, 0.3) * draws.field(14))
    shaded = hu + shade * opacity * blur(mask, draws.uniform(0.5, 1.5) / pixel_mm)

    contrast = draws.log_uniform(16, 90) * torch.where(draws.chance(0.7), -1, 1)
    in_organ = around_hu > 45
    lesion_hu = (around_hu + contrast).clamp(8, 220).where(in_organ, draws.uniform(25, 120))
    ground_glass = in_lung & draws.chance(0.12)
    lesion_hu = (around_hu + draws.uniform(150, 450)).where(ground_glass, lesion_hu)
    grain = draws.field(draws.size).lerp(draws.field(draws.size // 2), (1 - pixel_mm).clamp(0, 1))
    grain = grain * draws.uniform(4, 22) / pixel_mm.clamp(min=1)

    reach = draws.log_uniform(0.4, 1.5)
    neighbour = _beside(unit, reach + draws.uniform(0.85, 1.25), reach, draws)
    neighbour = (neighbour * radius_px + 0.5).clamp(0, 1) * draws.chance(0.4)
    neighbour_hu = (lesion_hu + draws.sign() * draws.log_uniform(8, 130)).maximum(lesion_hu / 3)
    hu = hu.lerp(neighbour_hu + grain, neighbour)

    edge_px = draws.log_uniform(0.35, 1.3) * (1 + ground_glass) / pixel_mm
    painted = _interior(lesion_hu, depth, in_lung, draws) + grain
    return shaded.where(ellipses.faint, hu.lerp(painted, blur(mask, edge_px) * opacity)), mask


def clear_of(center_mm: Tensor, extent_mm: Tensor, long_mm: Tensor, draws: Draws) -> Tensor:
    """`[B, 2]` offsets from a real lesion's middle, moved so as not to lie within it."""
    distance = length(center_mm)[:, None, None] + 1e-3
    least = (extent_mm + long_mm * draws.uniform(0.6, 1.2)) / 2 * (long_mm < 1.5 * extent_mm)
    return center_mm * (least / distance).clamp(min=1)[:, 0]


def with_foci(hu: Tensor, shape: Tensor, click: Tensor, pixel_mm: Tensor, draws: Draws) -> Tensor:
    """Large lesions with necrosis or calcium, often under the `[B, 1, 2]` click."""
    radius_px = (shape.sum((1, 2), True) / math.pi).sqrt().clamp(min=1)
    within = ((blur(shape, 0.2 * radius_px) - 0.7) * 5).clamp(0, 1)
    center = click.where(draws.chance(0.7), draws.pixel(within)[:, None])
    offsets = (pixel_grid(draws.size, draws.device) - center[:, None]) * draws.size
    focus = _blob(offsets / (radius_px * draws.uniform(0.2, 0.6))[..., None], draws)
    patches = draws.field(12).lerp(draws.field(24), (1 - radius_px / 12).clamp(0, 1)) - 0.6
    focus = focus.maximum(patches.where(draws.chance(0.5), -1))
    weight = (focus * draws.uniform(3, 10)).sigmoid() * within
    level = (hu * shape).sum((1, 2), True) / (shape.sum((1, 2), True) + 1e-3)
    darker = (draws.uniform(0, 40) - level).clamp(max=-15) * draws.uniform(0.5, 1)
    change = draws.log_uniform(25, 300).where(draws.chance(0.25), darker)
    odds = ((radius_px * pixel_mm - 5) / 40).clamp(0, 0.6)
    return hu + weight * change * ((level > 20) & draws.chance(odds))


def _blob(unit: Tensor, draws: Draws) -> Tensor:
    """Depth in a wavy unit circle: about 1 in its middle, 0 on its edge."""
    orders = torch.arange(3, 11, device=unit.device)[:, None, None]
    heights = draws.normal(8, 1, 1) * draws.log_uniform(0.06, 0.45)[:, None] / orders**1.2
    turn = torch.atan2(unit[..., 1], unit[..., 0])[:, None]
    waves = (heights * (orders * turn + 9 * draws.normal(8, 1, 1)).cos()).sum(1)
    return 1 - length(unit) / (1 + waves.clamp(-0.3, 0.4))


def _beside(unit: Tensor, distance: Tensor, radius: Tensor, draws: Draws) -> Tensor:
    turn = draws.uniform(0, math.tau)
    center = torch.stack([turn.cos(), turn.sin()], -1) * distance[..., None]
    return _blob((unit - center) / radius[..., None], draws) * radius


def _interior(lesion_hu: Tensor, depth: Tensor, in_lung: Tensor, draws: Draws) -> Tensor:
    mottle = draws.field(7) + 0.8 * draws.field(16)
    hu = lesion_hu + mottle * draws.log_uniform(1, 16)
    core = (depth + draws.uniform(0, 0.25) * mottle - draws.uniform(0.15, 0.55)) * 12
    core = core.sigmoid() * (depth * 8).clamp(0, 1)
    hu = hu + draws.chance(0.15) * draws.uniform(20, 70) * bell((depth / 0.2).square())
    hu = hu.lerp(draws.uniform(8, 40) + 3 * mottle, core * draws.chance(0.3))
    hu = hu.lerp(draws.uniform(-900, -600), core * (in_lung & draws.chance(0.08)))
    specks = (draws.field(20) - 2).clamp(0, 1) * (depth > 0.1)
    return hu + specks * draws.chance(0.1) * draws.uniform(200, 900)
