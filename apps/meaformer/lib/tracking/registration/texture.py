"""What is compared: local contrast, which outlasts a change of contrast phase, dose or breath."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from meaformer.lib.tracking.registration.grid import Grid, blurring

SOFT_TISSUE_HU = (-200, 250)
# Steps to air and bone are damped, or they would drown the soft tissue beside them.
HARD_CONTRAST_GAIN = 0.4
NOISE_HU = 15
WINDOW_STEPS = 2.0
PLAIN_ENERGY = 0.2


@dataclass(frozen=True, eq=False)
class Texture:
    """Intensity less its local mean, over its local spread. NaN where nothing was scanned."""

    grid: Grid
    values: Tensor

    @classmethod
    def of(cls, hu: Tensor, grid: Grid, step_mm: float) -> Self:
        """From HU on `grid`, at that grid's step or a coarser one."""
        if step_mm > 1.01 * grid.step_mm:
            coarse = grid.with_step(step_mm)
            hu, grid = blurring(hu, grid, step_mm / 2, coarse)(hu), coarse
        tone = torch.lerp(hu.clamp(*SOFT_TISSUE_HU), hu.clamp(-1000, 1000), HARD_CONTRAST_GAIN)
        local_mean = blurring(tone, grid, WINDOW_STEPS * grid.step_mm)
        detail = tone - local_mean(tone)
        return cls(grid, detail / (local_mean(detail**2) + NOISE_HU**2).sqrt())

    def at(self, points_mm: Tensor) -> Tensor:
        return read(self.values, self.grid, points_mm)


def read(values: Tensor, grid: Grid, points_mm: Tensor) -> Tensor:
    """`[z, y, x]` values at `[..., 3]` points, and NaN for points beyond the grid."""
    wider = Grid.covering(grid.origin_mm - grid.step_mm, grid.end_mm + grid.step_mm, grid.step_mm)
    return wider.sample(functional.pad(values, (1,) * 6, value=torch.nan)[None], points_mm)[0]


def correlation(first: Tensor, second: Tensor) -> float:
    """Of two textures on one grid, where both are known."""
    known = ~(first + second).isnan()
    first, second = first.where(known, 0), second.where(known, 0)
    return float((first * second).sum() / (first.norm() * second.norm()).clamp(min=1e-6))


def agreement(first: Tensor, second: Tensor) -> float:
    """Like `correlation`, but two plain patches, such as liver, agree."""
    known = ~(first + second).isnan()
    first, second = first[known], second[known]
    energy = (first**2 + second**2 + PLAIN_ENERGY).sum().clamp(min=1e-6)
    return float(1 - ((first - second) ** 2).sum() / energy)
