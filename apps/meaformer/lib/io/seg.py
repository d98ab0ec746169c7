"""The segments of any tool's DICOM Segmentation, on the image's own grid."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import GAP_RATIO, Floats, Geometry
from meaformer.lib.core.region import Mask, Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_files import Instance
from meaformer.lib.io.dicom_frames import Frame, frames_of
from meaformer.lib.io.dicom_pixels import stored_frames
from meaformer.lib.io.dicom_references import check_refers_to, slice_finder, slice_of
from meaformer.lib.io.labels import Outline, Patch, names_lesion, origin_of, region_from_patches
from meaformer.lib.io.limits import refusing_damage

# SNOMED CT's two codes, and their retired SRT forms.
_ANATOMICAL_STRUCTURE = ("91723000", "123037004", "T-D0005", "T-D000A")


def read_seg(dataset: Dataset, volume: Volume) -> list[Outline]:
    """Every segment that is not empty. Binary, fractional (from one half up) or a label map.

    Frames are placed by their position and source image, never by their order. They may be
    cropped, turned or resampled within a slice, but must lie on the image's slices.
    """
    with refusing_damage("The SEG"):
        check_refers_to(dataset, volume, "SEG")
        instance, find_slice = Instance.from_dataset(dataset), slice_finder(volume)
        patches: dict[int, list[Patch]] = defaultdict(list)
        for frame, stored in zip(frames_of(instance), stored_frames(instance), strict=True):
            for number, pixels in _segments_in(dataset, frame, stored):
                k, to_image_ij = _placement(frame, volume.geometry, find_slice)
                patches[number].append(_patch(pixels, k, to_image_ij, volume.geometry))
        described = {segment.SegmentNumber: segment for segment in dataset.SegmentSequence}
        if undescribed := patches.keys() - described:
            raise InputError(
                f"The SEG does not describe segment {min(undescribed)}. Export it again."
            )
        return [
            _outline(dataset, described[number], region)
            for number in sorted(patches)
            if (region := region_from_patches(volume.geometry, patches[number]))
        ]


def _outline(seg: Dataset, segment: Dataset, region: Region) -> Outline:
    number, organs = segment.SegmentNumber, segment.get("AnatomicRegionSequence")
    value = re.fullmatch(r"Label value (\d{1,5})(; .*)?", segment.get("SegmentDescription") or "")
    name = str(segment.get("SegmentLabel") or f"Segment {number}")
    categories = segment.get("SegmentedPropertyCategoryCodeSequence") or ()
    is_anatomy = any(code.get("CodeValue") in _ANATOMICAL_STRUCTURE for code in categories)
    return Outline(
        region,
        name,
        int(value[1]) if value else number,
        segment.get("TrackingUID") or None,
        organs[0].get("CodeMeaning") if organs else None,
        origin_of(seg.get("SeriesDescription"), segment.get("SegmentAlgorithmType")),
        is_lesion=names_lesion(name) or not is_anatomy,
    )


def _segments_in(seg: Dataset, frame: Frame, stored: NDArray[Any]) -> Iterator[tuple[int, Mask]]:
    if seg.SegmentationType == "LABELMAP":
        for number in np.unique(stored[stored != (seg.get("PixelPaddingValue") or 0)]).tolist():
            yield number, stored == number
        return
    full = seg.MaximumFractionalValue if seg.SegmentationType == "FRACTIONAL" else 1
    if (pixels := stored >= (full + 1) // 2).any():
        yield int(frame.get("ReferencedSegmentNumber")), pixels


def _placement(
    frame: Frame, geometry: Geometry, find_slice: Callable[[Dataset], int | None]
) -> tuple[int, Floats]:
    """A frame's slice, and `[3, 2]`: its two pixel steps and its origin, in the image's i, j."""
    sources = frame.get("SourceImageSequence") or []
    named = find_slice(sources[0]) if len(sources) == 1 else None
    rows, columns = frame.get("Rows"), frame.get("Columns")
    placed = frame.get("ImagePositionPatient")
    if not placed and named is not None and (rows, columns) == geometry.shape_kji[1:]:
        return named, np.eye(3, 2)
    plane = frame.plane()
    spans_mm = plane.steps_mm() * [[columns], [rows]]
    corners = geometry.mm_to_ijk(np.vstack([spans_mm, [0, 0, 0]]) + plane.origin_mm)
    k = slice_of(geometry, corners)
    step_mm = max(frame.numbers("SpacingBetweenSlices"), default=0)
    if k is None or step_mm > GAP_RATIO * geometry.slab_depths_mm.max():
        raise InputError(
            "The SEG's frames do not lie on this image's slices. Export it on the image's own grid."
        )
    if named not in (None, k):
        raise InputError(
            f"The SEG contradicts itself: frame {frame.index + 1} lies on slice {k}, but names "
            f"slice {named} as its source. Export it again."
        )
    steps = (corners[:2, :2] - corners[2, :2]) / [[columns], [rows]]
    return k, np.vstack([steps, corners[2, :2]])


def _patch(pixels: Mask, k: int, to_image_ij: Floats, geometry: Geometry) -> Patch:
    """The image's pixels whose centres fall in set pixels of the frame."""
    steps, origin = to_image_ij[:2], to_image_ij[2]
    i_used, j_used = (np.flatnonzero(pixels.any(axis=axis))[[0, -1]] for axis in (0, 1))
    if np.allclose(to_image_ij, np.eye(3, 2), atol=1e-4) and pixels.shape == geometry.shape_kji[1:]:
        (i, last_i), (j, last_j) = i_used, j_used
        return (k, j, i), pixels[j : last_j + 1, i : last_i + 1].copy()
    box = np.stack(np.meshgrid(*np.add([i_used, j_used], [-0.5, 0.5])), -1).reshape(4, 2)
    reach = box @ steps + origin
    start = np.ceil(reach.min(axis=0)).clip(0, geometry.size_ijk[:2]).astype(int)
    stop = np.floor(reach.max(axis=0) + 1).clip(0, geometry.size_ijk[:2]).astype(int)
    centres = np.stack(np.meshgrid(*map(np.arange, start, stop)), -1)
    found = np.floor((centres - origin) @ np.linalg.inv(steps) + 0.5).astype(int)
    i, j = np.moveaxis(found.clip(-1, pixels.shape[::-1]) + 1, -1, 0)
    return (k, start[1], start[0]), np.pad(pixels, 1)[j, i]
