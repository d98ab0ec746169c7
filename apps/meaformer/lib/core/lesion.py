"""A measured lesion."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask, Region


class Flag(StrEnum):
    """Something that a reader should know before trusting a measurement."""

    NEEDS_REVIEW = "needs_review"
    HEADS_DISAGREE = "heads_disagree"
    TOUCHES_EDGE = "touches_edge"
    MISSING_SLICES = "missing_slices"
    SINGLE_SLICE = "single_slice"
    UNDER_10_MM = "under_10_mm"

    @property
    def words(self) -> str:
        return _FLAG_WORDS[self]


_FLAG_WORDS = {
    Flag.NEEDS_REVIEW: "doubtful: check the outline",
    Flag.HEADS_DISAGREE: "the network's three diameter estimates disagree",
    Flag.TOUCHES_EDGE: "touches the edge of the scan, and may go on beyond it",
    Flag.MISSING_SLICES: "meets a gap where slices are missing",
    Flag.SINGLE_SLICE: "outlined on one slice, so the volume is that slice's alone",
    Flag.UNDER_10_MM: "under 10 mm",
}


@dataclass(frozen=True, eq=False)
class Caliper:
    """One axis as drawn. Its length is the number reported."""

    ends_mm: Floats
    """`[2, 3]` LPS positions."""
    interval_mm: tuple[float, float] | None = None
    """Holds a radiologist's reading nine times in ten. None where the model did not measure."""

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(self.ends_mm[1] - self.ends_mm[0]))


@dataclass(frozen=True, eq=False)
class Measurement:
    long_axis: Caliper
    short_axis: Caliper
    slice: int
    """The measured slice's index along the image's own head-to-foot axis, usually k."""
    confidence: float = 1.0
    flags: tuple[Flag, ...] = ()


@dataclass(frozen=True, eq=False)
class Lesion:
    region: Region
    measurement: Measurement
    model_version: str | None = None
    """None for a mask that the user supplied."""

    @property
    def long_axis_mm(self) -> float:
        return self.measurement.long_axis.length_mm

    @property
    def short_axis_mm(self) -> float:
        return self.measurement.short_axis.length_mm

    @property
    def volume_mm3(self) -> float:
        return self.region.volume_mm3

    @property
    def center_mm(self) -> Floats:
        return self.region.center_mm

    @property
    def slice(self) -> int:
        return self.measurement.slice

    @property
    def confidence(self) -> float:
        return self.measurement.confidence

    @property
    def flags(self) -> tuple[Flag, ...]:
        return self.measurement.flags

    def mask(self) -> Mask:
        """The mask as `[k, j, i]` on the volume's grid."""
        return self.region.mask()

    def record(self) -> dict[str, Any]:
        """The lesion as JSON values: the one form that commands, files and the server give."""
        record: dict[str, Any] = {
            "long_axis_mm": round(self.long_axis_mm, 2),
            "short_axis_mm": round(self.short_axis_mm, 2),
            "volume_mm3": round(self.volume_mm3, 1),
            "slice": self.slice,
            "confidence": round(self.confidence, 3),
            "flags": ";".join(self.flags),
            "center_mm": self.center_mm.round(2).tolist(),
            "model_version": self.model_version,
        }
        for name in ("long_axis", "short_axis"):
            caliper: Caliper = getattr(self.measurement, name)
            interval = caliper.interval_mm
            record[f"{name}_ends_mm"] = caliper.ends_mm.round(3).tolist()
            record[f"{name}_interval_mm"] = interval and np.round(interval, 1).tolist()
        return record
