"""Lesions as a binary DICOM Segmentation."""

import colorsys
from collections.abc import Sequence
from itertools import combinations

import highdicom as hd
import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import DicomSource, Volume
from meaformer.lib.io import dicom_evidence as evidence
from meaformer.lib.io.labels import Identity, LabelledLesion

_GOLDEN_TURN = 0.381966


def build_seg(
    volume: Volume, lesions: Sequence[LabelledLesion], identity: Identity | None = None
) -> Dataset:
    """One segment for each lesion, in order, with a frame for each slice that it is on.

    highdicom would want every lesion on every slice at full size. It is given one pixel for
    each of those instead, and lays out the frames; their real pixels are then put in.
    """
    identity, source = identity or Identity(), evidence.source_of(volume, lesions)
    if not lesions:
        raise InputError("A DICOM SEG needs at least one lesion.")
    regions = [labelled.lesion.region for labelled in lesions]
    present = np.zeros((volume.geometry.shape_kji[0], 1, 1, len(regions)), bool)
    for n, region in enumerate(regions):
        present[region.box[0], 0, 0, n] = region.voxels.any(axis=(1, 2))
    used = np.flatnonzero(present.any(axis=(1, 2, 3))).tolist()
    seg = hd.seg.Segmentation(
        _one_pixel_slices(source, volume.geometry, used),
        present[used],
        "BINARY",
        [_description(number, labelled) for number, labelled in enumerate(lesions, 1)],
        content_label="LESIONS",
        content_creator_name=evidence.person_name(identity.reader),
        **evidence.series_arguments(identity),
    )
    frames = [
        (
            regions[groups.FrameContentSequence[0].DimensionIndexValues[0] - 1],
            int(_source_image(groups).ReferencedSOPInstanceUID),
        )
        for groups in seg.PerFrameFunctionalGroupsSequence
    ]
    _set_source_images(seg, source, [k for _, k in frames])
    _set_grid(seg, volume.geometry)
    seg.PixelData = _packed(frames, volume.geometry)
    overlap = any(one.shared_voxels(other) for one, other in combinations(regions, 2))
    seg.SegmentsOverlap = "YES" if overlap else "NO"
    return evidence.finished(seg, source)


def _one_pixel_slices(source: DicomSource, geometry: Geometry, used: list[int]) -> list[Dataset]:
    """Stand-ins for the source slices, each with its k as its UID, whatever form the source has."""
    first = evidence.study_header(source)
    spacing = geometry.spacing_ijk_mm
    shared = Dataset()
    for keyword in ("SOPClassUID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        shared.add(first[keyword])
    shared.Rows = shared.Columns = 1
    shared.PixelSpacing = _decimals(spacing[1::-1])
    shared.SliceThickness = _decimals(geometry.slice_thickness_mm)
    shared.SpacingBetweenSlices = _decimals(spacing[2])
    axes = [geometry.i_step_mm / spacing[0], geometry.j_step_mm / spacing[1]]
    shared.ImageOrientationPatient = _decimals(axes)
    slices = [first, *(Dataset() for _ in used[1:])]
    for image, k in zip(slices, used, strict=True):
        image.update(shared)
        image.SOPInstanceUID = str(k)
        image.ImagePositionPatient = _decimals(geometry.slice_origins_mm[k])
    return slices


def _description(number: int, labelled: LabelledLesion) -> hd.seg.SegmentDescription:
    model, organ = labelled.lesion.model_version, evidence.organ_code(labelled.organ)
    name, value = evidence.short_text(labelled.name) or "Lesion", labelled.label_value or number
    colour = colorsys.hsv_to_rgb((value - 1) * _GOLDEN_TURN % 1, 0.7, 255)
    algorithm = None
    if model:
        family = codes.cid7162.ArtificialIntelligence
        algorithm = hd.AlgorithmIdentificationSequence(
            evidence.PRODUCT, family, evidence.short_text(model)
        )
    description = hd.seg.SegmentDescription(
        number,
        name,
        codes.SCT.MorphologicallyAbnormalStructure,
        evidence.LESION,
        "SEMIAUTOMATIC" if model else "MANUAL",
        algorithm,
        tracking_uid=labelled.tracking_uid,
        tracking_id=name,
        anatomic_regions=[organ] if organ else None,
        display_color=hd.color.CIELabColor.from_rgb(*map(round, colour)),
    )
    # Segment numbers must run from 1 with no gap, so they cannot be the label values.
    words = [f"Label value {value}", evidence.cautions(labelled.lesion)]
    description.SegmentDescription = "; ".join(filter(None, words))
    return description


def _source_image(groups: Dataset) -> Dataset:
    return groups.DerivationImageSequence[0].SourceImageSequence[0]


def _set_source_images(seg: Dataset, source: DicomSource, slice_of_frame: list[int]) -> None:
    references = {k: evidence.image_reference(source, k) for k in sorted(set(slice_of_frame))}
    for groups, k in zip(seg.PerFrameFunctionalGroupsSequence, slice_of_frame, strict=True):
        image = _source_image(groups)
        image.ReferencedSOPClassUID, image.ReferencedSOPInstanceUID, frame = references[k]
        if frame:
            image.ReferencedFrameNumber = frame
    images = []
    for kind, uid in dict.fromkeys(reference[:2] for reference in references.values()):
        images.append(Dataset())
        images[-1].ReferencedSOPClassUID, images[-1].ReferencedSOPInstanceUID = kind, uid
    seg.SourceImageSequence = images
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = images


def _set_grid(seg: Dataset, geometry: Geometry) -> None:
    seg.Rows, seg.Columns = geometry.shape_kji[1:]
    if not geometry.is_even:
        del seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices


def _packed(frames: list[tuple[Region, int]], geometry: Geometry) -> bytes:
    """Eight frames at a time, which always fill whole bytes."""
    parts = []
    for start in range(0, len(frames), 8):
        batch = frames[start : start + 8]
        pixels = np.zeros((len(batch), *geometry.shape_kji[1:]), bool)
        for plane, (region, k) in zip(pixels, batch, strict=True):
            plane[region.box[1:]] = region.voxels[k - region.corner_kji[0]]
        parts.append(np.packbits(pixels, bitorder="little").tobytes())
    return b"".join([*parts, bytes(sum(map(len, parts)) % 2)])


def _decimals(numbers: ArrayLike) -> list[str]:
    return [format_number_as_ds(number) for number in (np.ravel(numbers).round(8) + 0.0).tolist()]
