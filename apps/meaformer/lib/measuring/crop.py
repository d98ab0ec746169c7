"""The invertible map between a slice and the square that the network sees."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.geometry import Floats

LESION_CONTEXT = 2.3
"""A lesion's crop is this many times its extent. The paper's 2 cuts off more of a lesion whose
first box was too small."""
SMALLEST_SIDE_MM = 20.0
SUPERSAMPLING = 2
"""Each network pixel averages this many samples a side, so that wide crops do not alias."""

Image = NDArray[Any]
"""Always float32, which OpenCV's own annotations cannot say."""


@dataclass(frozen=True, eq=False)
class Crop:
    """A square of a slice. Within it, (x, y) runs from 0 to 1, edge to edge."""

    center_ij: Floats
    side_mm: float
    spacing_mm: Floats

    @classmethod
    def around(cls, points_ij: Floats, spacing_mm: Floats, context: float = LESION_CONTEXT) -> Self:
        low, high = points_ij.min(axis=0), points_ij.max(axis=0)
        extent_mm = float(((high - low) * spacing_mm).max())
        return cls((low + high) / 2, max(context * extent_mm, SMALLEST_SIDE_MM), spacing_mm)

    def to_slice(self, points_xy: ArrayLike) -> Floats:
        return self.center_ij + (np.asarray(points_xy) - 0.5) * (self.side_mm / self.spacing_mm)

    def from_slice(self, points_ij: ArrayLike) -> Floats:
        return (np.asarray(points_ij) - self.center_ij) * (self.spacing_mm / self.side_mm) + 0.5

    def sample(self, image: NDArray, size: int) -> Image:
        """The crop of a `[j, i]` slice, which is mirrored beyond its edges, as in training."""
        fine = size * SUPERSAMPLING
        first, last = self.to_slice([[0.5 / fine] * 2, [1 - 0.5 / fine] * 2])
        limit = np.array(image.shape[::-1])
        reach = np.maximum(np.abs(first), np.abs(last)), np.minimum(first, 2 * limit - 2 - last)
        low = np.clip(reach[1].astype(int) - 1, 0, limit - 1)
        high = np.clip(reach[0].astype(int) + 2, low + 1, limit)
        part = image[low[1] : high[1], low[0] : high[0]].astype(np.float32, order="C")
        sampled = _resample(part, first - low, (last - first) / (fine - 1), (fine, fine))
        return cv2.resize(sampled, (size, size), interpolation=cv2.INTER_AREA)

    def paste(
        self,
        values: Image,
        first_ij: ArrayLike,
        step_ij: ArrayLike,
        size_xy: ArrayLike,
        fill: float,
    ) -> Image:
        """A map over the crop, resampled onto a grid of the slice that starts at `first_ij`."""
        first = self.from_slice(first_ij) * len(values) - 0.5
        step = self.spacing_mm * np.asarray(step_ij) * len(values) / self.side_mm
        return _resample(values, first, step, size_xy, fill)


def _resample(
    image: Image, first: Floats, step: Floats, size_xy: ArrayLike, fill: float | None = None
) -> Image:
    return cv2.warpAffine(
        image,
        np.array([[step[0], 0, first[0]], [0, step[1], first[1]]]),
        np.asarray(size_xy).tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT_101 if fill is None else cv2.BORDER_CONSTANT,
        borderValue=(fill or 0.0,),
    )
