"""A lesion's cross-section on one plane, finer than the scan's pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import NoLesionError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.crop import Crop, Image
from meaformer.lib.measuring.diameters import lengths, outlines, recist_axes

CERTAIN = 8.0
"""The logit of a pixel that is beyond doubt."""

FLANK_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Outline:
    crop: Crop
    logits: Image

    @classmethod
    def of_polygon(cls, corners_ij: Floats, crop: Crop, size: int) -> Self:
        canvas = np.full((size, size), -CERTAIN, np.float32)
        sixteenths = np.rint((crop.from_slice(corners_ij) * size - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(canvas, [sixteenths], (CERTAIN,), shift=4)
        return cls(crop, canvas)

    @cached_property
    def inside(self) -> NDArray[np.uint8]:
        return (self.logits > 0).view(np.uint8)

    @cached_property
    def area_mm2(self) -> float:
        return cv2.countNonZero(self.inside) * self.crop.side_mm**2 / self.inside.size

    @cached_property
    def box_ij(self) -> Floats:
        left, top, width, height = cv2.boundingRect(self.inside)
        corners = np.array([[left, top], [left + width, top + height]])
        return self.crop.to_slice(corners / len(self.inside))

    @property
    def meets_border(self) -> bool:
        return bool(self.inside[[0, -1]].any() or self.inside[:, [0, -1]].any())

    @cached_property
    def boundary_ij(self) -> Floats:
        """The closed line around the largest part."""
        if not (lines := outlines(self.logits)):
            raise NoLesionError
        line = max(lines, key=lambda line: cv2.contourArea(line.astype(np.float32)))
        return self.crop.to_slice((line + 0.5) / len(self.logits))

    @cached_property
    def axes_ij(self) -> Floats:
        return recist_axes(self.boundary_ij * self.crop.spacing_mm) / self.crop.spacing_mm

    @property
    def diameters_mm(self) -> Floats:
        return lengths(self.axes_ij * self.crop.spacing_mm)

    @cached_property
    def core_ij(self) -> Floats:
        """A point deep inside, which moves little when the outline does."""
        rimmed = cv2.copyMakeBorder(self.inside, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
        depths = cv2.distanceTransform(rimmed, cv2.DIST_L2, 3)[1:-1, 1:-1]
        deep = np.argwhere(depths >= 0.6 * depths.max())
        middle = np.average(deep, axis=0, weights=depths[*deep.T] - 0.59 * depths.max())
        if not self.inside[*np.rint(middle).astype(int)]:
            middle = deep[np.square(deep - middle).sum(axis=1).argmin()]
        return self.crop.to_slice((middle[::-1] + 0.5) / len(depths))

    @property
    def flanks_ij(self) -> Floats:
        """`[2, 2]`: points to either side of the middle, along the outline's length."""
        moments = cv2.moments(self.inside, binaryImage=True)
        middle = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        spread = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
        variances, directions = np.linalg.eigh(np.divide(spread, moments["m00"]))
        # An ellipse's radius is twice its standard deviation.
        step = FLANK_SHARE * 2 * np.sqrt(variances[1]) * directions[:, 1]
        step *= np.copysign(1, step @ [0.8, 0.6])
        points = self.crop.to_slice((middle + [step, -step] + 0.5) / len(self.inside))
        return np.array([point if self.holds(point) else self.core_ij for point in points])

    @cached_property
    def sureness(self) -> float:
        """The Dice that the network itself expects of this outline."""
        chances = 1 / (1 + np.exp(-self.logits[self.logits > -CERTAIN / 2]))
        return float(np.square(chances).sum() / (chances.sum() + 1e-3))

    def on(self, crop: Crop) -> Self:
        """The same outline, resampled onto another crop."""
        size = len(self.logits)
        first_ij, step_ij = crop.to_slice([0.5 / size] * 2), crop.side_mm / size / crop.spacing_mm
        return type(self)(
            crop, self.crop.paste(self.logits, first_ij, step_ij, (size, size), -CERTAIN)
        )

    def cut_to(self, box_ij: Floats) -> Self:
        size = len(self.logits)
        low, high = self.crop.from_slice(box_ij)[..., None] * size
        centers = np.arange(size) + 0.5
        x, y = np.minimum(centers - low, high - centers).astype(np.float32)
        depths = np.minimum(x, y[:, None])
        return type(self)(self.crop, np.minimum(self.logits, (CERTAIN * depths).clip(-CERTAIN)))

    def holds(self, point_ij: Floats) -> bool:
        x, y = np.floor(self.crop.from_slice(point_ij) * len(self.logits)).astype(int)
        return min(x, y) >= 0 and max(x, y) < len(self.logits) and bool(self.inside[y, x])

    def dice(self, other: Self) -> float:
        shared = (self.inside & other.on(self.crop).inside).sum() * self.crop.side_mm**2
        return float(2 * shared / self.inside.size / (self.area_mm2 + other.area_mm2 + 1e-9))

    def parts_touching(self, seeds: NDArray) -> Self:
        """Without the separate parts that `seeds`, a mask on the same crop, does not touch."""
        count, parts = cv2.connectedComponents(self.inside)
        kept = np.bincount(parts[seeds > 0], minlength=count) > 0
        kept[0] = True
        if kept.all():
            return self
        return type(self)(self.crop, np.where(kept[parts], self.logits, np.float32(-CERTAIN)))

    def part_nearest(self, point_ij: Floats) -> Self:
        pixels = np.argwhere(self.inside)
        seeds = np.zeros_like(self.inside)
        if len(pixels):
            point_yx = self.crop.from_slice(point_ij)[::-1] * len(seeds) - 0.5
            seeds[*pixels[np.square(pixels - point_yx).sum(axis=1).argmin()]] = 1
        return self.parts_touching(seeds)
