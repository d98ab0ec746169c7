"""One class for each kind of fault that MONAI Label's own server has."""

import io
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import highdicom as hd
import nrrd
import numpy as np
import pydicom
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.codedict import codes

from meaformer.lib.io.masks import encode_mask
from tests.server.cases import archived, as_file, dicom_case, refused, saved_labels
from tests.server.harness import running_server, wait_for
from tests.server.relay import running_relay

NUMBERS = st.integers(-2, 70) | st.integers() | st.floats()
VALUES = st.recursive(
    st.none() | NUMBERS | st.text(st.characters()) | st.lists(NUMBERS, min_size=3, max_size=6),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "idx"]), inner),
    max_leaves=6,
)
KEYS = "foreground background roi node label baseline label_info client_id result_extension"
PARAMS = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2)


@pytest.fixture
def case(dicom, patient):
    return dicom.add(patient.visits[:1])[0]


@pytest.fixture(scope="module")
def relayed(deploy, tmp_path_factory):
    """A server whose Orthanc is behind a relay that records, delays or spoils replies."""
    site, workspace = deploy("orthanc"), tmp_path_factory.mktemp("relayed") / "workspace"
    with (
        running_relay(site.orthanc.root) as relay,
        running_server(f"{relay.url}/dicom-web", workspace) as server,
    ):
        yield site, relay, server


@pytest.fixture
def slow(relayed, patient):
    site, relay, server = relayed
    relay.reset()
    return site.add(patient.visits[:1])[0], relay, server


def is_retrieval(path):
    return "/series/" in path and "?" not in path and not path.endswith("metadata")


class TestFirstClick:
    def test_the_series_is_fetched_once_when_a_viewer_opens_it_and_never_written(self, slow):
        case, relay, server = slow
        server.get(f"/dicomweb/studies/{case.study}/series/{case.id}/metadata")
        wait_for(lambda: any(map(is_retrieval, relay.paths)), "the series to be fetched")
        assert server.infer(case.id, foreground=[case.click("lung-grows")]).ok
        relay.reset()
        assert server.infer(case.id, foreground=[case.click("liver-shrinks")]).ok
        assert not any(map(is_retrieval, relay.paths))
        written = [x.name for x in server.workspace.rglob("*") if x.is_file()]
        assert all(name.startswith("store.sqlite") for name in written)

    def test_a_slow_stream_is_overtaken_by_parallel_requests(self, slow):
        case, relay, server = slow
        released, several = threading.Event(), threading.Event()
        waiting = set()

        def hold(path, reply):
            if path.endswith(case.id) and is_retrieval(path):
                released.wait(60)
            elif is_retrieval(path):
                waiting.add(path)
                if len(waiting) >= 4:
                    several.set()
                assert several.wait(60)
            return reply

        relay.change = hold
        assert server.infer(case.id, foreground=[case.click("lung-grows")]).ok
        released.set()
        assert several.is_set()


class TestLaterClicks:
    def test_the_mask_is_a_small_full_size_uint8_nrrd_whatever_ohif_asks(self, dicom, case):
        asked = {"result_extension": ".nrrd", "result_dtype": "uint16", "result_compress": False}
        click = case.click("lung-grows")
        reply = dicom.server.infer(case.id, output="image", foreground=[click], **asked)
        header = nrrd.read_header(stream := io.BytesIO(reply.content))
        mask = nrrd.read_data(header, stream)
        assert (header["encoding"], mask.dtype, mask[*click]) == ("gzip", np.uint8, 1)
        assert mask.shape == case.volume.geometry.size_ijk
        assert len(reply.content) < mask.size / 100


class TestConcurrency:
    def test_requests_that_wait_hold_up_no_other(self, slow, relayed, patient):
        stuck, relay, server = slow
        (free,) = relayed[0].add(patient.visits[:1])
        released = threading.Event()

        def hold(path, reply):
            if stuck.id in path and is_retrieval(path):
                released.wait(60)
            return reply

        relay.change = hold
        points = {"foreground": [stuck.click("lung-grows")]}
        with ThreadPoolExecutor(3) as pool:
            waiting = [pool.submit(server.infer, stuck.id, **points) for _ in range(3)]
            wait_for(lambda: any(map(is_retrieval, relay.paths)), "the fetch to start")
            assert server.get("/info/").ok
            assert server.infer(free.id, **points).ok
            assert not any(job.done() for job in waiting)
            released.set()
            assert all(job.result().ok for job in waiting)


class TestProxy:
    @pytest.mark.parametrize("root", ["/dicomweb", "/proxy/dicom/qido"])
    def test_a_search_keeps_its_query(self, dicom, patient, root):
        mine, _ = (dicom.add(patient.visits[:1])[0] for _ in range(2))
        found = dicom.server.get(f"{root}/studies", PatientID=mine.volume.dicom.patient_id).json()
        assert [study["0020000D"]["Value"] for study in found] == [[mine.study]]

    @pytest.mark.parametrize(
        "path",
        [
            "../system",
            "%2e%2e/system",
            "studies/../../patients",
            "studies/..%2f..%2ftools/x",
            "%252e%252e/system",
            "servers",
            "/system",
            "studies/1%3f/../../system",
        ],
    )
    def test_nothing_but_dicomweb_is_reached(self, relayed, path):
        _, relay, server = relayed
        relay.reset()
        for method in ("GET", "POST", "DELETE"):
            assert raw_status(server, method, f"/proxy/dicom/wado/{path}") in (404, 405)
        assert not [x for x in relay.paths if "Modality" not in x]


def raw_status(server, method, path):
    """`requests` would tidy the path."""
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as connection:
        connection.sendall(f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return int(connection.recv(12).split()[1])


class TestAccess:
    def test_it_listens_on_loopback_alone(self, files):
        import psutil

        sockets = psutil.Process(files.server.process.pid).net_connections()
        assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}

    @pytest.mark.parametrize(
        "headers",
        [
            {"Origin": "https://elsewhere.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Host": "elsewhere.example"},
            {"Host": "127.0.0.1.elsewhere.example"},
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        ],
    )
    def test_other_origins_and_hosts_are_refused(self, files, headers):
        reply = files.server.request("GET", "/datastore/?output=all", headers=headers)
        assert reply.status_code == 403
        assert "access-control-allow-origin" not in reply.headers

    def test_an_id_is_never_a_path(self, files, folder, patient):
        (case,) = files.add(patient.visits[:1])
        point = {"foreground": [case.click("lung-grows")]}
        for site in (files, folder):
            for path in (str(case.path), f"../studies/{case.id}", f"./{case.id}", "a\0b"):
                refused(site.server.infer(path, **point), 404, "No CT has the id")
                refused(site.server.get("/datastore/image", image=path), 404, "No CT has the id")

    def test_no_id_or_tag_writes_a_file(self, files, patient):
        (case,) = files.add(patient.visits[:1])
        before = sorted(files.folder.parent.rglob("*"))
        labels = case.labels({"node": 1})
        refused(files.server.save(case.id, labels, tag="../../out"), 400, "A tag is")
        refused(files.server.save("../out", labels), 404, "No CT")
        upload = {"file": ("../../out.nii.gz", case.path.read_bytes())}
        reply = files.server.request("PUT", "/datastore/image?image=../../out", files=upload)
        refused(reply, 400, "plain name")
        assert sorted(files.folder.parent.rglob("*")) == before


class TestSavedLabels:
    def test_a_bad_label_is_refused_and_the_good_one_stays(self, files, patient, tmp_path):
        (case,) = files.add(patient.visits[:1])
        server, geometry = files.server, case.volume.geometry
        good = case.labels({"node": 1})
        assert server.save(case.id, good).ok
        whole = encode_mask(good, geometry, ".nii.gz")
        other = type(geometry).from_spacing((10, 20, 30), (1, 1, 1))
        small = encode_mask(np.ones((10, 20, 30), bool), other, ".nii.gz")
        for content, name, words in [
            (b"junk", "label.nii.gz", "The upload is truncated or damaged"),
            (b"junk", "label.bin", "has 4 bytes"),
            (b"junk", "label.txt", "The upload is not a NIfTI"),
            (b"", "label.nrrd", "The upload"),
            (whole[: len(whole) // 2], "label.nii.gz", "truncated"),
            (small, "label.nii.gz", "not on its image's grid"),
            (encode_mask(good * 0, geometry, ".nrrd"), "label.nrrd", "empty"),
            (encode_mask(good * np.uint16(300), geometry, ".nrrd"), "label.nrrd", "value 300"),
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
