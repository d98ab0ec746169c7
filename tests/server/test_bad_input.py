"""No request is a fault of the server's. Set MEAFORMER_FUZZ_EXAMPLES for a longer search."""

import copy
import io
import json
import os
import zlib
from itertools import cycle
from random import Random

import nibabel
import numpy as np
import psutil
import pydicom
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from meaformer.lib.phantoms.patient import COARSE
from meaformer.server.access import MAX_JSON_BYTES, MAX_UPLOAD_BYTES
from meaformer.server.studies.archive import join_parts
from tests.server.cases import as_file, refused
from tests.server.harness import running_server
from tests.viewer.panel import Panel
from tests.viewer.patients import write_studies

EXAMPLES = int(os.environ.get("MEAFORMER_FUZZ_EXAMPLES", 4))
TOKEN = "a-token-of-this-test-alone"
QUICK = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
ODD_NUMBERS = [0, -1, 1, 2, 40, 255, 19_999, 2**63, 10**400, 0.5, 1e-300, 9e5, -1e308]
ODD_VALUES = {
    **dict.fromkeys((int, float), ODD_NUMBERS),
    str: [
        *("", " ", "L1", "L2", "L9", "L1.2", "L1.x", "L", "L0", "L" + "9" * 30, "..", "a/b", "\0"),
        *("\ud800", "x" * 300, "new", "target", "not_found", "disappeared", "proposed", "absent"),
    ],
    list: [[], ["L1", "L1"], ["L1", "L2"], ["L7"], [0, 0, 0], ["needs_review"]],
    bool: [True, False],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with a saved baseline and its follow-up. At the end, its log must be clean."""
    folder = tmp_path_factory.mktemp("bad-input")
    studies = write_studies(folder / "ct", "SECRET", shape_kji=COARSE)
    with running_server(folder / "ct", folder / "workspace") as server:
        before = Panel(server, studies[0])
        before.put("L1", "liver-shrinks")
        before.put("L2", "node")
        before.save()
        after = Panel(server, studies[1], "blank")
        after.put("L1", "liver-shrinks", parents=["L1"])
        yield server, before, after
        assert server.log.read_text().splitlines()[1:] == []


def assert_no_fault(reply, request):
    """Long work reports a fault inside a reply that has begun."""
    assert reply.status_code < 500 and b"The server failed" not in reply.content, request


def fuzz(url, operation, known, headers=None):
    """`known` are real values for a route's parameters, so that requests get past the look-up."""
    modes = st.sampled_from(list(GenerationMode))
    cases = modes.flatmap(lambda mode: operation.as_strategy(generation_mode=mode))

    @settings(max_examples=EXAMPLES, **QUICK)
    @given(cases, st.randoms(use_true_random=False))
    def ask(case, random):
        for part in (case.query, case.path_parameters):
            for name in sorted(known.keys() & (part or {}).keys()):
                part[name] = random.choice([*known[name], part[name]])
        (case.query or {}).pop("run_sync", None)
        assert_no_fault(case.call(url, headers=headers), case.as_curl_command())

    ask()


def operations(url, headers=None):
    described = requests.get(f"{url}/openapi.json", headers=headers).json()
    schema = schemathesis.openapi.from_dict(described)
    schema.config.update(max_redirects=5)
    return [found.ok() for found in schema.get_all_operations()]


def test_generated_requests_to_every_route(site):
    server, before, after = site
    images = [after.study.image] * 3
    series = f"studies/{before.study.uid}/series/{before.study.image}"
    known = {
        **dict.fromkeys(("image", "id"), images),
        "label": [before.study.image],
        "tag": ["final"],
        "model": ["meaformer", "meaformer_line", "meaformer_axes", "longitudinal"],
        "strategy": ["random", "uncertainty"],
        "name": ["meaformer", "uncertainty"],
        "path": ["studies", "instances", series, f"{series}/instances/1/frames/0"],
    }
    found = operations(server.url)
    prefixes = {operation.path.split("/")[1] for operation in found}
    assert prefixes >= {"train", "scoring", "models", "activelearning", "reading", "dicomweb"}
    for operation in found:
        fuzz(server.url, operation, known)
        for job in ("train", "scoring"):
            server.request("DELETE", f"/{job}/")


def test_generated_logins(tmp_path):
    (tmp_path / "ct").mkdir()
    with running_server(tmp_path / "ct", tmp_path / "workspace", MEAFORMER_TOKEN=TOKEN) as server:
        for operation in operations(server.url, {"Authorization": f"Bearer {TOKEN}"}):
            if operation.path.startswith("/auth"):
                fuzz(server.url, operation, {})


def places(value):
    """Every container in a JSON value, with each of its keys. Of a long list, only the first."""
    keys = value if isinstance(value, dict) else range(min(len(value), 4))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_real_requests_of_the_panel_with_a_value_spoilt(site):
    server, before, after = site
    point = after.study.point("liver-shrinks")
    beside = np.add(point, [15, 9, 0]).tolist()
    actions = [
        *({"type": kind, "id": "L1"} for kind in ("accept", "delete", "accept_clear", "sign_off")),
        {"type": "mark", "id": "L2", "verdict": "gone"},
        {"type": "link", "id": "L1", "parents": ["L1", "L2"]},
        {"type": "describe", "id": "L1", "name": "a", "organ": "liver", "node": True},
        {"type": "caliper", "id": "L1", "ends_mm": [point, beside, beside, point]},
        *(
            {"type": "prompt", "id": "L1", "tool": tool, "points_mm": [point, beside]}
            for tool in ("click", "exclude", "line", "split")
        ),
    ]
    picture = after.rows["L1"]["picture"] | {"outline": after.entries["L1"]["outline"]}
    requests_ = [("picture", picture), ("save", {"sheet": after.view["sheet"], "based_on": None})]
    requests_ = requests_ * 3 + [
        ("edit", {"sheet": panel.view["sheet"], "action": action})
        for panel in (before, after)
        for action in actions
    ]

    random = Random(0)
    for _ in range(25 * EXAMPLES):
        route, body = copy.deepcopy(random.choice(requests_))
        holder, key = random.choice(list(places(body)))
        # Most values of another type would get no further than the schema.
        holder[key] = random.choice([*ODD_VALUES.get(type(holder[key]), ODD_VALUES[str]), None])
        kind = {"Content-Type": "application/json"}
        reply = server.request("POST", f"/reading/{route}", data=json.dumps(body), headers=kind)
        assert_no_fault(reply, (route, body.get("action"), key, holder[key]))


def test_odd_searches_of_the_folder(site):
    server, before, _ = site
    names = ["limit", "offset", "PatientName", "StudyDate", "Rows", "ContentSequence", "-1", "1.2"]
    for path in ("studies", "series", f"studies/{before.study.uid}/instances"):
        for name, value in zip(names * 3, cycle(["[*", "-", "²", "\0", "9" * 30])):
            assert_no_fault(server.get(f"/dicomweb/{path}", **{name: value}), (path, name, value))


@pytest.fixture
def capped(site):
    """The server, with 500 MiB more than it holds already."""
    process = psutil.Process(site[0].process.pid)
    if not hasattr(process, "rlimit"):
        pytest.skip("needs Linux")
    before = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 500 * 2**20, before[1]))
    yield site
    process.rlimit(psutil.RLIMIT_DATA, before)


def test_what_is_past_a_limit_is_refused_without_being_held(capped):
    server, before, _ = capped
    image = before.study.image
    for kind, size in [("multipart/form-data; boundary=b", MAX_UPLOAD_BYTES), ("", MAX_JSON_BYTES)]:
        headers = {"Content-Type": kind, "Content-Length": str(size + 1)}
        request = requests.Request("PUT", f"{server.url}/session/").prepare()
        request.headers.update(headers)
        with requests.Session() as session:
            refused(session.send(request), 413, "over the limit")

    for shape, words in [((30000, 30000, 30000), "over the limit"), ((1024, 1024, 2000), "")]:
        header = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.int16), np.eye(4)).header
        header.set_data_shape(shape)
        header.set_data_offset(352)
        claim = ("huge.nii", header.binaryblock + bytes(1000))
        refused(server.request("PUT", "/session/", files={"files": claim}), 400, words)
        refused(server.save(image, claim[1], claim[0]), 400, words)

    sheet = copy.deepcopy(before.view["sheet"])
    whole = sheet["entries"][0]["outline"] | {"shape_kji": [300, 512, 512], "runs": [0, 300 << 18]}
    sheet["entries"] = [sheet["entries"][0] | {"id": f"L{n}", "outline": whole} for n in range(255)]
    refused(before.post("edit", sheet=sheet, action={"type": "refresh"}), 413, "over the limit")


def test_a_small_upload_that_inflates_to_gigabytes_is_not_stored(capped):
    server, before, _ = capped
    image = pydicom.dcmread(next(before.study.folder.iterdir()))
    image.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    file = as_file(image)
    meta = pydicom.dcmread(io.BytesIO(file)).file_meta
    packer = zlib.compressobj(9, wbits=-zlib.MAX_WBITS)
    zeros = packer.compress(bytes(2**22)) + packer.flush(zlib.Z_FULL_FLUSH)
    bomb = file[: 144 + meta.FileMetaInformationGroupLength] + zeros * 500 + packer.flush()
    message = join_parts([bomb], "application/dicom")
    sent = {"data": b"".join(message.body), "headers": {"Content-Type": message.content_type}}
    refused(server.request("POST", "/dicomweb/studies", **sent), 400, "past the limits")
