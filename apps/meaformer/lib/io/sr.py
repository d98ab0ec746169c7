"""The bidirectional measurements of any tool's structured report, on the image's own grid."""

from collections.abc import Callable, Iterator

import numpy as np
from pydicom import Dataset

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.lesion import Caliper, Measurement
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_references import check_refers_to, slice_finder
from meaformer.lib.io.labels import MarkedAxes, origin_of
from meaformer.lib.io.limits import refusing_damage

# Code values: SNOMED CT's, then the retired SRT ones that OHIF still writes.
LONG_AXIS_CODES, SHORT_AXIS_CODES = ("103339001", "G-A185"), ("103340004", "G-A186")
_FINDING_SITE = ("363698007", "G-C0E3")
_FINDING, _COMMENT = ("121071",), ("121106",)
_TRACKING_IDENTIFIER, _TRACKING_UID = ("112039",), ("112040",)
_OHIF_LABEL = "CORNERSTONEFREETEXT"


def read_sr(dataset: Dataset, volume: Volume) -> list[MarkedAxes]:
    """Each group with a long and a short axis drawn on this volume. Lengths are as drawn."""
    with refusing_damage("The SR"):
        check_refers_to(dataset, volume, "SR")
        find_slice = slice_finder(volume)
        found: list[MarkedAxes] = []
        for group in _descendants(dataset):
            numbers = [_child(group, LONG_AXIS_CODES), _child(group, SHORT_AXIS_CODES)]
            axes = [_caliper(dataset, number, volume, find_slice) for number in numbers]
            if axes[0] and axes[1]:
                sites = [site for site in _coded(group, _FINDING_SITE) if not _is_label(site)]
                found.append(
                    MarkedAxes(
                        _measurement(axes[0], axes[1], volume),
                        _name(group) or f"Lesion {len(found) + 1}",
                        _child(group, _TRACKING_UID).get("UID"),
                        sites[0].CodeMeaning if sites else None,
                        origin_of(dataset.get("SeriesDescription"), None),
                    )
                )
        return found


def _descendants(item: Dataset) -> Iterator[Dataset]:
    for child in item.get("ContentSequence") or ():
        if child.get("ValueType") == "CONTAINER":
            yield child
            yield from _descendants(child)


def _children(item: Dataset, code_values: tuple[str, ...]) -> Iterator[Dataset]:
    for child in item.get("ContentSequence") or ():
        names = child.get("ConceptNameCodeSequence")
        if names and names[0].get("CodeValue") in code_values:
            yield child


def _child(item: Dataset, code_values: tuple[str, ...]) -> Dataset:
    return next(_children(item, code_values), Dataset())


def _coded(item: Dataset, code_values: tuple[str, ...]) -> list[Dataset]:
    children = _children(item, code_values)
    return [code for child in children for code in child.get("ConceptCodeSequence") or ()]


def _is_label(code: Dataset) -> bool:
    return _OHIF_LABEL in (code.get("CodeValue"), code.get("LongCodeValue"))


def _name(group: Dataset) -> str | None:
    labels = [
        code.CodeMeaning for code in _coded(group, _FINDING + _FINDING_SITE) if _is_label(code)
    ]
    identifier = _child(group, _TRACKING_IDENTIFIER).get("TextValue") or ""
    if not identifier.lower().startswith("cornerstone"):
        labels.append(identifier)
    return next(filter(None, [*labels, _child(group, _COMMENT).get("TextValue")]), None)


def _linked(root: Dataset, item: Dataset) -> Iterator[Dataset]:
    """An item's children, where a child can be a pointer to an item elsewhere in the report."""
    for child in item.get("ContentSequence") or ():
        if path := child.get("ReferencedContentItemIdentifier"):
            child = root
            for place in np.ravel(path)[1:]:
                child = child.ContentSequence[place - 1]
        yield child


def _caliper(
    root: Dataset, number: Dataset, volume: Volume, find_slice: Callable[[Dataset], int | None]
) -> Caliper | None:
    """The line under a number, or None if it has none on this volume."""
    for line in _linked(root, number):
        points = np.array(line.get("GraphicData") or (), float)
        if line.get("ValueType") == "SCOORD3D" and points.size == 6:
            frame = volume.dicom and volume.dicom.headers[0].get("FrameOfReferenceUID")
            if not frame or frame == line.ReferencedFrameOfReferenceUID:
                return Caliper(points.reshape(2, 3))
        elif line.get("ValueType") == "SCOORD" and points.size == 4:
            if volume.dicom is None:
                raise InputError("The SR was drawn on DICOM images. Give the image as DICOM.")
            k = find_slice(next(_linked(root, line)).ReferencedSOPSequence[0])
            if k is not None:
                ends_ijk = np.insert(points.reshape(2, 2) - 0.5, 2, k, axis=1)
                return Caliper(volume.geometry.ijk_to_mm(ends_ijk))
    return None


def _measurement(one: Caliper, other: Caliper, volume: Volume) -> Measurement:
    long_axis, short_axis = sorted([one, other], key=lambda axis: -round(axis.length_mm, 2))
    middle_ijk = volume.geometry.mm_to_ijk(long_axis.ends_mm.mean(axis=0))
    if not (np.isfinite(short_axis.length_mm) and volume.geometry.contains_ijk(middle_ijk)):
        raise InputError("The SR has a measurement outside the image. Open it with its own series.")
    view = AxialView(volume.geometry)
    k = view.source_slice(round(view.from_source_ijk(middle_ijk)[2]))
    return Measurement(long_axis, short_axis, k)
