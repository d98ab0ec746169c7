from contextlib import ExitStack
from itertools import count

import pytest

from meaformer.lib.io.images import read_image, write_image
from meaformer.lib.phantoms.patient import generate_patient
from tests.server.cases import Case, dicom_case
from tests.server.harness import HAS_ORTHANC, running_orthanc, running_server
from tests.server.relay import running_relay

SHAPE_KJI = (64, 192, 192)
_numbers = count(1)


@pytest.fixture(scope="session")
def patient():
    return generate_patient(0, visits=2, shape_kji=SHAPE_KJI)


@pytest.fixture(scope="session")
def tilted_patient():
    return generate_patient(1, visits=2, shape_kji=SHAPE_KJI, tilt_degrees=12)


class Deployment:
    """A running server, and a way to give it studies."""

    def __init__(self, kind, folder, stack):
        self.kind, self.folder, self.orthanc = kind, folder / "studies", None
        self.folder.mkdir()
        self.temp = folder / "temp"
        self.temp.mkdir()
        if kind == "orthanc":
            self.orthanc = stack.enter_context(running_orthanc(folder / "orthanc"))
        elif kind == "files":
            (self.folder / "._junk.nii.gz").write_bytes(b"\0\5\26\7")
            write_image(
                generate_patient(shape_kji=(8, 64, 64), courses=()).visits[0].volume,
                self.folder / "clear.nii",
            )
        studies = self.orthanc.url if self.orthanc else self.folder
        places = {"TMPDIR": str(self.temp), "HOME": str(self.temp)}
        self.server = stack.enter_context(running_server(studies, folder / "workspace", **places))
        self.dicomweb = self.orthanc.url if self.orthanc else f"{self.server.url}/dicomweb"

    def add(self, visits, **how):
        """Store these visits as those of a patient whom the server has not seen."""
        name = f"SECRET-{next(_numbers)}"
        cases = []
        for n, visit in enumerate(visits):
            if self.kind == "files":
                path = self.folder / f"{name}-{n}.nii.gz"
                write_image(visit.volume, path)
                cases.append(Case(f"{name}-{n}", path, visit, read_image(path)))
            else:
                cases.append(dicom_case(visit, self.folder / f"{name}-{n}", name, **how))
            if self.orthanc:
                self.orthanc.add(cases[-1].path)
        return cases


@pytest.fixture(scope="session")
def deploy(tmp_path_factory, need):
    """The server over `files`, a DICOM `folder` or `orthanc`. Tests share it, but no patient."""
    running = {}
    with ExitStack() as stack:

        def deploy(kind):
            need(HAS_ORTHANC or kind != "orthanc", "Orthanc and its DICOMweb plugin")
            if kind not in running:
                running[kind] = Deployment(kind, tmp_path_factory.mktemp(kind), stack)
            return running[kind]

        yield deploy


@pytest.fixture(params=["folder", "orthanc"])
def dicom(request, deploy):
    return deploy(request.param)


@pytest.fixture
def files(deploy):
    return deploy("files")


@pytest.fixture
def folder(deploy):
    return deploy("folder")


@pytest.fixture
def has_orthanc(need):
    need(HAS_ORTHANC, "Orthanc and its DICOMweb plugin")


@pytest.fixture
def case(dicom, patient):
    return dicom.add(patient.visits[:1])[0]


@pytest.fixture(scope="session")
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
