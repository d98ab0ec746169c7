"""Studies as scanners send them: with a scout, a locator, a dose report and several phases."""

import shutil
import threading
import time

import numpy as np
import pydicom
import pytest
from pydicom.uid import XRayRadiationDoseSRStorage, generate_uid

from meaformer.lib.io.labels import LabelledLesion
from meaformer.lib.io.sr_writer import build_sr
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.patient import COARSE, generate_patient
from meaformer.lib.store.store import Store
from meaformer.server.cache import LONG_LIST, Listing
from meaformer.server.studies.dicom import DicomStudies
from meaformer.server.studies.folder import FolderArchive
from meaformer.server.studies.folder_index import FolderIndex
from tests.server.cases import add_second_phase, dicom_case, refused, voxels
from tests.server.harness import running_server, wait_for


@pytest.fixture(scope="module")
def visit():
    return generate_patient(visits=1, shape_kji=COARSE).visits[0]


@pytest.fixture
def case(visit, tmp_path):
    return dicom_case(visit, tmp_path / "ct/scan", "WHOLE")


def test_only_volumes_are_samples_and_each_phase_is_one(case, tmp_path):
    for kind in ("LOCALIZER", "AXIAL"):
        lone = pydicom.dcmread(next(case.path.iterdir()))
        lone.ImageType, lone.SeriesInstanceUID = ["ORIGINAL", "PRIMARY", kind], generate_uid()
        lone.save_as(tmp_path / f"ct/{kind}.dcm")
    add_second_phase(case.path)
    early, late = f"{case.id}:1", f"{case.id}:2"
    with running_server(tmp_path / "ct", tmp_path / "workspace") as server:
        client = server.client(tmp_path)
        assert {client.next_sample("random", {})["id"] for _ in range(6)} == {early, late}
        refused(server.infer(case.id, foreground=[]), 400, f"{late} (")
        refused(server.infer(f"{case.id}:3", foreground=[]), 404, "No CT")
        (tmp_path / "late.nrrd").write_bytes(server.get("/datastore/image", image=late).content)
        assert np.array_equal(voxels(tmp_path / "late.nrrd"), case.volume.hu + 40)
        assert set(server.get("/reading/open", image=case.id).json()["result"]["choices"]) == {
            early,
            late,
        }
        assert server.save(late, case.labels({"node": 1})).json()["archived"]
    with running_server(tmp_path / "ct", tmp_path / "workspace") as server:
        assert server.get("/datastore/").json()["completed"] == 1
        opened = server.get("/reading/open", image=case.id).json()["result"]
        assert (opened["view"]["sheet"]["image"], len(opened["frames"])) == (late, COARSE[0])
        refused(server.request("POST", "/reading/next", json={"after": ""}), 404, "no other")


def test_a_dose_report_marks_nothing(case, tmp_path):
    report = build_sr(
        case.volume, [LabelledLesion(measure_region(case.truth.lesions["node"].region), "")]
    )
    report.save_as(tmp_path / "axes.dcm")
    report.SeriesInstanceUID, report.SOPClassUID = generate_uid(), XRayRadiationDoseSRStorage
    del report.ContentSequence[1:]
    report.save_as(tmp_path / "ct/dose.dcm")
    store = Store(tmp_path / "workspace")
    studies = DicomStudies(FolderArchive(tmp_path / "ct", tmp_path / "workspace"), store)
    assert studies.marked(calipers=True) == set()
    shutil.move(tmp_path / "axes.dcm", tmp_path / "ct")
    assert wait_for(lambda: studies.marked(calipers=True), "the index") == {case.id}


def test_in_a_large_tree_a_series_is_up_to_date_when_it_is_asked_for(case, tmp_path):
    for number in range(LONG_LIST):
        (tmp_path / f"ct/{number}").mkdir()
    late = shutil.move(next(case.path.iterdir()), tmp_path)
    index = FolderIndex((tmp_path / "ct",), tmp_path)
    shutil.move(late, case.path)
    (series,) = index.series("SeriesInstanceUID", case.id)
    assert series["00201209"]["Value"] == [COARSE[0]]


def test_in_a_large_tree_a_search_after_a_pause_has_the_new_studies(case, tmp_path, monkeypatch):
    for number in range(LONG_LIST):
        (tmp_path / f"tree/{number}").mkdir(parents=True)
    index = FolderIndex((tmp_path / "tree",), tmp_path)
    shutil.move(case.path, tmp_path / "tree")
    morning = time.monotonic() + 8 * 3600
    monkeypatch.setattr(time, "monotonic", lambda: morning)
    assert len(index.series()) == 1


def test_a_long_list_is_renewed_while_the_last_is_handed_out():
    made, free = [], threading.Event()

    def make():
        assert not made or free.wait(60)
        made.append([len(made)] * LONG_LIST)
        return made[-1]

    listing = Listing(make)
    assert {listing()[0] for _ in range(1000)} == {0}
    free.set()
    wait_for(lambda: listing()[0], "a newer list")
