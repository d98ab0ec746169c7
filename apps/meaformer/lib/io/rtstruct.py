"""The structures of a radiotherapy structure set, on the image's own grid."""

from collections import defaultdict

import numpy as np
from pydicom import Dataset

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_references import check_refers_to, slice_of
from meaformer.lib.io.labels import Outline, Patch, names_lesion, origin_of, region_from_patches
from meaformer.lib.io.limits import refusing_damage

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")


def read_rtstruct(dataset: Dataset, volume: Volume) -> list[Outline]:
    """Each structure with closed contours: the voxels whose centres they enclose.

    A contour inside another is a hole. Points and open lines are left out.
    """
    with refusing_damage("The RTSTRUCT"):
        check_refers_to(dataset, volume, "RTSTRUCT")
        described = {int(roi.ROINumber): roi for roi in dataset.StructureSetROISequence}
        outlines = []
        for roi in dataset.ROIContourSequence:
            number = int(roi.ReferencedROINumber)
            rings = _rings_by_slice(roi, number, volume.geometry)
            patches = [_enclosed(k, on_slice, volume.geometry) for k, on_slice in rings.items()]
            if region := region_from_patches(volume.geometry, patches):
                name = str(described[number].get("ROIName") or f"ROI {number}")
                origin = origin_of(None, described[number].get("ROIGenerationAlgorithm"))
                outlines.append(
                    Outline(region, name, number, origin=origin, is_lesion=names_lesion(name))
                )
        return outlines


def _rings_by_slice(roi: Dataset, number: int, geometry: Geometry) -> dict[int, list[Floats]]:
    rings = defaultdict(list)
    for contour in roi.get("ContourSequence") or ():
        if contour.ContourGeometricType in _CLOSED:
            points_ijk = geometry.mm_to_ijk(_points_mm(contour))
            if (k := slice_of(geometry, points_ijk)) is None or not np.isfinite(points_ijk).all():
                raise InputError(
                    f"Structure {number} of the RTSTRUCT has a contour that is on none of this "
                    "image's slices. Open it with the whole series that it was drawn on."
                )
            rings[k].append(points_ijk[:, :2])
    return rings


def _points_mm(contour: Dataset) -> Floats:
    # Left as bytes where it can be: pydicom would make an object of every number.
    data = contour.get_item("ContourData").value
    return np.array(
        data.strip(b"\0 ").split(b"\\") if isinstance(data, bytes) else data, float
    ).reshape(-1, 3)


def _enclosed(k: int, rings_ij: list[Floats], geometry: Geometry) -> Patch:
    """The even-odd rule: each edge that crosses a row flips the pixels to its right."""
    starts = np.concatenate(rings_ij)
    ends = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings_ij])
    (left, top), (right, bottom) = (
        np.ceil(extreme).clip(0, geometry.size_ijk[:2]).astype(int)
        for extreme in (starts.min(axis=0), starts.max(axis=0))
    )
    first, past = np.sort(np.ceil([starts[:, 1], ends[:, 1]]).clip(top, bottom).astype(int), axis=0)
    edge = np.repeat(np.arange(len(starts)), past - first)
    row = past[edge] - (np.cumsum(past - first)[edge] - np.arange(len(edge)))
    (i, j), (run, rise) = starts[edge].T, (ends - starts)[edge].T
    column = np.ceil(i + (row - j) * run / rise).clip(left, right).astype(int)
    flips = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(flips, (row - top, column - left), True)
    return (k, top, left), np.logical_xor.accumulate(flips, axis=1)[:, :-1]
