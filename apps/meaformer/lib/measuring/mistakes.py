"""The part of a mask that a correcting click says is wrong.

Readers click in the middle of a mistake, so the way from the click to the lesion's surface tells
its size. That size, the network's new answer and its old one together decide each voxel.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.measuring.crop import Crop, Image
from meaformer.lib.measuring.outline import CERTAIN, Outline
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.stack import Stack

REACH_IN_SIZES = 3
MOST_SLICES_ASKED = 7
SURE_LOGIT = 5
SMALLEST_STRUCTURE_MM = 5
# The log odds that a voxel is wrong: a logistic fit to simulated corrections, adjusted by trial.
ODDS_TO_ADD, ODDS_TO_REMOVE = 2.0, 1.5
PER_NEW_LOGIT, PER_OLD_LOGIT = 0.37, 0.28
PER_SIZE_DEEP, PER_SIZE_AWAY, PER_SIZE_ACROSS_SLICES = -1.2, -0.3, -0.18


@dataclass(frozen=True, eq=False)
class Mistake:
    scan: Scan
    stack: Stack
    point_ijk: Floats
    adding: bool
    crop: Crop
    slices: NDArray[np.intp]

    @classmethod
    def at(
        cls, scan: Scan, stack: Stack, point_ijk: Floats, adding: bool, way_mm: float, among: range
    ) -> Self:
        """`way_mm` is at least as far as from the point to the lesion's surface."""
        k, depths = int(point_ijk[2]), scan.geometry.slice_depths_mm
        reach_mm = REACH_IN_SIZES * (way_mm + scan.spacing_mm.max())
        slices = [n for n in among if abs(depths[n] - depths[k]) <= reach_mm or abs(n - k) == 1]
        corners = np.vstack([point_ijk[:2], *(stack[n].box_ij for n in slices if n in stack)])
        crop = Crop.around(corners, scan.spacing_mm)
        return cls(scan, stack, point_ijk, adding, crop, np.array(slices))

    def mended(self, prompt: Prompt) -> Stack:
        """The new outline of each slice that changes. It may be empty."""
        sign, pixel_mm = 1 if self.adding else -1, self.crop.side_mm / self.scan.size
        # From here on, a positive logit agrees with the click.
        old = sign * np.stack([self._logits(k) for k in self.slices])
        away_mm = self._way_from_mm(self.point_ijk)
        at_click = np.unravel_index(away_mm.argmin(), away_mm.shape)
        voxel_mm = self.scan.geometry.spacing_ijk_mm[2], pixel_mm, pixel_mm
        deep_mm = ndimage.distance_transform_edt(old <= 0, voxel_mm)
        size_mm = deep_mm[at_click] + self.scan.spacing_mm.max() / 2
        across_mm = self._across_mm(self.point_ijk)
        beside = abs(self.slices - self.point_ijk[2]) <= 1
        near = np.flatnonzero((across_mm <= REACH_IN_SIZES * size_mm) | beside)
        old, away_mm, deep_mm = old[near], away_mm[near], deep_mm[near]

        distances_mm = PER_SIZE_DEEP * deep_mm + PER_SIZE_AWAY * away_mm
        odds = (
            (ODDS_TO_ADD if self.adding else ODDS_TO_REMOVE)
            + PER_NEW_LOGIT * self._agreement(self.slices[near], prompt, size_mm)
            + PER_OLD_LOGIT * old.clip(-SURE_LOGIT, 0)
            + (distances_mm + PER_SIZE_ACROSS_SLICES * across_mm[near, None, None]) / size_mm
        )
        # Where the network will not follow, this leaves a notch or a bump, not a hole or a speck.
        detour_mm = away_mm + deep_mm - size_mm
        odds = np.maximum(
            odds, np.minimum(1 - detour_mm / pixel_mm, (size_mm - away_mm) / pixel_mm + 1)
        )
        for kept in () if self.adding else np.vstack([prompt.click, prompt.include]):
            odds = np.minimum(odds, (2 * self._way_from_mm(kept)[near] - away_mm) / pixel_mm)

        parts, _ = ndimage.label((odds > 0) & (old <= 0))
        at_the_click = parts[away_mm <= away_mm.min() + 2 * pixel_mm]
        changed = np.isin(parts, at_the_click[at_the_click > 0])
        changed = ndimage.binary_dilation(changed, np.ones((1, 3, 3)))
        new = sign * np.where(changed, np.maximum(old, odds / PER_NEW_LOGIT), old)
        return {
            int(k): Outline(self.crop, logits.astype(np.float32))
            for k, logits, where in zip(self.slices[near], new, changed, strict=True)
            if where.any()
        }

    def _logits(self, k: int) -> Image:
        if k in self.stack:
            return self.stack[k].on(self.crop).logits
        return np.full((self.scan.size, self.scan.size), -CERTAIN, np.float32)

    def _across_mm(self, point_ijk: Floats) -> Floats:
        depths = self.scan.geometry.slice_depths_mm
        return abs(depths[self.slices] - depths[round(point_ijk[2])])

    def _way_from_mm(self, point_ijk: Floats) -> Floats:
        centers = (np.arange(self.scan.size) + 0.5) / self.scan.size
        x, y = (centers - self.crop.from_slice(point_ijk[:2])[:, None]) * self.crop.side_mm
        return np.hypot(np.hypot(x, y[:, None]), self._across_mm(point_ijk)[:, None, None])

    def _agreement(self, slices: NDArray[np.intp], prompt: Prompt, size_mm: float) -> Image:
        """The network's logits that each voxel goes with the click, were it made on each slice."""
        picks = np.linspace(0, len(slices) - 1, MOST_SLICES_ASKED).round().astype(int)
        asked = np.union1d(slices[picks], [int(self.point_ijk[2])])
        inside, point_ij = np.vstack([prompt.click, prompt.include]), self.point_ijk[None, :2]
        opposed = prompt.exclude if self.adding else inside
        apart_mm = np.linalg.norm((opposed[:, :2] - point_ij) * self.scan.spacing_mm, axis=1)
        corrected, alone = [], []
        for k in asked:
            include, exclude = (p[np.rint(p[:, 2]) == k, :2] for p in (inside, prompt.exclude))
            alone.append({"include": point_ij, "exclude": opposed[apart_mm > size_mm, :2]})
            corrected.append(
                {"include": np.vstack([include, point_ij]), "exclude": exclude}
                if self.adding
                else {"include": include, "exclude": np.vstack([exclude, point_ij])}
            )
        logits = self._ask(asked, self.stack, corrected) * (1 if self.adding else -1)
        if size_mm >= SMALLEST_STRUCTURE_MM:
            # So large a mistake is a structure of its own, such as a vessel or a second lobe.
            logits = np.maximum(logits, self._ask(asked, {}, alone))
        shares = np.stack([np.interp(slices, asked, one) for one in np.eye(len(asked))], axis=1)
        return np.tensordot(shares, logits, 1)

    def _ask(self, slices: NDArray, priors: Stack, points: list[dict[str, Floats]]) -> Image:
        queries = [
            self.scan.query(k, self.crop, priors.get(k), **own)
            for k, own in zip(slices, points, strict=True)
        ]
        found = [self.scan.section(self.crop, one.logits) for one in self.scan.outline(queries)]
        return np.clip([outline.logits for outline in found], -SURE_LOGIT, SURE_LOGIT)
