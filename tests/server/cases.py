"""Generated patients, stored in the ways that real scans are."""

import io
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import generate_uid

from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import read_image
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE, SHIPPED, Checkpoint
from meaformer.lib.phantoms.dicom import write_series
from meaformer.lib.phantoms.patient import TrueVisit
from meaformer.lib.training.registry import Registry

OPTIONAL_TAGS = (
    "PatientBirthDate PatientSex PatientName StudyID AccessionNumber ReferringPhysicianName "
    "StudyTime SeriesTime ContentDate ContentTime StudyDescription SeriesDescription SeriesNumber "
    "InstanceNumber SliceThickness Manufacturer PositionReferenceIndicator BodyPartExamined"
)


@dataclass
class Case:
    """One stored visit. `volume` is on the stored grid, which may not be the generated one."""

    id: str
    path: Path
    truth: TrueVisit
    volume: Volume

    def click(self, name):
        place = self.volume.geometry.mm_to_ijk(self.truth.lesions[name].center_mm)
        return np.rint(place).astype(int).tolist()

    def labels(self, values):
        """A label map of the true lesions, given as {name: value}."""
        labels = np.zeros(self.volume.hu.shape, np.uint8)
        for name, value in values.items():
            places_mm = self.truth.volume.geometry.ijk_to_mm(
                np.argwhere(self.truth.lesions[name].region.mask())[:, ::-1]
            )
            ijk = np.rint(self.volume.geometry.mm_to_ijk(places_mm)).astype(int)
            labels[*ijk.T[::-1]] = value
        return labels

    @property
    def study(self):
        return self.volume.dicom.study_uid


def dicom_case(visit, folder, patient_id, bare=False, **how):
    write_series(visit.volume, folder, patient_id=patient_id, date=visit.date, **how)
    for file in folder.iterdir() if bare else ():
        image = pydicom.dcmread(file)
        for keyword in OPTIONAL_TAGS.split():
            delattr(image, keyword)
        image.save_as(file)
    volume = read_image(folder)
    return Case(volume.dicom.series_uid, folder, visit, volume)


def add_second_phase(folder):
    """Scan the same places again, 40 HU brighter, into the same series."""
    for file in list(folder.iterdir()):
        image = pydicom.dcmread(file)
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        image.AcquisitionNumber, image.InstanceNumber = 2, image.InstanceNumber + 1000
        image.RescaleIntercept += 40
        image.save_as(file.with_name(f"late-{file.name}"))


def promote(server, version):
    """Put the shipped weights live under another name."""
    folder = shutil.copytree(SHIPPED, server.workspace.with_name(version))
    described = json.loads((folder / DESCRIPTION_FILE).read_text()) | {"version": version}
    (folder / DESCRIPTION_FILE).write_text(json.dumps(described))
    registry = Registry(server.workspace)
    registry.add(Checkpoint.open(folder), {"outcome": "given"})
    registry.use(version)
    return registry


def voxels(file):
    return sitk.GetArrayFromImage(sitk.ReadImage(str(file)))


def saved_labels(server, image, folder, **query):
    reply = server.get("/datastore/label", label=image, tag="final", **query)
    assert reply.status_code == 200, reply.text
    (folder / "saved.nii.gz").write_bytes(reply.content)
    return voxels(folder / "saved.nii.gz")


def archived(url, study, modality, session=None):
    """A study's objects of one kind, oldest first, through a client that is not ours."""
    from dicomweb_client import DICOMwebClient

    client = DICOMwebClient(url, session)
    found = client.search_for_series(study, search_filters={"Modality": modality})
    uids = [series["0020000E"]["Value"][0] for series in found]
    objects = [dataset for uid in uids for dataset in client.retrieve_series(study, uid)]
    return sorted(objects, key=lambda dataset: dataset.SeriesNumber)


def as_file(dataset):
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def refused(reply, status, words):
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text


def unique_label(case, number):
    """A block whose top edge spells `number`."""
    labels = np.zeros(case.volume.hu.shape, np.uint8)
    labels[4:7, 21:30, 20:36] = 1
    labels[5, 20, 20:36] = (number >> np.arange(16)) & 1
    return labels
