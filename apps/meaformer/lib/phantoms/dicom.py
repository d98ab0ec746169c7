"""Generated scans as DICOM CT series. The same scan always gets the same UIDs."""

import datetime
import uuid
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.volume import Volume
from meaformer.lib.phantoms.patient import FIRST_DATE, Patient

_INTERCEPT_HU = -1024


def write_patient(patient: Patient, folder: Path) -> list[Path]:
    """Write each visit to `folder/visit-N`, and return those folders."""
    return [
        write_series(visit.volume, folder / f"visit-{n}", patient_id=patient.id, date=visit.date)
        for n, visit in enumerate(patient.visits)
    ]


def write_series(
    volume: Volume,
    folder: Path,
    *,
    patient_id: str = "PHANTOM-0000",
    date: datetime.date = FIRST_DATE,
    series_number: int = 1,
    descending: bool = False,
    feet_first: bool = False,
) -> Path:
    """Write one file for each slice, and return `folder`. A patient's date is one study.

    `descending` numbers the slices against their normal. `feet_first` turns the grid half round,
    so that i and k are reversed when it is read; every voxel keeps its place in the patient.
    """
    if feet_first:
        volume = _turned_round(volume)
    stored = (np.maximum(volume.hu, _INTERCEPT_HU) - _INTERCEPT_HU).astype("<u2", order="C")
    origins_mm = volume.geometry.slice_origins_mm
    study = f"{patient_id}/{date}"
    series = f"{study}/{series_number}/{descending}/{zlib.crc32(stored.data)}/{origins_mm[0]}"
    image = _shared_header(volume.geometry, patient_id, date)
    image.StudyInstanceUID, image.FrameOfReferenceUID = _uid(study), _uid(f"{study}/frame")
    image.SeriesInstanceUID, image.SeriesNumber = _uid(series), series_number
    image.PatientPosition = "FFS" if feet_first else "HFS"
    folder.mkdir(parents=True, exist_ok=True)
    for number, k in enumerate(range(len(stored))[:: -1 if descending else 1], 1):
        image.SOPInstanceUID = _uid(f"{series}/{k}")
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.InstanceNumber = number
        image.ImagePositionPatient = _decimals(origins_mm[k])
        image.add_new("PixelData", "OW", stored[k].tobytes())
        image.save_as(folder / f"ct-{series_number}-{number:04d}.dcm", enforce_file_format=True)
    return folder


def _turned_round(volume: Volume) -> Volume:
    old = volume.geometry
    origins_mm = old.slice_origins_mm[::-1] + (old.shape_kji[2] - 1) * old.i_step_mm
    new = Geometry(old.shape_kji, -old.i_step_mm, old.j_step_mm, origins_mm, old.slice_thickness_mm)
    return Volume(volume.hu[::-1, :, ::-1], new)


def _uid(name: str) -> UID:
    return UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'meaformer/{name}').int}")


def _decimals(numbers: ArrayLike) -> list[str]:
    return [format_number_as_ds(number) for number in np.asarray(numbers).round(8) + 0.0]


def _shared_header(geometry: Geometry, patient_id: str, date: datetime.date) -> Dataset:
    column_mm, row_mm, _ = geometry.spacing_ijk_mm
    directions = [*geometry.i_step_mm / column_mm, *geometry.j_step_mm / row_mm]
    day = f"{date:%Y%m%d}"
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    values: dict[Any, Any] = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "SYNTHETIC^PHANTOM",
        "PatientID": patient_id,
        "PatientBirthDate": "",
        "PatientSex": "O",
        "StudyDate": day,
        "SeriesDate": day,
        "ContentDate": day,
        "StudyTime": "090000",
        "SeriesTime": "090000",
        "ContentTime": "090000",
        "StudyID": day,
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "StudyDescription": "Generated CT of chest and liver",
        "SeriesDescription": "Portal venous phase (synthetic)",
        "Modality": "CT",
        "BodyPartExamined": "CHESTABDOMEN",
        "Manufacturer": "MeaFormer",
        "ContrastBolusAgent": "Simulated iodine",
        "PositionReferenceIndicator": "",
        "KVP": 120,
        "AcquisitionNumber": 1,
        "SliceThickness": _decimals([geometry.slice_thickness_mm]),
        "PixelSpacing": _decimals([row_mm, column_mm]),
        "ImageOrientationPatient": _decimals(directions),
        "Rows": geometry.shape_kji[1],
        "Columns": geometry.shape_kji[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "RescaleIntercept": _INTERCEPT_HU,
        "RescaleSlope": 1,
        "RescaleType": "HU",
        "WindowCenter": 50,
        "WindowWidth": 400,
    }
    image.update(values)
    return image
