import pytest

from meaformer.lib.io.images import read_image
from meaformer.lib.io.labels import Identity, LabelledLesion
from meaformer.lib.io.seg_writer import build_seg
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.patient import COARSE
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
        "changed": write_studies(folder / "studies", "changed", shape_kji=COARSE),
        **{
            name: write_studies(folder / "studies", name, visits=4, shape_kji=COARSE)
            for name in ("revised", "gapped", "mixed")
        },
        "shortened": write_studies(folder / "studies", "shortened", shape_kji=COARSE),
        "emptied": write_studies(folder / "studies", "emptied", shape_kji=COARSE),
        "marked": write_studies(folder / "studies", "marked", visits=1, shape_kji=COARSE),
    }
    (marked,) = patients["marked"]
    theirs = LabelledLesion(measure_region(marked.region("node")), "Theirs")
    seg = build_seg(read_image(marked.folder), [theirs], Identity())
    seg.Manufacturer = "Another tool"
    seg.save_as(folder / "studies/theirs.dcm")
    with running_server(folder / "studies", folder / "workspace") as server:
        yield server, patients


@pytest.fixture(scope="session")
def server(clinic):
    return clinic[0]


@pytest.fixture(scope="session")
def panel_of(clinic):
    server, patients = clinic
    return lambda patient, visit=0, start="saved": Panel(server, patients[patient][visit], start)
