"""How far a radiologist's reading is likely to lie from ours."""

from collections.abc import Iterable
from dataclasses import dataclass

from meaformer.lib.core.lesion import Flag
from meaformer.lib.measuring.fusion import Estimates
from meaformer.lib.measuring.two_steps import Reading

HEADS_DISAGREE_SHARE, HEADS_DISAGREE_MM = 0.15, 2.0
REVIEW_MARGIN_MM = 5.5
"""Confidence is 0.5 at this margin, and lower confidence asks for review."""
TIPS_SHARE = 0.15
"""On some slice a reader's 3D mask runs to the tip of a strand, which lengthens its long axis."""


@dataclass(frozen=True)
class Doubt:
    margin_mm: float
    """Half the width of the 90% interval on a diameter."""
    heads_disagree: bool
    in_3d: bool

    @property
    def confidence(self) -> float:
        return 1 / (1 + (self.margin_mm / REVIEW_MARGIN_MM) ** 2)

    @property
    def flags(self) -> tuple[Flag, ...]:
        raised = {
            Flag.NEEDS_REVIEW: self.margin_mm > REVIEW_MARGIN_MM,
            Flag.HEADS_DISAGREE: self.heads_disagree,
        }
        return tuple(flag for flag, holds in raised.items() if holds)

    def intervals_mm(self, long_mm: float, short_mm: float) -> list[tuple[float, float]]:
        longest_mm = long_mm * (1 + TIPS_SHARE * self.in_3d)
        return [
            (max(low - self.margin_mm, 0), high + self.margin_mm)
            for low, high in ((long_mm, longest_mm), (short_mm, short_mm))
        ]


def doubt(readings: Iterable[Reading], heads: Estimates, suspect: bool, in_3d: bool) -> Doubt:
    """`readings` are the slices that the result rests on; the least sure of them counts.

    A result that is `suspect` on other grounds is always one to review.
    """
    margin_mm = max(map(_margin_mm, readings))
    if suspect:
        margin_mm += REVIEW_MARGIN_MM
    limit = max(HEADS_DISAGREE_SHARE, HEADS_DISAGREE_MM / heads.segmentation[0])
    return Doubt(margin_mm, bool(heads.disagreement.max() > limit), in_3d)


def _margin_mm(reading: Reading) -> float:
    """Grows with the lesion, the first look's own doubt, and how far later looks moved the outline.

    The three weights are rounded from a fit to the development set's errors.
    """
    outline, unsure = reading.outline, 1 - reading.earlier[0].sureness
    change = max(1 - outline.dice(other) for other in reading.earlier)
    return float(outline.diameters_mm[0] * (0.035 + 1.2 * unsure + 1.4 * change))
