"""The DICOMweb that the server offers over a folder, through a client that is not ours."""

import shutil

import numpy as np
import pydicom
import pytest
from dicomweb_client import DICOMwebClient

from meaformer.lib.io.images import read_image
from meaformer.lib.phantoms.patient import generate_patient
from meaformer.server.studies.folder_index import FolderIndex
from tests.server.cases import refused, saved_labels
from tests.server.harness import running_server, wait_for


@pytest.fixture(scope="module")
def stored(deploy):
    site = deploy("folder")
    cases = site.add(generate_patient(visits=2, shape_kji=(16, 64, 64)).visits)
    return site, DICOMwebClient(site.dicomweb), cases


@pytest.mark.parametrize(
    ("filters", "visits"),
    [
        ({}, [1, 0]),
        ({"StudyDate": "20240201-"}, [1]),
        ({"StudyDate": "-20240115"}, [0]),
        ({"PatientName": "*phantom"}, [1, 0]),
        ({"ModalitiesInStudy": "MR,CT"}, [1, 0]),
        ({"ModalitiesInStudy": "MR"}, []),
        ({"OperatorsName": "nobody"}, []),
        ({"limit": 1, "offset": 1}, [0]),
    ],
)
def test_studies_are_searched(stored, filters, visits):
    site, _, cases = stored
    patient = {"00100020": cases[0].volume.dicom.patient_id}
    found = site.server.get("/dicomweb/studies", **patient, **filters).json()
    assert [x["0020000D"]["Value"][0] for x in found] == [cases[n].study for n in visits]


def test_metadata_instances_and_frames_are_the_files(stored):
    site, client, (case, _) = stored
    file = pydicom.dcmread(case.path / "ct-1-0005.dcm")
    uids = case.study, case.id, file.SOPInstanceUID
    assert client.retrieve_instance(*uids) == file
    assert client.retrieve_instance_frames(*uids, [1]) == [file.PixelData]
    del file.PixelData
    metadata = client.retrieve_series_metadata(*uids[:2])
    assert (len(metadata), metadata.count(file.to_json_dict())) == (16, 1)
    assert len(client.search_for_instances(*uids[:2])) == 16
    path = "/dicomweb/studies/{}/series/{}/instances/{}".format(*uids)
    refused(site.server.get(f"{path}/frames/2"), 404, "1 frames")
    refused(site.server.get(f"{path}9"), 404, "no such")
    refused(site.server.get("/dicomweb/studies", Nonsense="1"), 400, "not a DICOM attribute")


def test_junk_is_not_stored(stored):
    kind = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
    body = b"--b\r\nContent-Type: application/dicom\r\n\r\njunk\r\n--b--\r\n"
    reply = stored[0].server.request("POST", "/dicomweb/studies", data=body, headers=kind)
    refused(reply, 400, "damaged")


def test_a_label_moves_with_its_slices_when_more_of_the_series_arrives(folder, patient, tmp_path):
    (case,) = folder.add(patient.visits[:1])
    early = [shutil.move(file, tmp_path) for file in sorted(case.path.iterdir())[:3]]
    labels = case.labels({"lung-grows": 1})
    wait_for(lambda: folder.server.save(case.id, labels[3:]).ok, "the index")
    for file in early:
        shutil.move(file, case.path)
    wait_for(lambda: len(saved_labels(folder.server, case.id, tmp_path)) == 64, "the slices")
    assert np.array_equal(saved_labels(folder.server, case.id, tmp_path), labels)


def test_a_series_that_another_process_indexed_first_is_listed(stored, tmp_path):
    (tmp_path / "ct").mkdir()
    ours, theirs = (FolderIndex((tmp_path / "ct",), tmp_path) for _ in range(2))
    shutil.copytree(stored[2][0].path, tmp_path / "ct/new")
    for index in (theirs, ours):
        index.refresh(now=True)
    assert len(ours.series()) == 1


def test_real_series_and_their_structures(real_data, tmp_path):
    scan = real_data / "series/4d-lung-113"
    before = sorted((real_data / "series").rglob("*"))
    with running_server(real_data / "series", tmp_path / "workspace") as server:
        assert server.get("/datastore/").json()["label_tags"] == {"final": 1}
        volume = read_image(scan)
        labels = saved_labels(server, volume.dicom.series_uid, tmp_path)
        assert (labels.shape, labels.any()) == (volume.hu.shape, True)

        liver = read_image(real_data / "series/hcc-006")
        header, source = liver.dicom.headers[50], liver.dicom
        (frame,) = DICOMwebClient(f"{server.url}/dicomweb").retrieve_instance_frames(
            source.study_uid, source.series_uid, header.SOPInstanceUID, [1]
        )
        hu = np.frombuffer(frame, "<i2").reshape(512, 512) + header.RescaleIntercept
        assert np.array_equal(hu[128:384, 128:384], liver.hu[50, 128:384, 128:384])
    assert sorted((real_data / "series").rglob("*")) == before
