"""The faults with labels, series and errors that MONAI Label's own server has."""

import io
import json
import shutil

import highdicom as hd
import numpy as np
import pydicom
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.codedict import codes

from meaformer.lib.io.masks import write_mask
from tests.server.cases import archived, as_file, dicom_case, refused, saved_labels
from tests.server.harness import running_server, wait_for
from tests.server.relay import is_retrieval

NUMBERS = st.integers(-2, 70) | st.integers() | st.floats()
VALUES = st.recursive(
    st.none() | NUMBERS | st.text(st.characters()) | st.lists(NUMBERS, min_size=3, max_size=6),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "idx"]), inner),
    max_leaves=6,
)
KEYS = "foreground background roi node label baseline label_info client_id result_extension"
PARAMS = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2)


class TestSavedLabels:
    def test_a_bad_label_is_refused_and_the_good_one_stays(self, files, patient, tmp_path):
        (case,) = files.add(patient.visits[:1])
        server, geometry = files.server, case.volume.geometry
        good = case.labels({"node": 1})
        assert server.save(case.id, good).ok

        def encoded(labels, grid, suffix):
            write_mask(path := tmp_path / f"upload{suffix}", labels, grid)
            return path.read_bytes()

        whole = encoded(good, geometry, ".nii.gz")
        other = type(geometry).from_spacing((10, 20, 30), (1, 1, 1))
        small = encoded(np.ones((10, 20, 30), bool), other, ".nii.gz")
        for content, name, words in [
            (b"junk", "label.nii.gz", "The upload is truncated or damaged"),
            (b"junk", "label.bin", "has 4 bytes"),
            (b"junk", "label.txt", "The upload is not a NIfTI"),
            (b"", "label.nrrd", "The upload"),
            (whole[: len(whole) // 2], "label.nii.gz", "truncated"),
            (small, "label.nii.gz", "not on its image's grid"),
            (encoded(good * 0, geometry, ".nrrd"), "label.nrrd", "empty"),
            (encoded(good * np.uint16(300), geometry, ".nrrd"), "label.nrrd", "value 300"),
        ]:
            refused(server.save(case.id, content, name), 400, words)
        assert np.array_equal(saved_labels(server, case.id, tmp_path), good)
        assert server.get("/datastore/label/info", label=case.id).json()["version"] == 1

    def test_every_version_can_be_had(self, files, patient, tmp_path):
        (case,) = files.add(patient.visits[:1])
        versions = [case.labels({"node": 1}), case.labels({"lung-grows": 3})]
        for labels, reader in zip(versions, ("Ann", "Bo"), strict=True):
            files.server.save(case.id, labels, client_id=reader)
        history = files.server.get("/datastore/label/info", label=case.id).json()["versions"]
        assert [version["reader"] for version in history] == ["Ann", "Bo"]
        assert files.server.request("DELETE", f"/datastore/label?id={case.id}").ok
        refused(files.server.get("/datastore/label", label=case.id), 404, "no such label")
        for n, labels in enumerate(versions, 1):
            assert np.array_equal(saved_labels(files.server, case.id, tmp_path, version=n), labels)

    def test_segments_are_lesions_named_by_their_value(self, dicom, case):
        names = [{"name": "c", "idx": 7}, {"name": "unused", "idx": 1}, {"name": "b", "idx": 2}]
        dicom.server.save(case.id, case.labels({"node": 2, "lung-grows": 7}), label_info=names)
        (seg,) = archived(dicom.dicomweb, case.study, "SEG")
        assert [segment.SegmentLabel for segment in seg.SegmentSequence] == ["b", "c"]
        kinds = {x.SegmentedPropertyTypeCodeSequence[0].CodeMeaning for x in seg.SegmentSequence}
        assert kinds == {"Lesion"}


def foreign_seg(case, masks, kind="BINARY"):
    """A SEG by highdicom alone. `masks` is {name: [k, j, i]}."""
    segments = [
        hd.seg.SegmentDescription(n, name, codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
        for n, name in enumerate(masks, 1)
    ]
    pixels = np.stack(list(masks.values()), axis=-1).astype(np.uint8)
    headers = list(case.volume.dicom.headers)
    return hd.seg.Segmentation(
        headers, pixels, kind, segments, hd.UID(), 7, hd.UID(), 1, "Other", "Other", "1", "1"
    )


def store(site, *datasets):
    from dicomweb_client import DICOMwebClient

    files = [pydicom.dcmread(io.BytesIO(as_file(dataset))) for dataset in datasets]
    DICOMwebClient(f"{site.server.url}/dicomweb").store_instances(files)


class TestTrainingLabels:
    def test_all_segs_count_at_once_and_a_broken_one_costs_only_itself(self, dicom, case, tmp_path):
        def listed():
            return any(
                case.id in x["image"]
                for x in dicom.server.get("/datastore/", output="train").json()
            )

        assert not listed()
        liver, node, lung = (case.labels({x: 1}) for x in ("liver-shrinks", "node", "lung-grows"))
        core = liver * np.roll(liver, 6, axis=2)
        broken = foreign_seg(case, {"broken": node})
        broken.PixelData = broken.PixelData[:100]
        overlapping = foreign_seg(case, {"liver": liver, "core": core})
        store(dicom, overlapping, foreign_seg(case, {"lung": lung}, "LABELMAP"), broken)
        assert listed()
        info = dicom.server.get("/datastore/label/info", label=case.id).json()
        values = {lesion["name"]: lesion["label_value"] for lesion in info["lesions"]}
        expected = np.where(core, values["core"], liver * values["liver"] + lung * values["lung"])
        assert np.array_equal(saved_labels(dicom.server, case.id, tmp_path), expected)
        assert len(values) == 3
        assert [broken.SeriesInstanceUID in words for words in info["skipped"]] == [True]


class TestSeries:
    def test_missing_slices_are_flagged_and_not_averaged_over(self, folder, patient, tmp_path):
        case = dicom_case(patient.visits[0], tmp_path / "whole", "GAP")
        k = case.click("liver-shrinks")[2] + 1
        (case.path / f"ct-1-{k + 1:04d}.dcm").rename(tmp_path / "late.dcm")
        shutil.move(case.path, folder.folder / "gap")
        wait_for(lambda: folder.server.get("/datastore/image/info", image=case.id).ok, "the index")
        labels = case.labels({"liver-shrinks": 1})
        (lesion,) = folder.server.save(case.id, np.delete(labels, k, axis=0)).json()["lesions"]
        true_mm3 = case.truth.lesions["liver-shrinks"].region.volume_mm3
        assert "missing_slices" in lesion["flags"]
        assert lesion["volume_mm3"] == pytest.approx(
            true_mm3 * (1 - labels[k].sum() / labels.sum()), rel=1e-4
        )

        shutil.move(tmp_path / "late.dcm", folder.folder / "gap")
        wait_for(lambda: not folder.server.get("/datastore/label", label=case.id).ok, "the slice")
        refused(folder.server.get("/datastore/label", label=case.id), 409, "Measure it again")
        assert folder.server.save(case.id, labels).json()["lesions"][0]["flags"] == ""

    def test_a_download_that_broke_off_is_not_kept(self, slow, measurer):
        case, relay, server = slow
        lost = case.volume.dicom.headers[40].SOPInstanceUID

        def spoil(path, reply):
            if is_retrieval(path) and path.endswith((case.id, lost)):
                reply.body = reply.body[: len(reply.body) // 50]
            return reply

        relay.change, click = spoil, case.click("lung-grows")
        refused(server.infer(case.id, foreground=[click]), 502, relay.url)
        relay.reset()
        (lesion,) = server.infer(case.id, foreground=[click]).json()["lesions"]
        assert lesion["volume_mm3"] == round(measurer.measure(case.volume, click).volume_mm3, 1)

    def test_nothing_of_a_patient_is_left_in_temp_folders_or_the_log(self, dicom, case, tmp_path):
        client = dicom.server.client(tmp_path)
        (tmp_path / "scan.nrrd").write_bytes(
            dicom.server.get("/datastore/image", image=case.id).content
        )
        points = {"foreground": [case.click("lung-grows")]}
        file, _ = client.infer("meaformer", "mine", points, file=str(tmp_path / "scan.nrrd"))
        client.save_label(case.id, file)
        dicom.server.save(case.id, b"junk", "SECRET.nii.gz")
        dicom.server.get("/dicomweb/studies", PatientID=case.volume.dicom.patient_id)
        places = [dicom.temp, dicom.server.workspace / "scratch"]
        assert [x for place in places for x in place.rglob("*") if x.is_file()] == []
        assert len(dicom.server.log.read_text().splitlines()) == 1
        assert dicom.server.workspace.stat().st_mode & 0o077 == 0


class TestErrorsAndIndex:
    @pytest.mark.parametrize(
        ("model", "params", "status", "words"),
        [
            ("spleen", "{}", 404, "Choose meaformer"),
            ("meaformer", "{", 400, "not JSON"),
            ("meaformer", "[]", 400, "JSON object"),
            ("meaformer", "{}", 400, "Give the click"),
            ("meaformer", '{"foreground": [[1, 2]]}', 400, "foreground.0"),
            ("meaformer", '{"foreground": [[1, 2, NaN]]}', 400, "not JSON"),
            ("meaformer", '{"foreground": [[1, 2, 999]]}', 400, "outside"),
            ("meaformer", '{"foreground": [[1, 1, 1]]}', 400, "air"),
            ("meaformer", json.dumps({"foreground": [[1, 1, 1]] * 101}), 400, "at most 100"),
            ("meaformer", '{"roi": [900, 901, 1, 2, 1, 2]}', 400, "outside"),
            ("longitudinal", "{}", 400, "No earlier study"),
            ("longitudinal", '{"baseline": "nobody"}', 404, "No CT"),
            ("longitudinal", '{"baseline": "clear"}', 400, "own baseline"),
        ],
    )
    def test_a_bad_request_is_told_why(self, files, model, params, status, words):
        reply = files.server.request("POST", f"/infer/{model}?image=clear", data={"params": params})
        refused(reply, status, words)

    @given(params=PARAMS, model=st.sampled_from(["meaformer_slice", "longitudinal", None]))
    def test_no_params_are_a_fault_of_the_server(self, deploy, params, model):
        server = deploy("files").server
        if model:
            reply = server.infer("clear", model, "all", **params)
        else:
            reply = server.save("clear", np.eye(8, 64 * 64), tag="draft", **params)
        assert reply.status_code < 500

    def test_junk_files_are_no_samples(self, files):
        images = set(files.server.get("/datastore/", output="all").json()["objects"])
        samples = {
            files.server.request("POST", "/activelearning/random").json()["id"] for _ in images
        }
        assert "clear" in samples
        assert not any("junk" in image for image in images | samples)

    @pytest.mark.parametrize("index", [b"", b"broken" * 999])
    def test_a_lost_index_is_made_again(self, patient, tmp_path, index):
        case = dicom_case(patient.visits[0], tmp_path / "studies", "A")
        (tmp_path / "workspace").mkdir()
        (tmp_path / "workspace/dicom-index-1.sqlite").write_bytes(index)
        (tmp_path / "studies/datastore_v2.json").touch()
        with running_server(tmp_path / "studies", tmp_path / "workspace") as server:
            assert requests.post(f"{server.url}/activelearning/random").json()["id"] == case.id
