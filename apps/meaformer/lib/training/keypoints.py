"""Keypoints of a batch of masks, found on the device after the masks have been warped."""

import torch
from torch import Tensor

from meaformer.lib.training.randomness import length, pixel_grid


def box_corners(masks: Tensor) -> Tensor:
    """`[B, S, S]` booleans to `[B, 2, 2]`: the low corner and the high one."""
    size = masks.shape[-1]
    used = torch.stack([masks.any(1), masks.any(2)], 1).byte()
    return torch.stack([used.argmax(-1), size - used.flip(-1).argmax(-1)], 1) / size


def recist_endpoints(masks: Tensor) -> Tensor:
    """`[B, S, S]` booleans to `[B, 4, 2]`: the long axis's ends, then the short axis's."""
    count, size, _ = masks.shape
    # The longest diameter ends on the first or last pixel of some row.
    rows = torch.arange(size, device=masks.device).expand(count, -1)
    first, last = masks.byte().argmax(2), size - 1 - masks.byte().flip(2).argmax(2)
    rim = (torch.stack([torch.cat([first, last], 1), rows.repeat(1, 2)], -1) + 0.5) / size
    used = masks.any(2).repeat(1, 2)
    apart = length(rim[:, :, None] - rim[:, None]) * (used[:, :, None] & used[:, None])
    pair = apart.flatten(1).argmax(1)
    ends = rim.gather(
        1, torch.stack([pair // (2 * size), pair % (2 * size)], 1)[..., None].expand(-1, -1, 2)
    )
    angle = torch.atan2(*(ends[:, 1] - ends[:, 0]).flip(-1).unbind(-1))
    along = torch.stack([angle.cos(), angle.sin()], -1)
    across = torch.stack([-angle.sin(), angle.cos()], -1)

    axes = torch.stack([along, across], 1)
    u, v = (axes @ pixel_grid(size, masks.device).flatten(0, 1).T - axes @ ends[:, :1].mT).unbind(1)
    strip, inside = (u * size).round().clamp(0, 2 * size - 1).long(), masks.flatten(1)
    nothing = u.new_full((count, 2 * size), -2)
    low, high = (nothing.scatter_reduce(1, strip, s.where(inside, -2), "amax") for s in (-v, v))
    widest = (low + high).argmax(1, keepdim=True)
    foot, half_pixel = ends[:, 0] + along * widest / size, 0.4 / size
    endpoints = [
        ends[:, 0] - along * half_pixel,
        ends[:, 1] + along * half_pixel,
        foot - across * (low.gather(1, widest) + half_pixel),
        foot + across * (high.gather(1, widest) + half_pixel),
    ]
    return torch.stack(endpoints, 1).clamp(0, 1)
