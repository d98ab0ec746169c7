"""What a user gets outside the checkout: the wheel, its requirements and the containers' setup."""

import ast
import json
import sys
from importlib.metadata import packages_distributions
from pathlib import Path
from zipfile import ZipFile

import pytest
import requests
import yaml
from hatchling.builders.wheel import WheelBuilder
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.server.harness import HAS_ORTHANC, running_orthanc

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "apps/meaformer"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wheel"))
    [path] = WheelBuilder(str(ROOT)).build(directory=folder, versions=["standard"])
    with ZipFile(path) as opened:
        yield opened


@pytest.fixture(scope="module")
def requirements(wheel):
    [name] = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    return Metadata.from_email(wheel.read(name)).requires_dist


def names_with(requirements, extra):
    wanted = (x for x in requirements if not x.marker or x.marker.evaluate({"extra": extra}))
    return {canonicalize_name(x.name) for x in wanted}


def imported_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_the_wheel_holds_every_file_of_the_package(wheel):
    """Hatchling drops whatever .gitignore matches, without a word."""
    left_by_monai_label = [PACKAGE / name for name in ("bin", "logs", "model")]
    files = {
        path.relative_to(PACKAGE.parent).as_posix()
        for path in PACKAGE.rglob("[!.]*.*")
        if path.suffix != ".pyc" and not any(map(path.is_relative_to, left_by_monai_label))
    }
    assert {Path(name).suffix for name in files} >= {".safetensors", ".onnx", ".html", ".js"}
    assert files - set(wheel.namelist()) == set()


def test_whatever_a_module_imports_is_required_by_its_extra(wheel, requirements):
    providers, lacking = packages_distributions(), set()
    for name in (name for name in wheel.namelist() if name.endswith(".py")):
        in_engine = name.split("/")[1] in ("lib", "cli")
        extra = "cluster" if "/cohort/" in name else "" if in_engine else "server"
        declared = names_with(requirements, extra)
        for module in set(imported_by(wheel.read(name))) - {"meaformer", *sys.stdlib_module_names}:
            if declared.isdisjoint(map(canonicalize_name, providers[module])):
                lacking.add((name, module))
    assert not lacking, sorted(lacking)


def test_the_pinned_list_meets_the_requirements(requirements):
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    for wanted in requirements:
        if not wanted.marker or wanted.marker.evaluate({"extra": "dev"}):
            assert versions[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_the_containers_answer_on_loopback_and_have_no_default_secret():
    for service in yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        secrets = [x for name, x in service["environment"].items() if "USERNAME" not in name]
        assert secrets and all(x.startswith("${") and ":?" in x for x in secrets)


def test_the_containers_orthanc_wants_its_password(need, tmp_path, monkeypatch):
    need(HAS_ORTHANC, "Orthanc and its DICOMweb plugin")
    monkeypatch.setenv("ORTHANC_PASSWORD", "0123456789abcdef")
    settings = json.loads((ROOT / "docker/orthanc.json").read_text())
    settings |= dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(tmp_path))
    with running_orthanc(tmp_path, **settings | {"RemoteAccessAllowed": False}) as orthanc:
        logins = (None, ("orthanc", "orthanc"), ("meaformer", "0123456789abcdef"))
        replies = [requests.get(f"{orthanc.url}/studies", auth=login) for login in logins]
    assert [reply.status_code for reply in replies] == [401, 401, 200]
