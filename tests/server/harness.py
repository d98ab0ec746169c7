"""Real servers on loopback, for the tests and the benchmarks."""

import json
import multiprocessing
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests

ORTHANC = shutil.which("Orthanc", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
ORTHANC_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
HAS_ORTHANC = bool(ORTHANC) and ORTHANC_PLUGIN.exists()
START_S = 120

# Importing MONAI Label takes seconds. It is done once, and each server is a fork of that.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["meaformer.server.launch"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what, limit_s=START_S):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.02)
    return value


def answers(url):
    try:
        return bool(requests.get(url, timeout=START_S).status_code)
    except requests.ConnectionError:
        return False


@dataclass
class Server:
    url: str
    workspace: Path
    log: Path
    process: multiprocessing.Process

    def request(self, method, path, **options):
        return requests.request(method, self.url + path, timeout=START_S, **options)

    def get(self, path, **query):
        return self.request("GET", path, params=query)

    def infer(self, image, model="meaformer", output="json", **params):
        query, form = {"image": image, "output": output}, {"params": json.dumps(params)}
        return self.request("POST", f"/infer/{model}", params=query, data=form)

    def save(self, image, labels, name="label.bin", tag="final", **params):
        """Save an array as OHIF does, or the bytes of a file."""
        content = labels if isinstance(labels, bytes) else np.asarray(labels, np.uint8).tobytes()
        return self.request(
            "PUT",
            "/datastore/label",
            params={"image": image, "tag": tag},
            data={"params": json.dumps(params)},
            files={"label": (name, content)},
        )

    def client(self, folder, name="reader"):
        """The client that 3D Slicer uses. It keeps what it downloads in `folder`."""
        from monailabel.client import MONAILabelClient

        return MONAILabelClient(self.url, str(folder), name)


def _serve(arguments, log, environment):
    from meaformer.cli import main

    os.environ.update(environment)
    tempfile.tempdir = None
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    main(arguments)


@contextmanager
def running_server(studies, workspace, *options, **environment):
    """`meaformer serve` in a process of its own, on a free port. It logs beside `workspace`."""
    log = workspace.with_name(f"{workspace.name}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    arguments = ["serve", "--studies", studies, "--workspace", workspace, "--port", 0]
    arguments += ["--retrain-after", 0, *options]
    process = _FORKS.Process(target=_serve, args=(list(map(str, arguments)), log, environment))
    process.start()

    def announced():
        assert process.is_alive(), log.read_text()
        return re.search(r"is at (\S+) ", log.read_text())

    try:
        url = wait_for(announced, "the server")[1]
        assert answers(f"{url}/auth/"), log.read_text()
        yield Server(url, workspace, log, process)
    finally:
        process.kill()
        process.join()


@dataclass
class Orthanc:
    root: str
    login: tuple[str, str] | None

    @property
    def url(self):
        """Its DICOMweb address."""
        return f"{self.root}/dicom-web"

    def add(self, *paths):
        """Store files, or all files under folders."""
        files = [x for path in paths for x in (path.rglob("*") if path.is_dir() else [path])]
        with requests.Session() as session:
            for file in filter(Path.is_file, files):
                reply = session.post(f"{self.root}/instances", file.read_bytes(), auth=self.login)
                reply.raise_for_status()


@contextmanager
def running_orthanc(folder, port=None, login=None, **settings):
    """An Orthanc that keeps its data in `folder`, so that it can be stopped and started again."""
    folder.mkdir(parents=True, exist_ok=True)
    port = port or free_port()
    configuration = {
        "HttpPort": port,
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "Plugins": [str(ORTHANC_PLUGIN)],
        "DicomWeb": {"Enable": True},
        "DicomServerEnabled": False,
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": bool(login),
        "RegisteredUsers": dict([login] if login else []),
        "SyncStorageArea": False,
        **settings,
    }
    (folder / "orthanc.json").write_text(json.dumps(configuration))
    with (folder / "orthanc.log").open("w") as log:
        process = subprocess.Popen([ORTHANC, folder / "orthanc.json"], stdout=log, stderr=log)
    try:
        orthanc = Orthanc(f"http://127.0.0.1:{port}", login)
        wait_for(lambda: process.poll() is not None or answers(orthanc.url), "Orthanc")
        assert process.poll() is None, (folder / "orthanc.log").read_text()
        yield orthanc
    finally:
        process.kill()
        process.wait()
