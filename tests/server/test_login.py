"""Tokens, OpenID Connect, and the two ways to start the server."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import rsa

import meaformer
from meaformer.server.access import MAX_UPLOAD_BYTES, Gate
from meaformer.server.login import Login
from meaformer.server.settings import Settings
from tests.server.cases import refused
from tests.server.harness import answers, free_port, running_server, wait_for
from tests.server.relay import Reply, serving

TOKEN = "0123456789abcdef"
PAGE = {"Accept": "text/html"}
OHIF = "https://ohif.example"


@pytest.fixture(scope="module")
def locked(deploy, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("locked") / "workspace"
    options = "--allow-host", "ct.example", "--allow-origin", OHIF
    with running_server(
        deploy("files").folder, workspace, *options, MEAFORMER_TOKEN=TOKEN
    ) as server:
        yield server


@pytest.mark.parametrize("options", [("--host", "0.0.0.0"), ("--allow-host", "ct.example")])
def test_another_address_needs_a_login(cli, tmp_path, options):
    outcome = cli("serve", "--studies", tmp_path, "--workspace", tmp_path / "w", *options)
    assert (outcome.status, "MEAFORMER_TOKEN" in outcome.err) == (2, True)


def test_a_short_token_and_a_missing_folder_are_refused(cli, tmp_path, monkeypatch):
    arguments = "serve", "--studies", tmp_path / "typo", "--workspace", tmp_path / "w"
    assert "typo is not a folder" in cli(*arguments).err
    monkeypatch.setenv("MEAFORMER_TOKEN", "1234")
    assert "too easy to guess" in cli(*arguments).err


def test_a_connection_to_another_address_is_refused_however_the_server_was_started():
    from starlette.responses import Response
    from starlette.testclient import TestClient

    gate = Gate(Response(), Settings(""), Login(Settings(""), ""))
    for address, status in (("127.0.0.1", 200), ("192.0.2.7", 403)):
        in_process = TestClient(gate, base_url=f"http://{address}")
        assert in_process.get("/", headers={"Host": "localhost"}).status_code == status


def test_every_route_needs_the_token(locked):
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    routes = locked.request("GET", "/openapi.json", headers=bearer).json()["paths"]
    calls = [(method, path) for path in routes for method in routes[path] if "auth" not in path]
    assert len(calls) > 15
    for method, path in [*calls, ("GET", "/ohif/"), ("GET", "/auth/token/valid")]:
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}0"}):
            assert locked.request(method, path, headers=headers).status_code == 401
    assert locked.request("GET", "/info/", headers=bearer | {"Host": "ct.example"}).ok
    assert (
        locked.request("GET", "/info/", headers=bearer | {"Host": "x.example"}).status_code == 403
    )


def test_slicer_logs_in_and_its_saves_carry_the_name(locked, files, patient, tmp_path):
    (case,) = files.add(patient.visits[:1])
    client = locked.client(tmp_path, "claimed")
    assert client.auth_enabled()
    client.update_auth(client.auth_token("Ann", TOKEN))
    assert client.auth_valid_token()
    file, _ = client.infer("meaformer", case.id, {"foreground": [case.click("lung-grows")]})
    assert client.save_label(case.id, file)["reader"] == "Ann"
    form = {"username": "Ann", "password": "guess"}
    refused(locked.request("POST", "/auth/token", data=form), 401, "token as the password")


def test_a_browser_logs_in_and_comes_back(locked):
    with requests.Session() as browser:
        asked = browser.get(f"{locked.url}/datastore/?output=all", headers=PAGE)
        assert asked.headers["WWW-Authenticate"].startswith("Basic")
        assert "objects" in browser.get(asked.url, auth=("Bo", TOKEN)).json()
        assert browser.get(f"{locked.url}/auth/token/valid").json() == {"username": "Bo"}
    away = {"params": {"then": "//elsewhere.example"}, "allow_redirects": False}
    assert (
        locked.request("GET", "/auth/login", auth=("Bo", TOKEN), **away).headers["Location"] == "/"
    )


def test_a_named_origin_may_call(locked):
    asking = {"Origin": OHIF, "Access-Control-Request-Method": "PUT"}
    allowed = locked.request("OPTIONS", "/datastore/label", headers=asking).headers
    assert allowed["Access-Control-Allow-Origin"] == OHIF
    headers = {"Origin": OHIF, "Authorization": f"Bearer {TOKEN}"}
    assert locked.request("GET", "/info/", headers=headers).ok


def test_a_body_past_the_limit_is_refused(files):
    claimed = {"Content-Type": "multipart/form-data; boundary=b"}
    request = requests.Request("PUT", f"{files.server.url}/datastore/label?image=clear", claimed)
    prepared = request.prepare()
    prepared.headers["Content-Length"] = str(MAX_UPLOAD_BYTES + 1)
    with requests.Session() as session:
        refused(session.send(prepared), 413, "1,024 MiB")
    chunks, kind = (b" " * 2**20 for _ in range(33)), {"Content-Type": "application/json"}
    reply = files.server.request("POST", "/activelearning/random", data=chunks, headers=kind)
    refused(reply, 413, "32 MiB")


def test_openid_connect(files, tmp_path):
    key, stranger = (rsa.generate_private_key(65537, 2048) for _ in range(2))

    def token(signer=key, **claims):
        usual = {"iss": issuer, "sub": "1", "aud": "meaformer", "exp": time.time() + 600}
        return jwt.encode(
            usual | {"preferred_username": "cy"} | claims, signer, "RS256", {"kid": "k"}
        )

    def provider(method, path, headers, body):
        form = dict(parse_qsl(body.decode()))
        granted = form.get("password") == "pw" or (
            form.get("code") == "c" and "code_verifier" in form
        )
        places = {"jwks_uri": "keys", "token_endpoint": "token", "authorization_endpoint": "page"}
        public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
        answer = {
            "/keys": {"keys": [public | {"kid": "k"}]},
            "/token": {"id_token": token()} if granted else {"error": "invalid_grant"},
        }.get(path, {"issuer": issuer} | {x: f"{issuer}/{place}" for x, place in places.items()})
        return Reply(200, "application/json", json.dumps(answer).encode())

    with (
        serving(provider) as issuer,
        running_server(files.folder, tmp_path / "workspace", "--oidc-issuer", issuer) as server,
        requests.Session() as browser,
    ):

        def who(bearer):
            headers = {"Authorization": f"Bearer {bearer}"}
            return (
                server.request("GET", "/auth/token/valid", headers=headers).json().get("username")
            )

        assert who(token()) == who(token(aud="account", azp="meaformer")) == "cy"
        unsigned = jwt.encode({"iss": issuer, "sub": "1", "aud": "meaformer"}, None, "none")
        bad = [token(stranger), token(aud="other"), token(exp=1), token(iss="x"), unsigned, "x"]
        assert {who(bearer) for bearer in bad} == {None}
        assert who(server.client(tmp_path).auth_token("cy", "pw")["access_token"]) == "cy"

        page = browser.get(f"{server.url}/auth/token/valid", headers=PAGE).url
        asked = dict(parse_qsl(urlsplit(page).query))
        assert (
            browser.get(asked["redirect_uri"], params={"code": "c", "state": "x"}).status_code
            == 401
        )
        back = browser.get(asked["redirect_uri"], params={"code": "c", "state": asked["state"]})
        assert back.json() == {"username": "cy"}


def test_monai_labels_own_launcher(files, patient, tmp_path):
    """With the command line of docs/server.md."""
    (case,), port = files.add(patient.visits[:1]), free_port()
    app = tmp_path / "app"  # The launcher writes into the app's folder.
    app.mkdir()
    (app / "main.py").symlink_to(Path(meaformer.__file__).with_name("main.py"))
    command = [sys.executable, "-m", "monailabel.main", "start_server", "--app", app]
    command += ["--studies", files.folder, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--uvicorn_app", "meaformer.server.api:app", "--conf", "workspace", tmp_path / "w"]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(command, env=environment, cwd=tmp_path) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_for(lambda: process.poll() is not None or answers(url), "the launcher")
            form = {"params": json.dumps({"foreground": [case.click("lung-grows")]})}
            reply = requests.post(f"{url}/infer/meaformer?image={case.id}&output=json", form)
            assert reply.json()["lesions"][0]["status"] == "ok"
        finally:
            process.kill()
    assert case.id not in (app / "logs/app.log").read_text()
