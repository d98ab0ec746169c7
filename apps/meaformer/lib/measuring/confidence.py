"""How far a radiologist's reading is likely to lie from ours."""

from dataclasses import dataclass

from meaformer.lib.core.lesion import Flag
from meaformer.lib.measuring.fusion import Estimates
from meaformer.lib.measuring.outline import Outline
from meaformer.lib.measuring.two_steps import Reading

HEADS_DISAGREE_SHARE, HEADS_DISAGREE_MM = 0.15, 2.0
DOUBTFUL_LOGIT = 1.5
REVIEW_BELOW = 0.5


@dataclass(frozen=True)
class Doubt:
    margin_mm: float
    """Half the width of the 90% interval on the long axis."""
    flags: tuple[Flag, ...]

    @property
    def confidence(self) -> float:
        return confidence_of(self.margin_mm)

    def interval_mm(self, diameter_mm: float) -> tuple[float, float]:
        return max(diameter_mm - self.margin_mm, 0), diameter_mm + self.margin_mm


def confidence_of(margin_mm: float) -> float:
    return float(1 / (1 + (margin_mm / 6) ** 2))


def signs(reading: Reading, heads: Estimates) -> dict[str, float]:
    outline = reading.outline
    long_mm = outline.diameters_mm[0]
    loose, tight = (Outline(outline.crop, outline.logits + s * DOUBTFUL_LOGIT) for s in (1, -1))
    views = [Outline(outline.crop, answer.logits) for answer in reading.answers]
    return {
        "size": long_mm,
        "blur": (loose.area_mm2 - tight.area_mm2) / outline.area_mm2 * long_mm,
        "views": (1 - views[0].dice(views[1])) * long_mm,
        "steps": max(1 - outline.dice(other) for other in reading.earlier) * long_mm,
        "heads": heads.disagreement[0] * long_mm,
    }


def doubt(reading: Reading, heads: Estimates) -> Doubt:
    found = signs(reading, heads)
    margin_mm = 1 + 0.05 * found["size"] + 0.3 * found["blur"] + 0.3 * found["steps"]
    apart = heads.disagreement.max()
    raised = {
        Flag.NEEDS_REVIEW: confidence_of(margin_mm) < REVIEW_BELOW,
        Flag.HEADS_DISAGREE: apart > max(HEADS_DISAGREE_SHARE, HEADS_DISAGREE_MM / found["size"]),
    }
    return Doubt(float(margin_mm), tuple(flag for flag, holds in raised.items() if holds))
