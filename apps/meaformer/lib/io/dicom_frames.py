"""Where each frame of a DICOM image lies, and how its stored values become Hounsfield units."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_files import Instance
from meaformer.lib.io.limits import AIR_HU, check_frames, check_pixel_size, store_hu

Numbers = tuple[float, ...]

# Attributes that can tell apart scans of the same place within one series.
ACQUISITION_KEYWORDS = (
    "AcquisitionNumber", "TemporalPositionIdentifier", "TemporalPositionIndex", "StackID",
    "FrameAcquisitionNumber", "TriggerTime", "ConvolutionKernel", "AcquisitionTime",
)  # fmt: skip
# Spectral scanners store maps of iodine, atomic number and electron density as CT images. Words
# for HU itself vary too much to list.
_NOT_HU = re.compile(r"(?i)^(OD|MGML|Z_EFF|EDW?|PCT)$|g/")
_FUNCTIONAL_GROUPS = {
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness", "SpacingBetweenSlices"),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept", "RescaleType"),
    "FrameContentSequence": ("StackID", "TemporalPositionIndex", "FrameAcquisitionNumber"),
    "SegmentIdentificationSequence": ("ReferencedSegmentNumber",),
    "DerivationImageSequence": ("SourceImageSequence",),
}


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    instance: Instance
    index: int
    """Its place in the pixel data, from 0."""
    grouped: dict[str, Any]
    """What a multi-frame image's functional groups say of it."""

    def get(self, keyword: str) -> Any:
        return self.grouped[keyword] if keyword in self.grouped else self.instance.tags.get(keyword)

    def numbers(self, keyword: str) -> Numbers:
        value = self.get(keyword)
        if isinstance(value, str):
            return tuple(map(float, value.split("\\"))) if value else ()
        return () if value is None else tuple(np.ravel(value).astype(float).tolist())

    def plane(self) -> "Plane":
        name = self.instance.name
        spacing, axes = self.numbers("PixelSpacing"), self.numbers("ImageOrientationPatient")
        if len(spacing) != 2:
            raise InputError(
                f"{name} has no pixel spacing, so nothing can be measured in millimetres. "
                "Export it again with its PixelSpacing."
            )
        check_pixel_size(name, spacing)
        origin = self.numbers("ImagePositionPatient")
        if len(axes) != 6 or len(origin) != 3:
            raise InputError(
                f"{name} does not say where it lies in the patient. Export it again with its "
                "ImagePositionPatient and ImageOrientationPatient."
            )
        return Plane(self, (self.get("Rows"), self.get("Columns")), spacing, axes, origin)


@dataclass(frozen=True, eq=False, repr=False)
class Plane:
    frame: Frame
    shape_ji: tuple[int, int]
    spacing_ji_mm: Numbers
    axes: Numbers
    """The directions of i and then of j."""
    origin_mm: Numbers

    def steps_mm(self) -> NDArray[np.float64]:
        """`[2, 3]`: one pixel along i, and one along j."""
        axes = np.reshape(self.axes, (2, 3))
        if not np.allclose(axes @ axes.T, np.eye(2), atol=0.02):
            raise InputError(
                f"{self.frame.instance.name} has an ImageOrientationPatient that is not two "
                "perpendicular directions. Export it again."
            )
        return axes * (self.spacing_ji_mm[::-1] / np.linalg.norm(axes, axis=1))[:, None]

    def stacks_with(self, other: "Plane") -> bool:
        mine, theirs = self.spacing_ji_mm + self.axes, other.spacing_ji_mm + other.axes
        return self.shape_ji == other.shape_ji and (
            mine == theirs or np.allclose(mine, theirs, rtol=0, atol=1e-3)
        )


def frames_of(instance: Instance) -> list[Frame]:
    tags = instance.tags
    count = int(tags.get("NumberOfFrames") or 1)
    check_frames(instance.name, count, (tags.get("Rows"), tags.get("Columns")))
    per_frame = tags.get("PerFrameFunctionalGroupsSequence") or ()
    shared = _grouped((tags.get("SharedFunctionalGroupsSequence") or [{}])[0])
    if count == 1 and not per_frame:
        return [Frame(instance, 0, shared)]
    if len(per_frame) != count:
        raise InputError(
            f"{instance.name} does not say where each of its {count} frames lies. "
            "Export it as enhanced CT, or as one file a slice."
        )
    return [Frame(instance, n, shared | _grouped(groups)) for n, groups in enumerate(per_frame)]


def _grouped(groups: Any) -> dict[str, Any]:
    return {
        keyword: items[0].get(keyword)
        for sequence, keywords in _FUNCTIONAL_GROUPS.items()
        if (items := groups.get(sequence))
        for keyword in keywords
        if keyword in items[0]
    }


def store_frame_hu(frame: Frame, stored: NDArray[Any], out: NDArray[np.int16]) -> None:
    if _NOT_HU.search(unit := str(frame.get("RescaleType") or "")):
        raise InputError(
            f"{frame.instance.name} holds values in {unit[:16]!r}, not Hounsfield units. "
            "Give a conventional or monoenergetic reconstruction."
        )
    (slope,) = frame.numbers("RescaleSlope") or (1.0,)
    intercepts = frame.numbers("RescaleIntercept")
    (intercept,) = intercepts or (0.0,)
    # Signed values can be HU as they stand; unsigned ones cannot hold air.
    unscaled = not intercepts and stored.dtype.kind == "u"
    if unscaled or slope == 0 or not np.isfinite([slope, intercept]).all():
        raise InputError(
            f"{frame.instance.name} does not say how its values become Hounsfield units. "
            "Export it again with its RescaleSlope and RescaleIntercept."
        )
    store_hu(stored, slope, intercept, out)
    if limits := frame.numbers("PixelPaddingValue") + frame.numbers("PixelPaddingRangeLimit"):
        # Writers often give a signed value as unsigned; the cast takes both to the same bits.
        padding = np.array(limits, np.int64).astype(stored.dtype)
        if (padding * slope + intercept).max() > AIR_HU:
            # Padding runs in from the edge. The same value inside the patient is tissue.
            padded = (stored >= padding.min()) & (stored <= padding.max())
            out[np.logical_and.accumulate(padded, axis=1)] = AIR_HU
            out[np.logical_and.accumulate(padded[:, ::-1], axis=1)[:, ::-1]] = AIR_HU
