"""The three heads' diameters, and the paper's fusion of them."""

from dataclasses import dataclass

import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.crop import Image
from meaformer.lib.measuring.diameters import lengths
from meaformer.lib.measuring.two_steps import Reading

# A head this far from the mask has measured something else, and is not averaged in.
FURTHEST_SHARE = 0.15
# Unsure which way a round lesion's long axis runs, these heads draw its ends towards the middle.
HEATMAP_SHORTFALL_PX, REGRESSION_SHORTFALL_PX = 0.6, 1.1


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each head's long and short diameters, in millimetres."""

    segmentation: Floats
    heatmap: Floats
    regression: Floats

    @property
    def nearest_other(self) -> Floats:
        """For each axis, whichever of the other two heads is nearer the mask's diameter."""
        apart = [abs(head - self.segmentation) for head in (self.heatmap, self.regression)]
        return np.where(apart[0] <= apart[1], self.heatmap, self.regression)

    @property
    def disagreement(self) -> Floats:
        return abs(self.nearest_other - self.segmentation) / self.segmentation[0]

    @property
    def fused(self) -> Floats:
        mean = (self.segmentation + self.nearest_other) / 2
        return np.minimum.accumulate(
            np.where(self.disagreement <= FURTHEST_SHARE, mean, self.segmentation)
        )


def estimates(reading: Reading) -> Estimates:
    def mean_diameters(views: list[Image], shortfall_px: float) -> Floats:
        diameters = -np.sort(-lengths(np.reshape(views, (-1, 2, 2, 2)))).mean(axis=0)
        diameters[0] += shortfall_px / len(reading.outline.logits)
        return diameters * reading.outline.crop.side_mm

    answers = reading.answers
    return Estimates(
        segmentation=reading.outline.diameters_mm,
        heatmap=mean_diameters([peaks(one.heatmaps) for one in answers], HEATMAP_SHORTFALL_PX),
        regression=mean_diameters([one.keypoints for one in answers], REGRESSION_SHORTFALL_PX),
    )


def peaks(heatmaps: Image) -> Image:
    """`[K, 2]` (x, y) of each heatmap's peak, placed between pixels by a parabola."""
    count, size, _ = heatmaps.shape
    which = np.arange(count)
    y, x = np.clip(np.divmod(heatmaps.reshape(count, -1).argmax(axis=1), size), 1, size - 2)
    before = np.stack([heatmaps[which, y, x - 1], heatmaps[which, y - 1, x]], axis=1)
    after = np.stack([heatmaps[which, y, x + 1], heatmaps[which, y + 1, x]], axis=1)
    bend = np.maximum(2 * heatmaps[which, y, x, None] - before - after, 1e-6)
    shift = np.clip((after - before) / (2 * bend), -1, 1)
    return (np.stack([x, y], axis=1) + shift + 0.5) / size


def at_lengths(axes_ij: Floats, spacing_mm: Floats, diameters_mm: Floats) -> Floats:
    """The mask's axes, stretched about their middles: the caliper shown is the number given."""
    middles = axes_ij.mean(axis=1, keepdims=True)
    stretch = diameters_mm / np.maximum(lengths(axes_ij * spacing_mm), 1e-9)
    return middles + (axes_ij - middles) * stretch[:, None, None]
