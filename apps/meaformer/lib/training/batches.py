"""One training batch, made on the training device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from meaformer.lib.measuring.crop import SUPERSAMPLING
from meaformer.lib.measuring.guidance import network_input
from meaformer.lib.network.presets import Preset, Step
from meaformer.lib.training.augmentation import restore_negative_hu, vary_appearance
from meaformer.lib.training.bank import CLICKS_OF_A_SAMPLE, Bank
from meaformer.lib.training.framing import USUAL_ZOOM, choose_zoom, frame
from meaformer.lib.training.generated import (
    ORGAN_SPOTS,
    choose_ellipses,
    clear_of,
    paint,
    with_foci,
)
from meaformer.lib.training.keypoints import box_corners, recist_endpoints
from meaformer.lib.training.prompting import choose_prompts, make_guidance
from meaformer.lib.training.randomness import Draws, pixel_centers

# Keypoints read off a box's pseudo mask are only a guess.
BOX_KEYPOINT_WEIGHT = 0.4


@dataclass(frozen=True, eq=False)
class Batch:
    image: Tensor
    """`[B, C, S, S]`"""
    mask: Tensor
    trust: Tensor
    """`[B, S, S]`, as `mask` is."""
    keypoints: Tensor
    """`[B, K, 2]`"""
    keypoint_weight: Tensor
    """`[B]`"""


def make_batch(bank: Bank, preset: Preset, step: Step, count: int, generated_share: float) -> Batch:
    """The first `generated_share` of the batch shows generated lesions in real backgrounds."""
    size, device = preset.architecture.input_size, bank.device
    made = max(round(count * generated_share), 1)
    draws, made_draws = Draws(count, size, device), Draws(made, size, device)
    rows = bank.draw(count)
    is_made = (torch.arange(count, device=device) < made)[:, None, None]

    which = torch.randint(CLICKS_OF_A_SAMPLE, (count,), device=device)
    click_mm = rows["clicks_mm"][torch.arange(count, device=device), which]
    click_mm = click_mm + (torch.rand_like(click_mm) - 0.5) * rows["spacing_mm"] * 0.8
    picture_mm = (rows["size_ij"] * rows["spacing_mm"])[:made].amin(1)[:, None, None]
    spot_ij = rows["organ_spots_ij"][torch.arange(made, device=device), which[:made] % ORGAN_SPOTS]
    ellipses = choose_ellipses(picture_mm, spot_ij[:, :1, None] >= 0, made_draws)
    click_mm[:made] = ellipses.click_mm(made_draws)
    real_mm, spacing_mm = rows["extent_mm"][:made, None, None], rows["spacing_mm"][:made]
    anywhere_mm = picture_mm[:, 0] * 0.17 * made_draws.normal(2)
    anywhere_mm = clear_of(anywhere_mm, real_mm, ellipses.long_mm, made_draws)
    anywhere_ij = rows["center_ij"][:made] + anywhere_mm / spacing_mm
    rows["extent_mm"][:made] = 1.1 * ellipses.long_mm.flatten()
    rows["center_ij"][:made] = spot_ij.where(ellipses.faint[:, 0], anywhere_ij)
    rows["has_recist"][:made].zero_()
    rows["has_box"][:made].zero_()

    absent = rows["absent"].bool()[:, None, None] & ~is_made
    kinds = choose_prompts(step, absent, draws)
    ended = is_made & kinds.prior & ~kinds.click & draws.chance(0.4)
    absent = absent | ended

    # The outliner sees wide windows too, or it would learn that a lesion fills half of any crop.
    first_step = kinds.click_alone & draws.chance(0.5 if step is Step.OUTLINE else 1)
    zoom = choose_zoom(rows, draws)
    frames = frame(preset, first_step, rows, click_mm, zoom, draws)
    pixel_mm = frames.side_mm / size
    seen = torch.cat(
        [bank.look_up(rows, frames.positions_mm), frames.positions_mm.movedim(-1, 1)], 1
    )
    pooled = functional.avg_pool2d(seen, SUPERSAMPLING)
    hu, shape, trust = pooled[:, :3].unbind(1)

    clipped = rows["clipped"].bool()[:, None, None]
    restored = clipped & draws.chance(0.45)
    hu = restore_negative_hu(hu, pixel_mm, draws).where(restored, hu)
    # Towards its end a lesion fades into its slice; past the end a trace of it may remain.
    faded = draws.uniform(0.55, 1.3).clamp(max=1).where(kinds.prior & ~kinds.click, 1)
    opacity = draws.uniform(-0.3, 0.25).clamp(min=0).where(ended, faded)[:made]
    positions_mm = pooled[:made, 3:].movedim(1, -1)
    hu[:made], shape[:made] = paint(
        hu[:made], positions_mm, ellipses, pixel_mm[:made], opacity, made_draws
    )
    trust = trust.where(~is_made, 1)
    points = frames.find(torch.cat([click_mm[:, None], rows["recist_mm"]], 1))
    click, drawn = points.split([1, 4], 1)
    hu = with_foci(hu, shape * ~absent, click, pixel_mm, draws)
    thick_slices = draws.chance(0.05 + 0.6 * kinds.row_chord)
    hu = vary_appearance(hu, pixel_mm, thick_slices, clipped & ~restored, zoom > USUAL_ZOOM, draws)

    inside = shape > 0.5
    endpoints = drawn.where(rows["has_recist"].bool()[:, None, None], recist_endpoints(inside))
    guidance = make_guidance(kinds, hu, frames.side_mm, shape, absent, click, endpoints, draws)
    has_keypoints = (inside & ~absent).any((1, 2))
    return Batch(
        image=network_input(guidance, pixel_centers(size, device), torch),
        mask=shape * ~absent,
        # The first step is only asked about lesions that are there.
        trust=trust if step is Step.OUTLINE else trust * ~absent,
        keypoints=endpoints if step is Step.OUTLINE else box_corners(inside),
        keypoint_weight=has_keypoints * (1 - (1 - BOX_KEYPOINT_WEIGHT) * rows["has_box"]),
    )
