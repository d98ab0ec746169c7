"""How a SEG, SR or RTSTRUCT points at the images that it was drawn on."""

from collections.abc import Callable, Iterator

import numpy as np
from pydicom import Dataset

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.volume import Volume

# Positions are stored rounded; this much of the step between slices still means "on the slice".
ON_SLICE = 0.15

_TOWARDS_SERIES = (
    "ReferencedSeriesSequence", "CurrentRequestedProcedureEvidenceSequence",
    "PertinentOtherEvidenceSequence", "ReferencedFrameOfReferenceSequence",
    "RTReferencedStudySequence", "RTReferencedSeriesSequence",
)  # fmt: skip


def refers_to(dataset: Dataset, volume: Volume) -> bool:
    """Whether the object names the volume's series or, naming none, its frame of reference.

    A volume from a plain file has neither, so positions alone can decide.
    """
    if volume.dicom is None:
        return True
    items = list(_references(dataset))
    if series := {item.get("SeriesInstanceUID") for item in items} - {None, ""}:
        return volume.dicom.series_uid in series
    frames = {item.get("FrameOfReferenceUID") for item in [dataset, *items]} - {None, ""}
    if frames:
        return volume.dicom.headers[0].get("FrameOfReferenceUID") in frames
    return dataset.get("StudyInstanceUID") == volume.dicom.study_uid


def check_refers_to(dataset: Dataset, volume: Volume, modality: str) -> None:
    if dataset.get("Modality") != modality:
        raise InputError(f"This DICOM object is not {modality}, but {dataset.get('Modality')}.")
    if not refers_to(dataset, volume):
        raise InputError(f"This {modality} was drawn on another series. Open it with that one.")


def _references(dataset: Dataset) -> Iterator[Dataset]:
    for keyword in _TOWARDS_SERIES:
        for item in dataset.get(keyword) or ():
            yield item
            yield from _references(item)


def slice_finder(volume: Volume) -> Callable[[Dataset], int | None]:
    """A function that gives the slice that an image reference names, if it is the volume's."""
    uids = volume.dicom.instance_uids if volume.dicom else ()
    frames = volume.dicom.frame_numbers if volume.dicom else None
    slices = {key: k for k, key in enumerate(zip(uids, frames or [1] * len(uids), strict=True))}

    def find(reference: Dataset) -> int | None:
        frame = reference.get("ReferencedFrameNumber") or 1
        if not isinstance(frame, int):
            return None
        return slices.get((reference.ReferencedSOPInstanceUID, frame if frames else 1))

    return find


def slice_of(geometry: Geometry, points_ijk: Floats) -> int | None:
    """The one slice that all the points lie on, if there is one."""
    depths = points_ijk[..., 2]
    k = round(float(depths.mean()))
    return k if 0 <= k < geometry.shape_kji[0] and np.abs(depths - k).max() <= ON_SLICE else None
