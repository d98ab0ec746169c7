"""The prompts that a reader, or the search through neighbouring slices, would give."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from meaformer.lib.measuring.guidance import ABSENT, ENCLOSING_BOX, ENDPOINT_BOX, Guidance
from meaformer.lib.network.presets import Step
from meaformer.lib.training.keypoints import box_corners
from meaformer.lib.training.randomness import Draws, blur, length, pixel_grid


@dataclass(frozen=True, eq=False)
class PromptKinds:
    """Which prompts each sample gets, as `[B, 1, 1]` booleans."""

    click: Tensor
    prior: Tensor
    corrections: Tensor
    box: Tensor
    row_chord: Tensor
    """The chord that an upright plane gets from the slice already outlined."""
    diameter: Tensor

    @property
    def click_alone(self) -> Tensor:
        return ~(self.prior | self.box | self.row_chord | self.diameter)


def choose_prompts(step: Step, absent: Tensor, draws: Draws) -> PromptKinds:
    lot = draws.uniform().where(~absent, 0.7)

    def between(low: float, high: float) -> Tensor:
        return (lot >= low) & (lot < high) & (step is Step.OUTLINE)

    mistaken, prior_alone = between(0.54, 0.63), between(0.63, 0.78)
    box, row_chord, diameter = between(0.78, 0.86), between(0.86, 0.97), between(0.97, 1)
    click = ~prior_alone & (~(mistaken | box | diameter) | draws.chance(0.5))
    corrections = mistaken | draws.chance(0.06)
    return PromptKinds(click, mistaken | prior_alone, corrections, box, row_chord, diameter)


def make_guidance(
    kinds: PromptKinds,
    hu: Tensor,
    side_mm: Tensor,
    shape: Tensor,
    absent: Tensor,
    click: Tensor,
    endpoints: Tensor,
    draws: Draws,
) -> Guidance:
    """`shape` is the `[B, S, S]` label, `click` `[B, 1, 2]` and `endpoints` `[B, 4, 2]`."""
    inside = shape > 0.5
    corners = box_corners(inside)
    extent = (corners[:, 1:] - corners[:, :1]).amax(-1, keepdim=True)
    prior = _rough_copy(shape, corners, extent, kinds.corrections, draws) * kinds.prior

    def corrections(region: Tensor) -> list[Tensor]:
        depth = (blur(region.float(), 1.5) * region).square()
        wanted = kinds.corrections & (depth.amax((1, 2), True) > 0.4)
        return [
            draws.pixel(depth.square())[:, None].where(wanted & draws.chance(odds), ABSENT)
            for odds in (0.7, 0.2)
        ]

    nearby = blur(shape, extent * draws.size * 0.3) > 0.04
    missed = (shape > 0.9) & ~absent & (prior < 0.5)
    leaked = ((shape < 0.1) | absent) & (prior > 0.5).where(kinds.prior, nearby)
    include = [click.where(kinds.click, ABSENT), *corrections(missed)]
    exclude = corrections(leaked)

    def unsteady(points: Tensor, spread: float) -> Tensor:
        return points + draws.normal(2, 2) * spread * extent

    by_endpoints = draws.chance(0.6)
    box = torch.stack(endpoints.aminmax(dim=1), 1)
    loose = corners + (corners - corners.mean(1, True)) * draws.uniform(0, 0.2)
    box = unsteady(box, 0.015).where(by_endpoints, unsteady(loose, 0.025))

    grid = pixel_grid(draws.size, draws.device)
    row = inside & ((grid[..., 1] - click[..., 1:]).abs() < 0.5 / draws.size)
    x = unsteady(box_corners(row), 0.03)[..., 0]
    row_chord = torch.stack([x, click[..., 1].expand(-1, 2)], -1)
    chord = unsteady(endpoints[:, :2], 0.015).where(kinds.diameter, ABSENT)
    return Guidance(
        hu=hu,
        side_mm=side_mm.flatten(),
        include=torch.cat(include, 1),
        exclude=torch.cat(exclude, 1),
        prior=prior,
        box=box.where(kinds.box, ABSENT),
        box_kind=torch.where(by_endpoints, ENDPOINT_BOX, ENCLOSING_BOX).flatten(),
        chord=row_chord.where(kinds.row_chord & row.any((1, 2), True), chord),
    )


def _rough_copy(
    shape: Tensor, corners: Tensor, extent: Tensor, with_mistake: Tensor, draws: Draws
) -> Tensor:
    """The shape as a neighbouring slice or a wrong answer would have it."""
    grid, middle = pixel_grid(draws.size, draws.device), corners.mean(1)[:, None, None]
    roughness = draws.uniform(0.2, 1)
    warp = torch.stack([draws.field(5) + draws.normal(1, 1) for _ in "xy"], -1)
    scale = (draws.normal(1, 1) * 0.26 * roughness).exp()[..., None]
    source = middle + (grid - middle) * scale + warp * (0.1 * roughness * extent)[..., None]
    copy = functional.grid_sample(shape[:, None], 2 * source - 1, align_corners=False)[:, 0]
    copy = blur(copy, draws.uniform(0, 0.1) * extent * draws.size) > 0.45

    spot = draws.pixel(blur(shape, 1.5) * (shape < 0.5))[:, None, None]
    patch = length(grid - spot) < extent * draws.uniform(0.2, 0.6) * (1 + 0.2 * draws.field(6))
    patch = patch & (with_mistake | draws.chance(0.12))
    mistaken = (copy | patch).where(draws.chance(0.5), copy & ~patch)
    return mistaken.where(mistaken.any((1, 2), True), shape > 0.5).float()
