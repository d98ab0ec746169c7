"""What RECIST endpoints or a box say of a lesion's shape."""

import cv2
import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.diameters import crossings, lengths

# The box around the four endpoints is a median 7% shorter than the lesion.
BOX_WIDENING = 1.08
# Round lesions measured on the diagonal reach furthest beyond that box.
MOST_BEYOND_BOX = 0.16
UNCERTAIN_RING_TRUST = 0.1


def longer_first(axes_ij: Floats, spacing_mm: Floats) -> Floats:
    return axes_ij[np.argsort(-lengths(axes_ij * spacing_mm), kind="stable")]


def first_guess(
    shape: tuple[int, ...], recist_ij: Floats | None, box_ij: Floats | None
) -> tuple[NDArray, NDArray]:
    """The first pseudo mask and each pixel's trust, both from 0 to 1."""
    if recist_ij is not None:
        return fill(shape, quarter_ellipses(recist_ij)), np.ones(shape)
    assert box_ij is not None
    center, radii = box_ij.mean(axis=0), np.ptp(box_ij, axis=0) / 2 * BOX_WIDENING
    ellipse = quarter_ellipses(center + np.diag(radii)[:, None] * [[-1], [1]])
    j, i = np.ogrid[: shape[0], : shape[1]]
    x, y = abs(i - center[0]) / (radii[0] + 0.5), abs(j - center[1]) / (radii[1] + 0.5)
    uncertain = (np.hypot(x, y) > 0.55) & (np.maximum(x, y) < 1.15)
    return fill(shape, ellipse), np.where(uncertain, UNCERTAIN_RING_TRUST, 1)


def quarter_ellipses(axes_ij: Floats) -> Floats:
    """The closed outline through the four endpoints, about the point where the axes cross."""
    center = _crossing(axes_ij)
    spokes = axes_ij.transpose(1, 0, 2).reshape(4, 2) - center
    turn = np.linspace(0, np.pi / 2, 12)[:, None]
    arcs = [np.cos(turn) * spokes[n] + np.sin(turn) * spokes[(n + 1) % 4] for n in range(4)]
    return center + np.concatenate(arcs)


def fill(shape: tuple[int, ...], outline_ij: Floats, fine: int = 8) -> NDArray:
    """The share of each pixel that lies inside the outline."""
    low = np.clip(outline_ij.min(axis=0).astype(int) - 1, 0, None)
    high = np.minimum(outline_ij.max(axis=0).astype(int) + 3, shape[::-1])
    canvas = np.zeros((high - low)[::-1] * fine, np.float32)
    corners = np.rint((outline_ij - low + 0.5) * fine - 0.5).astype(np.int32)
    cv2.fillPoly(canvas, [corners], (1.0,))
    covered = np.zeros(shape, np.float32)
    covered[low[1] : high[1], low[0] : high[0]] = cv2.resize(
        canvas, (high - low).tolist(), interpolation=cv2.INTER_AREA
    )
    return covered


def fit_to_label(outline_ij: Floats, recist_ij: Floats | None, box_ij: Floats | None) -> Floats:
    """Stretch a predicted outline until it agrees with the reader, so that rounds cannot drift."""
    if box_ij is not None:
        now = np.array([outline_ij.min(axis=0), outline_ij.max(axis=0)])
        slack = MOST_BEYOND_BOX * np.ptp(box_ij, axis=0).max() * np.array([[-1], [1]])
        wanted = np.clip(now, *np.sort([box_ij, box_ij + slack], axis=0))
        return wanted[0] + (outline_ij - now[0]) * np.ptp(wanted, axis=0) / np.ptp(now, axis=0)
    assert recist_ij is not None
    center = _crossing(recist_ij)
    spokes, offsets = recist_ij.reshape(4, 2) - center, outline_ij - center
    radii = np.linalg.norm(spokes, axis=1)
    reached = np.array(
        [crossings(offsets, np.array([y, -x]), np.zeros((1, 1)))[1][0] for x, y in spokes]
    )
    usable = reached > 0
    stretch = np.ones(4)
    stretch[usable] = np.clip(radii[usable] ** 2 / (reached[usable] + 1e-9), 0.5, 2)
    turns, spoke_turns = [np.arctan2(points[:, 1], points[:, 0]) for points in (offsets, spokes)]
    return center + offsets * np.interp(turns, spoke_turns, stretch, period=2 * np.pi)[:, None]


def _crossing(axes_ij: Floats) -> Floats:
    (start, end), (other_start, other_end) = axes_ij
    directions = np.column_stack([end - start, other_start - other_end])
    along = np.linalg.lstsq(directions, other_start - start, rcond=None)[0][0]
    return start + np.clip(along, 0.05, 0.95) * (end - start)
