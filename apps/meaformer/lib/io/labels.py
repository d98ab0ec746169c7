"""Named lesions, on their way into and out of DICOM objects."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from meaformer.lib.core.geometry import Geometry, Shape
from meaformer.lib.core.lesion import Lesion, Measurement
from meaformer.lib.core.region import Mask, Region
from meaformer.lib.io.limits import allocate

Patch = tuple[Shape, Mask]
"""A corner as `(k, j, i)`, and the `[j, i]` pixels from there on."""


def new_uid() -> str:
    return f"2.25.{uuid.uuid4().int}"


@dataclass(frozen=True, eq=False)
class LabelledLesion:
    lesion: Lesion
    name: str
    label_value: int = 0
    """Its value in a label map. 0 stands for its place in the list, counted from 1."""
    tracking_uid: str = field(default_factory=new_uid)
    """The same in every study of the lesion, and no other lesion's."""
    organ: str | None = None


@dataclass(frozen=True)
class Identity:
    """What sets one written object apart. The same UIDs sent again add nothing to an archive."""

    series_uid: str = field(default_factory=new_uid)
    instance_uid: str = field(default_factory=new_uid)
    series_number: int = 900
    description: str = "MeaFormer lesions"
    reader: str = ""


@dataclass(frozen=True, eq=False)
class Outline:
    """A segment of a SEG, or a structure of an RTSTRUCT."""

    region: Region
    name: str
    label_value: int
    tracking_uid: str | None = None
    organ: str | None = None


@dataclass(frozen=True, eq=False)
class MarkedAxes:
    """A bidirectional measurement of a structured report."""

    measurement: Measurement
    name: str
    tracking_uid: str | None = None
    organ: str | None = None


def region_from_patches(geometry: Geometry, patches: Sequence[Patch]) -> Region | None:
    """The union of pieces of slices, or None if it is empty."""
    patches = [(corner, pixels) for corner, pixels in patches if pixels.any()]
    if not patches:
        return None
    starts = np.array([corner for corner, _ in patches])
    stops = starts + [(1, *pixels.shape) for _, pixels in patches]
    corner = starts.min(axis=0)
    voxels = allocate("An outline", (stops.max(axis=0) - corner).tolist(), bool)
    for (k, j, i), (_, pixels) in zip(starts - corner, patches, strict=True):
        voxels[k, j : j + pixels.shape[0], i : i + pixels.shape[1]] |= pixels
    return Region.from_mask(geometry, voxels, corner)
