import pytest

from meaformer.lib.phantoms.courses import EVERY_EVENT
from tests.server.harness import running_server
from tests.viewer.panel import Panel
from tests.viewer.patients import write_studies


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("panel")
    patients = {
        "plain": write_studies(folder / "studies", "plain"),
        "eventful": write_studies(folder / "studies", "eventful", courses=EVERY_EVENT),
        "unsaved": write_studies(folder / "studies", "unsaved", visits=1, feet_first=True),
        "changed": write_studies(folder / "studies", "changed"),
    }
    with running_server(folder / "studies", folder / "workspace") as server:
        yield server, patients


@pytest.fixture(scope="session")
def server(clinic):
    return clinic[0]


@pytest.fixture(scope="session")
def panel_of(clinic):
    server, patients = clinic
    return lambda patient, visit=0, start="saved": Panel(server, patients[patient][visit], start)
