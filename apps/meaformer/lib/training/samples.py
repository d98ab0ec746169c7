"""Training samples: each labelled lesion as one or more flat pictures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.measuring.planes import UprightPlane
from meaformer.lib.training.weak_labels import first_guess, longer_first

if TYPE_CHECKING:
    from meaformer.lib.io.lesion_table import Case

KEPT_SIDE_MM = 220
SLICES_OF_A_LESION = 10
UPRIGHT_PLANES = 4
USUAL_EXTENT_MM = 18
# How often each kind of lesion is drawn. Flat masks are mostly small, easy nodules.
SHARE_OF_BOX, SHARE_OF_RECIST, SHARE_OF_FLAT_MASK, SHARE_OF_SOLID_MASK = 1.0, 2.5, 0.5, 18.0

Bytes = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Sample:
    patient: str
    hu: NDArray[np.int16]
    spacing_mm: Floats
    label: Bytes
    """0 to 255: the share of readers who put each pixel in the lesion, or a pseudo mask."""
    trust: Bytes
    """0 to 255: each pixel's weight in the losses."""
    share: float
    recist_ij: Floats | None = None
    box_ij: Floats | None = None
    absent: bool = False
    """The lesion ended on the slice before. `label` is its outline there, for use as a prompt."""

    @property
    def is_weak(self) -> bool:
        return self.recist_ij is not None or self.box_ij is not None


def as_bytes(fractions: NDArray) -> Bytes:
    return np.rint(fractions * 255.0).astype(np.uint8)


def samples_of(case: "Case", whole_slices: bool = False) -> list[Sample]:
    view = AxialView(case.volume.geometry)
    samples = list(_from_masks(case, view)) if case.masks else [_from_weak_label(case, view)]
    if not samples or not all((sample.label > 127).any() for sample in samples):
        raise InputError("The lesion's truth covers no pixel. Check that it fits the image.")
    return [_near_lesion(sample, np.inf if whole_slices else KEPT_SIDE_MM) for sample in samples]


def weak_label_in_view(case: "Case", view: AxialView) -> tuple[int, Floats]:
    """The axial slice of a case's RECIST endpoints or box, and those points on it."""
    given = case.recist_ij if case.recist_ij is not None else case.box_ij
    assert given is not None
    ijk = view.from_source_ijk(np.insert(given, 2, np.rint(case.click_ijk[2]), axis=-1))
    if np.ptp(ijk[..., 2]) > 0:
        raise InputError("RECIST endpoints and boxes must lie on an axial slice.")
    points = ijk.reshape(-1, 3)
    # A caliper on a lesion at the image's edge may overshoot it a little.
    inside = view.geometry.contains_ijk(points + 0.25 * (points.mean(axis=0) - points))
    if not inside.all() or not np.ptp(points, axis=0)[:2].all():
        raise InputError("The RECIST endpoints or the box leave the image, or have no size.")
    return int(ijk[..., 2].max()), ijk[..., :2]


def _from_weak_label(case: "Case", view: AxialView) -> Sample:
    k, points = weak_label_in_view(case, view)
    hu, spacing = view.from_source(case.volume.hu)[k], view.geometry.spacing_ijk_mm[:2]
    recist = longer_first(points, spacing) if case.recist_ij is not None else None
    box = np.sort(points, axis=0) if recist is None else None
    label, trust = map(as_bytes, first_guess(hu.shape, recist, box))
    # Large lesions are few, and make most of the error in millimetres.
    extent_mm = (np.ptp(points.reshape(-1, 2), axis=0) * spacing).max()
    share = SHARE_OF_BOX if recist is None else SHARE_OF_RECIST
    share *= np.clip(np.sqrt(extent_mm / USUAL_EXTENT_MM), 0.8, 1.8)
    return Sample(case.patient, hu, spacing, label, trust, share, recist, box)


def _from_masks(case: "Case", view: AxialView) -> Iterator[Sample]:
    geometry, hu = view.geometry, view.from_source(case.volume.hu)
    votes = np.zeros(geometry.shape_kji, np.uint8)
    for region in map(view.from_source_region, case.masks):
        votes[region.box] += region.voxels * np.uint8(255 // len(case.masks))
    areas = (votes > 127).sum(axis=(1, 2))
    used = np.flatnonzero(areas)
    spacing = geometry.spacing_ijk_mm[:2]

    def sample(hu: NDArray, label: Bytes, spacing: Floats, share: float) -> Sample:
        return Sample(case.patient, hu, spacing, label, np.full_like(label, 255), share)

    if len(used) <= 1:
        # One outlined slice says nothing of its neighbours.
        yield from (sample(hu[k], votes[k], spacing, SHARE_OF_FLAT_MASK) for k in used)
        return
    chosen = np.unique(used[np.linspace(0, len(used) - 1, SLICES_OF_A_LESION).round().astype(int)])
    for k in chosen:
        yield sample(hu[k], votes[k], spacing, 0.65 * SHARE_OF_SOLID_MASK / len(chosen))
    for last, beyond in ((used[0], used[0] - 1), (used[-1], used[-1] + 1)):
        if 0 <= beyond < len(hu):
            ended = sample(hu[beyond], votes[last], spacing, 0.05 * SHARE_OF_SOLID_MASK)
            yield replace(ended, absent=True)
    pixel_mm = float(spacing.min())
    for plane in _upright_planes(geometry, votes, used, int(areas.argmax())):
        size = round(plane.side_mm / pixel_mm)
        label = np.rint(plane.sample(votes, size)).astype(np.uint8)
        picture = np.rint(plane.sample(hu, size)).astype(np.int16)
        share = 0.25 * SHARE_OF_SOLID_MASK / UPRIGHT_PLANES
        if (label > 127).any() and not label[[0, -1]].any():
            yield sample(picture, label, np.full(2, plane.side_mm / size), share)


def _upright_planes(
    geometry: Geometry, votes: Bytes, used: NDArray, widest: int
) -> Iterator[UprightPlane]:
    pixels_ij = np.argwhere(votes[widest] > 127)[:, ::-1]
    ends_mm = geometry.slice_depths_mm[used[[0, -1]]]
    extent_mm = max(np.ptp(ends_mm), *(np.ptp(pixels_ij, axis=0) * geometry.spacing_ijk_mm[:2]))
    for angle in np.arange(UPRIGHT_PLANES) * np.pi / UPRIGHT_PLANES:
        side_mm = max(2 * extent_mm, 100)
        yield UprightPlane(geometry, pixels_ij.mean(axis=0), ends_mm.mean(), angle, side_mm)


def _near_lesion(sample: Sample, side_mm: float) -> Sample:
    """A copy that holds only the lesion's surroundings, and no reference to the whole scan."""
    pixels_ij = np.argwhere(sample.label > 127)[:, ::-1]
    reach = np.maximum(side_mm / 2 / sample.spacing_mm, 1.5 * np.ptp(pixels_ij, axis=0).max())
    center, limit = pixels_ij.mean(axis=0), sample.hu.shape[::-1]
    low, high = np.clip([center - reach, center + reach], 0, limit).astype(int)
    kept = np.s_[low[1] : high[1], low[0] : high[0]]
    return replace(
        sample,
        hu=sample.hu[kept].copy(),
        label=sample.label[kept].copy(),
        trust=sample.trust[kept].copy(),
        recist_ij=None if sample.recist_ij is None else sample.recist_ij - low,
        box_ij=None if sample.box_ij is None else sample.box_ij - low,
    )
