"""Lesions' axes and volumes as a TID 1500 report, in the form that OHIF turns into calipers."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.volume import Volume
from meaformer.lib.io import dicom_evidence as evidence
from meaformer.lib.io.dicom_references import slice_of
from meaformer.lib.io.labels import Identity, LabelledLesion

# OHIF finds the tool by this identifier, and the axes by these meanings, capitals included.
OHIF_BIDIRECTIONAL = "Cornerstone3DTools@^0.1.0:Bidirectional"
LONG_AXIS = Code("103339001", "SCT", "Long Axis")
SHORT_AXIS = Code("103340004", "SCT", "Short Axis")

_CT = Code("25045-6", "LN", "CT unspecified body region")
_CAUTIONS = Code("CAUTIONS", evidence.OWN_SCHEME, "Cautions")
_INTERVALS = Code("INTERVALS", evidence.OWN_SCHEME, "90% intervals")
_DEVICE_UID = evidence.named_uid(evidence.PRODUCT)


def build_sr(
    volume: Volume, lesions: Sequence[LabelledLesion], identity: Identity | None = None
) -> Dataset:
    """One measurement group for each lesion: its long axis, short axis and volume."""
    identity, source = identity or Identity(), evidence.source_of(volume, lesions)
    if not lesions:
        raise InputError("A DICOM SR needs at least one lesion.")
    study = evidence.study_header(source)
    slices = [_drawn_on(volume, labelled) for labelled in lesions]
    groups = [
        _group(volume, labelled, k, study.FrameOfReferenceUID)
        for labelled, k in zip(lesions, slices, strict=True)
    ]
    images: list[Dataset] = []
    for kind, uid in dict.fromkeys(evidence.image_reference(source, k or 0)[:2] for k in slices):
        image = Dataset() if images else study
        image.SOPClassUID, image.SOPInstanceUID = kind, uid
        image.StudyInstanceUID, image.SeriesInstanceUID = source.study_uid, source.series_uid
        images.append(image)
    report = hd.sr.MeasurementReport(_observers(identity.reader), _CT, groups)
    document = hd.sr.Comprehensive3DSR if None in slices else hd.sr.ComprehensiveSR
    built = document(images, report[0], is_complete=True, **evidence.series_arguments(identity))
    return evidence.finished(built, source)


def _drawn_on(volume: Volume, labelled: LabelledLesion) -> int | None:
    """The slice that holds both axes. None where the series' own slices are not axial."""
    measurement = labelled.lesion.measurement
    ends_mm = [measurement.long_axis.ends_mm, measurement.short_axis.ends_mm]
    return slice_of(volume.geometry, volume.geometry.mm_to_ijk(ends_mm))


def _group(
    volume: Volume, labelled: LabelledLesion, k: int | None, frame_of_reference: str
) -> hd.sr.MeasurementsAndQualitativeEvaluations:
    def drawn(name: Code, value: float, unit: Code, points_mm: Floats) -> hd.sr.Measurement:
        shape = "POINT" if len(points_mm) == 1 else "POLYLINE"
        place: hd.sr.CoordinatesForMeasurement | hd.sr.CoordinatesForMeasurement3D
        if k is None:
            place = hd.sr.CoordinatesForMeasurement3D(shape, points_mm, frame_of_reference)
        else:
            kind, uid, frame = evidence.image_reference(evidence.source_of(volume), k)
            image = hd.sr.SourceImageForRegion(kind, uid, [frame] if frame else None)
            # In a report, (0, 0) is the first pixel's outer corner.
            points = volume.geometry.mm_to_ijk(points_mm)[:, :2] + 0.5
            place = hd.sr.CoordinatesForMeasurement(shape, points.clip(min=0), image)
        # OHIF takes a number's only child for its place, so a number can have no other.
        return hd.sr.Measurement(name, round(value, 2), unit, referenced_coordinates=[place])

    lesion, organ = labelled.lesion, evidence.organ_code(labelled.organ)
    long_axis, short_axis = lesion.measurement.long_axis, lesion.measurement.short_axis
    middle_mm = np.mean(long_axis.ends_mm, axis=0, keepdims=True)
    name = evidence.short_text(labelled.name, 1024) or "Lesion"
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(labelled.tracking_uid, name if k is None else OHIF_BIDIRECTIONAL),
        finding_type=evidence.LESION,
        finding_sites=[hd.sr.FindingSite(organ)] if organ else None,
        measurements=[
            drawn(LONG_AXIS, long_axis.length_mm, codes.UCUM.Millimeter, long_axis.ends_mm),
            drawn(SHORT_AXIS, short_axis.length_mm, codes.UCUM.Millimeter, short_axis.ends_mm),
            drawn(codes.SCT.Volume, lesion.volume_mm3, codes.UCUM.CubicMillimeter, middle_mm),
        ],
    )
    intervals = "; ".join(
        "{} {:.1f} to {:.1f} mm".format(words, *axis.interval_mm)
        for words, axis in (("long axis", long_axis), ("short axis", short_axis))
        if axis.interval_mm
    )
    texts = {codes.DCM.Comment: name, _CAUTIONS: evidence.cautions(lesion), _INTERVALS: intervals}
    for concept, text in texts.items():
        if text:
            group[0].ContentSequence.append(hd.sr.TextContentItem(concept, text, "CONTAINS"))
    return group


def _observers(reader: str) -> hd.sr.ObservationContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, name=evidence.PRODUCT)
    person = None
    if name := evidence.person_name(reader):
        attributes = hd.sr.PersonObserverIdentifyingAttributes(name)
        person = hd.sr.ObserverContext(codes.DCM.Person, attributes)
    return hd.sr.ObservationContext(person, hd.sr.ObserverContext(codes.DCM.Device, device))
