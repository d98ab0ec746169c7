"""Named lesions, on their way into and out of DICOM objects."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from meaformer.lib.core.geometry import Geometry, Shape
from meaformer.lib.core.lesion import Lesion, Measurement
from meaformer.lib.core.region import Mask, Region
from meaformer.lib.io.limits import allocate
from meaformer.lib.store.reads import Origin

OWN_SERIES = "MeaFormer save"
"""Starts the description of each series that holds a reader's save."""

Patch = tuple[Shape, Mask]
"""A corner as `(k, j, i)`, and the `[j, i]` pixels from there on."""


_LESION_WORDS = re.compile(
    r"(?i)lesion|tumou?r|cancer|carcinoma|metasta|neoplas|nodule|mass|node|gtv|target_?\d"
    r"|(?<![a-z])(ln|mets?|hcc)(?![a-z])"
)
# A treatment plan also has margins (`PTV_nodes`, `GTV+5mm`) and organs less a tumour (`Lungs-GTV`).
# In `PET-GTV` the dash is no minus.
_OTHER_WORDS = re.compile(
    r"(?i)(?<![a-z])[cip]tv|gtv\w*\s*\+\s*\d|margin|masseter"
    r"|((?<!pet)(?<!ct)(?<!mr)(?<!mri)(?<!4d)-\s*i?|(minus|sub|not|excl)[\W_]*)gtv"
    r"|(?<![a-z])(non?|minus|without|peri)[\W_]*(tumou?r|lesion|cancer)"
)


def names_lesion(name: str) -> bool:
    """Whether a label's name says that it is a lesion, and not an organ or a margin."""
    return bool(_LESION_WORDS.search(name)) and not _OTHER_WORDS.search(name)


def origin_of(series_description: str | None, algorithm_type: str | None) -> Origin:
    """Whether a reader stands behind a mark, as far as its DICOM object tells."""
    described = series_description or ""
    if algorithm_type == "AUTOMATIC":
        return Origin.PROPOSED
    if algorithm_type == "MANUAL" or not described.startswith("MeaFormer "):
        return Origin.DRAWN
    return Origin.ACCEPTED if described.startswith(OWN_SERIES) else Origin.PROPOSED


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
    origin: Origin = Origin.DRAWN
    is_lesion: bool = True
    """False for organs, and for a treatment plan's margins."""


@dataclass(frozen=True, eq=False)
class MarkedAxes:
    """A bidirectional measurement of a structured report."""

    measurement: Measurement
    name: str
    tracking_uid: str | None = None
    organ: str | None = None
    origin: Origin = Origin.DRAWN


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
