import pytest

from meaformer.lib.phantoms.courses import EVERY_EVENT
from tests.browser.driver import CHROMIUM, chromium, viewer_at
from tests.server.harness import free_port, running_server
from tests.viewer.patients import write_studies


@pytest.fixture(scope="module")
def browser(need):
    need(CHROMIUM, "Chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def other_origin():
    """Where a site's own OHIF will be."""
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture(scope="session")
def clinic(tmp_path_factory, other_origin):
    """A server on a DICOM folder, and its patients. No two tests save to the same one."""
    folder = tmp_path_factory.mktemp("browser")
    studies = folder / "studies"
    patients = {
        "ANNA": write_studies(studies, "ANNA"),
        "OTHER": write_studies(studies, "OTHER", seed=1, visits=1, descending=True),
        "EVENTS": write_studies(studies, "EVENTS", courses=EVERY_EVENT),
        "SAVED": write_studies(studies, "SAVED", visits=1, feet_first=True),
    }
    with running_server(studies, folder / "workspace", "--allow-origin", other_origin) as server:
        yield server, patients


@pytest.fixture
def viewer(browser, clinic):
    with viewer_at(browser, clinic[0].url) as viewer:
        yield viewer
