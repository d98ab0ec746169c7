"""Where each crop of a batch lies: its size, place, turn and warp."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from meaformer.lib.measuring.crop import SMALLEST_SIDE_MM, SUPERSAMPLING
from meaformer.lib.network.presets import WIDE_WINDOW, Preset
from meaformer.lib.training.randomness import Draws, pixel_center, pixel_grid, rotated

LARGEST_MM = 160
USUAL_ZOOM = 1.33


@dataclass(frozen=True, eq=False)
class Frames:
    positions_mm: Tensor
    """`[B, 2S, 2S, 2]`: where in its sample each supersampled pixel looks."""
    side_mm: Tensor
    """`[B, 1, 1]`: the side that the network is told, which makes lesions larger or smaller."""

    def find(self, points_mm: Tensor) -> Tensor:
        """`[B, n, 2]` sample positions as crop (x, y). Searching inverts any warp."""
        positions = self.positions_mm.movedim(-1, 1).flatten(2)
        squared = torch.baddbmm(positions.square().sum(1, True), points_mm, positions, alpha=-2)
        return pixel_center(squared.min(-1).indices, self.positions_mm.shape[1])


def choose_zoom(rows: dict[str, Tensor], draws: Draws) -> Tensor:
    """Some lesions are enlarged several times, since labels hold few masses over 60 mm."""
    extent_mm = rows["extent_mm"][:, None, None]
    enlarged = draws.log_uniform(1.5, 3.5).minimum(LARGEST_MM / extent_mm).clamp(min=1)
    chosen = (extent_mm > 20) & draws.chance(0.2)
    return enlarged.where(chosen, draws.log_uniform(0.75, USUAL_ZOOM))


def frame(
    preset: Preset,
    first_step: Tensor,
    rows: dict[str, Tensor],
    click_mm: Tensor,
    zoom: Tensor,
    draws: Draws,
) -> Frames:
    """`first_step` marks the samples to frame as the first step does; the rest, as the second."""
    extent_mm = rows["extent_mm"][:, None, None] * zoom
    # Mostly as a right first step would crop; sometimes as a wrong one would.
    careless = draws.chance(0.3)
    context = draws.log_uniform(0.95, 6).where(careless, draws.log_uniform(1.5, 2.9))
    side_mm = (extent_mm * context).maximum(SMALLEST_SIDE_MM * draws.log_uniform(0.85, 1.3))
    center_mm = draws.normal(2) * (0.04 + 0.05 * careless[:, 0]) * (side_mm / zoom)[:, 0]
    # A crop that is too small lies around the click, wherever the lesion's middle is.
    center_mm = center_mm + click_mm * (1.6 - context[:, 0]).clamp(0, 0.5) * 2

    if preset.first_window_mm is None:
        window_mm = (rows["size_ij"] * rows["spacing_mm"]).amax(1)[:, None, None] * zoom
        window_center_mm = ((rows["size_ij"] - 1) / 2 - rows["center_ij"]) * rows["spacing_mm"]
    else:
        usual = preset.first_window_mm * draws.log_uniform(0.72, 1.4)
        fitted = (extent_mm * draws.log_uniform(1.5, 8)).clamp(36, 6 * preset.first_window_mm)
        usual = (WIDE_WINDOW * usual).where(draws.chance(0.3), usual)
        window_mm, window_center_mm = usual.where(draws.chance(0.8), fitted), click_mm
    side_mm = window_mm.where(first_step, side_mm)
    center_mm = window_center_mm.where(first_step[:, 0], center_mm)

    fine = Draws(draws.count, draws.size * SUPERSAMPLING, draws.device)
    strength = draws.uniform(0, 0.05) * (extent_mm / side_mm).clamp(0.3, 0.6)
    warp = torch.stack([fine.field(7) * strength for _ in "xy"]).movedim(0, -1)
    stretch = draws.log_uniform(0.87, 1.15)
    scale = torch.stack([stretch * draws.sign(), 1 / stretch], -1) * (side_mm / zoom)[..., None]
    square = rotated(warp + (pixel_grid(fine.size, draws.device) - 0.5), draws.uniform(0, math.tau))
    offsets_mm = rotated(square * scale, draws.uniform(0, math.tau))
    return Frames(center_mm[:, None, None] + offsets_mm, side_mm)
