"""The network's input: the crop and the prompts as channels.

Training calls this with torch tensors on its device, and measuring with NumPy arrays.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

ABSENT = -9.0
"""The coordinate of a prompt that was not given: so far outside that it draws nothing."""
CLICK_RADIUS = 2.5 / 64
ENCLOSING_BOX, ENDPOINT_BOX = 1.0, -1.0
"""A reader's box holds the whole lesion; a data set's may hold only its four RECIST endpoints."""


@dataclass(frozen=True, eq=False)
class Guidance:
    """A batch of crops with their prompts. Points are (x, y) from 0 to 1."""

    hu: Any
    """`[B, S, S]`"""
    side_mm: Any
    """`[B]`"""
    include: Any
    """`[B, n, 2]` points in the lesion."""
    exclude: Any
    """`[B, n, 2]` points outside it."""
    prior: Any
    """`[B, S, S]`: a rough mask, or zeros. With no other prompt, the answer may be empty."""
    box: Any
    """`[B, 2, 2]`: the low corner, then the high."""
    box_kind: Any
    """`[B]`"""
    chord: Any
    """`[B, 2, 2]`: a line with both ends on the lesion's boundary."""


def network_input(guidance: Guidance, centers: Any, xp: ModuleType) -> Any:
    """`[B, INPUT_CHANNELS, S, S]`. `centers` are the S pixel centres; `xp` is numpy or torch."""
    hu, size = guidance.hu, len(centers)
    x, y = centers[None, None, :], centers[None, :, None]

    def distance_to(points: Any) -> Any:
        squared = (x - points[..., 0, None, None]) ** 2 + (y - points[..., 1, None, None]) ** 2
        return xp.sqrt(xp.amin(squared, 1))

    def within(margin: Any) -> Any:
        return xp.clip(margin * size + 0.5, 0, 1)

    def parts(pair: Any) -> list[Any]:
        return [pair[:, end, axis, None, None] for end in (0, 1) for axis in (0, 1)]

    to_include = distance_to(guidance.include)
    clicks = within(CLICK_RADIUS - to_include)
    left, top, right, bottom = parts(guidance.box)
    box = within(xp.minimum(x - left, right - x)) * within(xp.minimum(y - top, bottom - y))
    x0, y0, x1, y1 = parts(guidance.chord)
    dx, dy = x1 - x0, y1 - y0
    length = xp.sqrt(dx**2 + dy**2) + 1e-6
    along = (x - x0) * (dx / length) + (y - y0) * (dy / length)
    across = abs((x - x0) * (dy / length) - (y - y0) * (dx / length))
    chord = within(xp.minimum(along, length - along)) * within(CLICK_RADIUS / 2 - across)

    # The lesion's own density, as well as the prompts tell it.
    known = clicks + chord + guidance.prior + 0.01 * box
    reference_hu = xp.sum(known * hu, (1, 2)) / (xp.sum(known, (1, 2)) + 1e-6)
    channels = [
        xp.clip(hu, -1024, 1024) / 500,
        xp.clip(hu, 0, 255) / 100 - 0.7,
        xp.tanh((hu - reference_hu[:, None, None]) / 70),
        xp.broadcast_to(xp.log(guidance.side_mm / 50)[:, None, None], hu.shape),
        clicks,
        xp.clip(1 - 2 * to_include, 0, 1),
        xp.clip(1 - distance_to(guidance.exclude) / (3 * CLICK_RADIUS), 0, 1) * 2,
        guidance.prior,
        box * guidance.box_kind[:, None, None],
        chord,
    ]
    return xp.stack(channels, 1)
