"""A DICOMweb archive that pages, asks for credentials, stumbles or goes down."""

import json
from contextlib import nullcontext
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

from meaformer.lib.phantoms.patient import generate_patient
from meaformer.server.errors import UpstreamError
from meaformer.server.settings import Settings
from meaformer.server.studies.archive import DICOM_JSON
from meaformer.server.studies.remote import RemoteArchive
from tests.server.cases import archived, dicom_case, refused, saved_labels
from tests.server.harness import free_port, running_orthanc, running_server, wait_for
from tests.server.relay import Reply, running_relay, serving


@pytest.fixture(scope="module")
def visit():
    return generate_patient(shape_kji=(32, 96, 96)).visits[0]


@pytest.fixture
def behind_relay(deploy, visit):
    site = deploy("orthanc")
    (case,) = site.add([visit])
    with running_relay(site.orthanc.root) as relay:
        yield case, relay, RemoteArchive(Settings(f"{relay.url}/dicom-web", archive_token="t0ken"))


def test_a_save_outlives_the_archive_and_the_server(has_orthanc, visit, tmp_path):
    case, port = dicom_case(visit, tmp_path / "ct", "DOWN"), free_port()
    url, workspace = f"http://127.0.0.1:{port}/dicom-web", tmp_path / "workspace"
    labels = case.labels({"liver-shrinks": 1})
    with running_server(url, workspace) as server:
        refused(
            server.infer(case.id, foreground=[]), 502, f"The archive at {url} cannot be reached"
        )
        refused(server.get("/dicomweb/studies"), 502, url)
        assert server.get("/info/").ok
        with running_orthanc(tmp_path / "orthanc", port) as orthanc:
            orthanc.add(case.path)
            assert server.infer(case.id, foreground=[]).ok
        saved = server.save(case.id, labels).json()
        assert (saved["archived"], url in saved["archive_error"]) == (False, True)
    with running_server(url, workspace) as server:
        assert np.array_equal(saved_labels(server, case.id, tmp_path), labels)
        with running_orthanc(tmp_path / "orthanc", port):
            wait_for(
                lambda: server.get("/datastore/label/info", label=case.id).json()["archived"],
                "the save to be sent",
            )
            assert [len(archived(url, case.study, kind)) for kind in ("SEG", "SR")] == [1, 1]


def test_a_new_workspace_reads_the_last_save_back_from_the_archive(deploy, visit, tmp_path):
    site = deploy("orthanc")
    (case,) = site.add([visit])
    site.server.save(case.id, case.labels({"liver-shrinks": 1, "node": 2}))
    labels = case.labels({"liver-shrinks": 4})
    (saved,) = site.server.save(case.id, labels).json()["lesions"]
    with running_server(site.orthanc.url, tmp_path / "workspace") as server:
        assert np.array_equal(saved_labels(server, case.id, tmp_path), labels)
        (read,) = server.get("/datastore/label/info", label=case.id).json()["lesions"]
    assert read["tracking_uid"] == saved["tracking_uid"]
    assert read["long_axis_mm"] == pytest.approx(saved["long_axis_mm"], abs=0.02)


def test_basic_credentials(has_orthanc, tmp_path):
    with running_orthanc(tmp_path, login=("reader", "p@ss")) as orthanc:
        in_url = orthanc.url.replace("//", "//reader:p%40ss@")
        assert RemoteArchive(Settings(in_url)).series({}) == []
        named = Settings(orthanc.url, archive_user="reader", archive_password="p@ss")
        assert RemoteArchive(named).series({}) == []
        with pytest.raises(UpstreamError, match="refuses this server's credentials") as error:
            RemoteArchive(Settings(in_url.replace("p%40ss", "wrong"))).series({})
    assert "wrong" not in str(error.value)


def test_short_pages_and_stumbles_lose_no_image(behind_relay):
    case, relay, archive = behind_relay
    stumbled = set()

    def grudging(path, reply):
        if path.endswith(case.id):
            return Reply(406, "text/plain", b"")
        if len(stumbled) < 6 and path not in stumbled:
            stumbled.add(path)
            return Reply(503, "text/plain", b"")
        if "limit=" in path:
            reply.body = json.dumps(json.loads(reply.body)[:10]).encode()
        return reply

    relay.change = grudging
    assert np.array_equal(archive.volume(case.study, case.id).hu, case.volume.hu)
    assert relay.logins == {"Bearer t0ken"}


def test_an_archive_that_withholds_images_gives_no_volume(behind_relay):
    case, relay, archive = behind_relay

    def capped(path, reply):
        if "offset=0" in path or path.endswith("/metadata"):
            reply.body = json.dumps(json.loads(reply.body)[:10]).encode()
        elif "offset=" in path:
            reply.body = b"[]"
        return (
            Reply(406, "text/plain", b"") if path.endswith(case.id) and "?" not in path else reply
        )

    relay.change = capped
    with pytest.raises(UpstreamError, match="lists 10 of the series' 32 images"):
        archive.volume(case.study, case.id)


def test_a_series_that_is_not_counted_is_whole_or_refused(behind_relay):
    case, relay, archive = behind_relay

    def uncounted(path, reply):
        if "?" in path:
            found = (
                json.loads(reply.body)[:10] if "offset" not in path or "offset=0" in path else []
            )
            reply.body = json.dumps([x | {"00201209": {"vr": "IS"}} for x in found]).encode()
        elif path.endswith(partial):
            reply.status = 206
        return reply

    relay.change, partial = uncounted, case.id
    assert np.array_equal(archive.volume(case.study, case.id).hu, case.volume.hu)
    partial = (case.id, "/metadata")
    with pytest.raises(UpstreamError, match="only a part"):
        archive.volume(case.study, case.id)


@pytest.mark.parametrize("habit", ["small pages", "no paging", "limit alone", "a cap alone"])
def test_a_search_is_whole_or_refused(habit):
    held = [{"0020000E": {"vr": "UI", "Value": [f"1.{n}"]}} for n in range(1100)]

    def answer(method, path, headers, body):
        query = dict(parse_qsl(urlsplit(path).query))
        offset, limit = int(query.get("offset", 0)), int(query.get("limit", len(held)))
        if habit == "small pages" and limit > 200:
            return Reply(400, "text/plain", b"")
        page = {
            "small pages": held[offset:][:limit],
            "no paging": held,
            "limit alone": held[:limit],
            "a cap alone": held[:100],
        }[habit]
        more = '299 pacs: "There are additional results that can be requested"'
        if not page:
            return Reply(204, "", b"")
        return Reply(200, DICOM_JSON, json.dumps(page).encode(), more * (len(page) < len(held)))

    with serving(answer) as url:
        archive = RemoteArchive(Settings(url))
        if habit == "a cap alone":
            assert "additional results" in archive.get("series", "", DICOM_JSON, "").warning
            with pytest.raises(UpstreamError, match="ignores offset"):
                archive.series({})
        else:
            assert archive.series({}) == held


@pytest.mark.parametrize(
    ("status", "stored", "reasons", "refusal"),
    [
        (201, 0, [], None),
        (202, 2, [], None),
        (409, 0, [45070, 0x0111], None),
        (202, 1, [0xA700], "stored 1 of 2"),
        (202, 0, [], "stored 0 of 2"),
        (409, 0, [0x0122, 0x0122], "stored 0 of 2"),
    ],
)
def test_a_save_counts_as_sent_only_if_each_object_is_there(status, stored, reasons, refusal):
    failed = [{"00081197": {"vr": "US", "Value": [reason]}} for reason in reasons]
    receipt = {"00081199": {"Value": [{}] * stored}, "00081198": {"Value": failed}}
    with (
        serving(lambda *_: Reply(status, DICOM_JSON, json.dumps(receipt).encode())) as url,
        pytest.raises(UpstreamError, match=refusal) if refusal else nullcontext(),
    ):
        RemoteArchive(Settings(url)).store([b"seg", b"sr"])


def test_a_reply_that_is_not_dicomweb_is_named_as_such(behind_relay):
    _, relay, archive = behind_relay
    relay.change = lambda *_: Reply(200, "text/html", b"<html>Log in</html>")
    with pytest.raises(UpstreamError, match="not DICOMweb"):
        archive.series({})


def test_links_in_metadata_lead_back_through_the_server(deploy, visit):
    site = deploy("orthanc")
    (case,) = site.add([visit])
    reply = site.server.get(f"/dicomweb/studies/{case.study}/series/{case.id}/metadata")
    assert site.orthanc.root not in reply.text
    pixels = reply.json()[0]["7FE00010"]["BulkDataURI"]
    assert site.server.get(pixels.removeprefix(site.server.url)).ok
