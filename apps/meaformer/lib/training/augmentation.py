"""Changes of appearance: contrast, sharpness, noise and slice thickness."""

import torch
from torch import Tensor

from meaformer.lib.training.randomness import Draws, blur


def restore_negative_hu(hu: Tensor, pixel_mm: Tensor, draws: Draws) -> Tensor:
    """Make up the fat and air that clipping to 0–255 HU erased.

    Without this, only lung nodules would have negative surroundings, and the network would learn
    that negative HU means a lung nodule.
    """
    erased = (1 - hu / 4).clamp(0, 1)
    solid = blur(erased, (0.9 / pixel_mm).clamp(min=0.4)).square() * erased
    wide = blur(erased, 5 / pixel_mm)
    air = ((wide + 0.25 * draws.field(4) - draws.uniform(0.45, 0.9)) * 20).sigmoid()
    fat_hu = draws.uniform(-125, -70) + 12 * draws.field(draws.size // 4)
    filled = fat_hu.lerp(draws.uniform(-950, -750), air * draws.chance(0.35) * solid)
    return hu + solid * (filled + draws.field(draws.size) * draws.uniform(0, 12))


def vary_appearance(
    hu: Tensor,
    pixel_mm: Tensor,
    thick_slices: Tensor,
    clipped: Tensor,
    enlarged: Tensor,
    draws: Draws,
) -> Tensor:
    """`thick_slices` marks the samples that stand for an upright plane through thick slices."""
    tissue = (hu / 25).clamp(0, 1)
    enhancement = (hu - 40).clamp(0, 300) * (draws.log_uniform(0.65, 1.5) - 1)
    shading = draws.uniform(-14, 14) + draws.field(4) * draws.uniform(0, 7)
    hu = hu + enhancement + tissue * shading + hu.clamp(max=0) * draws.uniform(-0.06, 0.06)

    grain = blur(draws.normal(draws.size, draws.size), draws.uniform(0.2, 0.6) / pixel_mm)
    spread = draws.chance(0.45) * draws.log_uniform(3, 24) / pixel_mm.clamp(min=1)
    # Enlarging smooths a picture, which would give the lesion's size away.
    spread = (draws.uniform(6, 20) / pixel_mm.clamp(min=1)).where(enlarged, spread)
    # Fat reads -100 HU, so clipping hid its noise as well.
    noisy = tissue.where(clipped, 1)
    hu = hu + grain / grain.std((1, 2), keepdim=True) * spread * noisy

    sigma_mm = draws.chance(0.3) * draws.uniform(0.2, 0.9)
    sigma_y_mm = sigma_mm.maximum(thick_slices * draws.uniform(0.5, 2.6))
    hu = blur(hu, sigma_mm / pixel_mm, sigma_y_mm / pixel_mm)
    hu = hu + (hu - blur(hu, 0.8 / pixel_mm)) * draws.chance(0.12) * draws.uniform(0.3, 1.2)
    return torch.where(clipped, hu.clamp(0, 255), hu)
