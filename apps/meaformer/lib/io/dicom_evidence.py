"""What the SEG and the SR that we write share: their patient, their source images and codes."""

import re
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage
from pydicom.valuerep import DA, TM, validate_value

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import DicomSource, Volume
from meaformer.lib.io.labels import Identity, LabelledLesion

PRODUCT = "MeaFormer"
OWN_SCHEME = "99MEAFORMER"
LESION = Code("52988006", "SCT", "Lesion")

# Our objects must hold these, if only empty; scanners and anonymisers drop or mangle them.
_REQUIRED = (
    "PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "LossyImageCompression")


def source_of(volume: Volume, lesions: Sequence[LabelledLesion] = ()) -> DicomSource:
    """The volume's series, checked to be one that these lesions can be written against."""
    if volume.dicom is None or not (volume.dicom.study_uid and volume.dicom.series_uid):
        raise InputError("DICOM SEG and SR refer to a DICOM series. Give the image as DICOM.")
    for grid in {labelled.lesion.region.geometry for labelled in lesions}:
        if not grid.same_grid(volume.geometry):
            raise InputError("A lesion was outlined on another image. Write it with that one.")
    return volume.dicom


def study_header(source: DicomSource) -> Dataset:
    """The series' patient and study, with all that highdicom needs and nothing malformed.

    The patient's name is left out, since highdicom quotes unusual ones in warnings; `finished`
    puts it in.
    """
    first, header = source.headers[0], Dataset()
    for keyword in _REQUIRED + _OPTIONAL:
        text = str(first.get(keyword) or "")
        if _is_valid(keyword, text):
            setattr(header, keyword, text)
        elif keyword in _REQUIRED:
            setattr(header, keyword, None)
    header.PatientName, header.Modality = None, "CT"
    header.SOPClassUID = CTImageStorage
    header.StudyInstanceUID, header.SeriesInstanceUID = source.study_uid, source.series_uid
    header.FrameOfReferenceUID = first.get("FrameOfReferenceUID") or named_uid(source.series_uid)
    return header


def finished(built: Dataset, source: DicomSource) -> Dataset:
    """highdicom's object as a plain dataset, with the patient's name."""
    dataset = Dataset(built)
    dataset.file_meta, dataset.preamble = built.file_meta, built.preamble
    dataset.PatientName = str(source.headers[0].get("PatientName") or "")
    return dataset


def named_uid(name: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}"


def _is_valid(keyword: str, text: str) -> bool:
    if keyword == "PatientSex":
        return text in ("M", "F", "O")
    vr = dictionary_VR(keyword)
    try:
        validate_value(vr, text, config.RAISE)
        {"DA": DA, "TM": TM}.get(vr, str)(text)
    except ValueError:
        # Without its patient's id, even a malformed one, an object would be filed under another.
        return keyword == "PatientID"
    return bool(text)


def image_reference(source: DicomSource, k: int) -> tuple[str, str, int | None]:
    """Slice k's SOP class, SOP instance and, in a multi-frame image, frame number."""
    if not source.instance_uids[k]:
        raise InputError("The images have no SOPInstanceUID to refer to. Export them again.")
    frames = source.frame_numbers
    header = source.headers[k if frames else 0]
    frame = frames[k] if frames and int(header.get("NumberOfFrames") or 1) > 1 else None
    return header.get("SOPClassUID") or CTImageStorage, source.instance_uids[k], frame


def cautions(lesion: Lesion) -> str:
    """What its flags say, for viewers that know nothing of them."""
    return "; ".join(flag.words for flag in lesion.flags)


def series_arguments(identity: Identity) -> dict[str, Any]:
    """The arguments that highdicom's SEG and SR constructors have in common."""
    return {
        "series_instance_uid": identity.series_uid,
        "sop_instance_uid": identity.instance_uid,
        "series_number": identity.series_number,
        "series_description": short_text(identity.description),
        "instance_number": 1,
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": version("meaformer"),
        "device_serial_number": "none",
        "specific_character_set": "ISO_IR 192",
    }


def short_text(text: str, size: int = 64) -> str:
    """Text as one DICOM value: a backslash would split it, and its length is capped in bytes."""
    plain = re.sub(r"[\x00-\x1f\x7f\\]", " ", text).strip()
    return plain.encode(errors="replace")[:size].decode(errors="ignore").strip()


def person_name(reader: str) -> str | None:
    name = short_text(re.sub("[=^]", " ", reader), 63)
    return f"{name}^" if name else None


def organ_code(organ: str | None) -> Code | None:
    """The standard's code for an organ, or a private one that keeps the user's words."""
    if not (words := short_text(organ or "")):
        return None
    keyword = words.title().replace(" ", "")
    for group in (codes.cid4031, codes.cid7151):
        if keyword in group.dir():
            return getattr(group, keyword)
    return Code(short_text(words.upper(), 16), OWN_SCHEME, words)
