"""RECIST axes of an outline, measured between pixels and in millimetres."""

import cv2
import numpy as np
from contourpy import contour_generator
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.geometry import Floats

CHORDS = 48
_CHORD_FRACTIONS = (np.arange(CHORDS)[:, None] + 0.5) / CHORDS


def outlines(inside: NDArray) -> list[Floats]:
    """Closed `[n, 2]` (x, y) lines where `inside` crosses zero; whole numbers are pixel centres."""
    # A mirrored rim closes a shape that meets the border, half a pixel beyond its last centre.
    padded = -np.abs(cv2.copyMakeBorder(inside, 1, 1, 1, 1, cv2.BORDER_REPLICATE))
    padded[1:-1, 1:-1] = inside
    left, top, width, height = cv2.boundingRect((inside > 0).view(np.uint8))
    around = padded[top : top + height + 2, left : left + width + 2]
    lines = contour_generator(z=around).lines(0)
    return [np.asarray(line) + np.array([left - 1, top - 1]) for line in lines]


def lengths(axes: Floats) -> Floats:
    """`[..., 2, 2, 2]` (axis, end, xy) to the `[..., 2]` lengths of the axes."""
    return np.linalg.norm(axes[..., 1, :] - axes[..., 0, :], axis=-1)


def longest_diameter(outline: Floats) -> Floats:
    hull = outline[cv2.convexHull(outline.astype(np.float32), returnPoints=False)[:, 0]]
    x, y = hull.T
    squared = (x - x[:, None]) ** 2 + (y - y[:, None]) ** 2
    return hull[list(divmod(int(squared.argmax()), len(hull)))]


def crossings(outline: Floats, along: Floats, offsets: Floats) -> tuple[Floats, Floats]:
    """Where lines at right angles to `along`, at `offsets` `[n, 1]`, first and last meet `outline`.

    Positions count along `along` turned by 90°; a line that misses gives (inf, -inf).
    """
    u, v = outline @ along, outline @ [-along[1], along[0]]
    meets = (u[:-1] <= offsets) != (u[1:] <= offsets)
    run = np.diff(u)
    at = v[:-1] + (offsets - u[:-1]) * (np.diff(v) / np.where(run == 0, 1, run))
    return np.where(meets, at, np.inf).min(axis=1), np.where(meets, at, -np.inf).max(axis=1)


def recist_axes(outline: Floats) -> Floats:
    """`[2, 2, 2]`: the longest diameter, then the longest chord at right angles to it."""
    long_axis = longest_diameter(outline)
    run = long_axis[1] - long_axis[0]
    length = np.hypot(*run)
    if length == 0:
        return np.array([long_axis, long_axis])
    along = run / length
    offsets = long_axis[0] @ along + length * _CHORD_FRACTIONS
    first, last = crossings(outline, along, offsets)
    # Among equal chords, the one nearest the middle reads best.
    best = np.argmax(last - first - 1e-6 * abs(_CHORD_FRACTIONS[:, 0] - 0.5))
    across = np.outer([first[best], last[best]], [-along[1], along[0]])
    return np.array([long_axis, offsets[best] * along + across])


def mask_axes(mask: NDArray, spacing_mm: ArrayLike) -> Floats:
    """The RECIST axes of a slice's mask, in pixels. Of separate parts, the longest is measured."""
    spacing = np.asarray(spacing_mm)
    parts = [recist_axes(line * spacing) for line in outlines(mask.astype(np.float32) - 0.5)]
    return max(parts, key=lambda axes: lengths(axes)[0]) / spacing
