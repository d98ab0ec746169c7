"""The faults in speed and access that MONAI Label's own server has, one class for each."""

import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import nrrd
import numpy as np
import pytest

from tests.server.cases import refused
from tests.server.harness import wait_for
from tests.server.relay import is_retrieval


class TestFirstClick:
    def test_the_series_is_fetched_once_when_a_viewer_opens_it_and_never_written(self, slow):
        case, relay, server = slow
        server.get(f"/dicomweb/studies/{case.study}/series/{case.id}/metadata")
        wait_for(lambda: any(map(is_retrieval, relay.paths)), "the series to be fetched")
        assert server.infer(case.id, foreground=[case.click("lung-grows")]).ok
        relay.reset()
        assert server.infer(case.id, foreground=[case.click("liver-shrinks")]).ok
        assert not any(map(is_retrieval, relay.paths))
        files = [
            x.relative_to(server.workspace) for x in server.workspace.rglob("*") if x.is_file()
        ]
        assert {file.parts[0].partition("-")[0] for file in files} <= {"store.sqlite", "models"}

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
