"""A restart of the server, or a new model, in the middle of a read."""

import pytest

from tests.server.cases import dicom_case, promote, refused, voxels
from tests.server.harness import running_server
from tests.viewer.panel import Panel
from tests.viewer.patients import write_studies


def outline(server, case, name, folder):
    points = {"foreground": [case.click(name)]}
    return voxels(server.client(folder).infer("meaformer", case.id, points)[0])


def test_the_models_answers_are_still_its_own_after_a_restart(patient, tmp_path):
    before, after = (
        dicom_case(visit, tmp_path / f"ct/{n}", "RESTART") for n, visit in enumerate(patient.visits)
    )
    with running_server(tmp_path / "ct", tmp_path / "workspace") as server:
        server.save(before.id, before.labels({"lung-grows": 1}))
        file, proposed = server.client(tmp_path).infer("longitudinal", after.id, {})
        clicked = outline(server, after, "liver-shrinks", tmp_path)
    with running_server(tmp_path / "ct", tmp_path / "workspace") as server:
        axes = server.infer(after.id, "meaformer_axes", "all", foreground=[])
        assert "lesion_01 (L1) long axis" in axes.text
        saved = server.save(after.id, voxels(file) + 2 * clicked).json()
    assert [lesion["origin"] for lesion in saved["lesions"]] == ["accepted", "accepted"]
    assert saved["lesions"][0]["long_axis_mm"] == proposed["lesions"][0]["long_axis_mm"]
    assert proposed["links"][0] in saved["links"]


def test_a_promotion_never_puts_two_models_in_one_visit(patient, measurer, tmp_path):
    case = dicom_case(patient.visits[0], tmp_path / "ct/stock", "STOCK")
    (study,) = write_studies(tmp_path / "ct", "PANEL", visits=1)
    with running_server(tmp_path / "ct", tmp_path / "workspace") as server:
        panel = Panel(server, study)
        panel.prompt(study.point("lung-grows"))
        first = outline(server, case, "lung-grows", tmp_path)
        promote(server, "compact-newer")

        panel.prompt(study.point("node"))
        models = [entry["outline"]["model_version"] for entry in panel.entries.values()]
        assert models == [measurer.version] * 2
        assert Panel(server, study).view["model_version"] == "compact-newer"

        second = outline(server, case, "node", tmp_path)
        refused(
            server.save(case.id, first + 2 * second),
            409,
            "another outlined L1. Run the model again",
        )
        first = outline(server, case, "lung-grows", tmp_path)
        saved = server.save(case.id, first + 2 * second).json()
        assert {lesion["model_version"] for lesion in saved["lesions"]} == {"compact-newer"}


def test_remeasuring_repeats_a_correction_made_in_the_panel(tmp_path):
    (study,) = write_studies(tmp_path / "ct", "PANEL", visits=1)
    with running_server(tmp_path / "ct", tmp_path / "workspace") as server:
        panel = Panel(server, study)
        name = panel.prompt(study.point("liver-shrinks"))
        whole = panel.lesion(name)
        rim_mm = 0.85 * whole.measurement.long_axis.ends_mm[0] + 0.15 * whole.center_mm
        panel.prompt(rim_mm, tool="exclude", id=name)
        corrected = panel.lesion(name)
        panel.save()
        promote(server, "compact-newer")
        assert server.request("POST", "/models/remeasure", params={"image": study.image}).ok
        again = Panel(server, study).lesion(name)
    assert again.model_version == "compact-newer"
    assert again.volume_mm3 == pytest.approx(corrected.volume_mm3, rel=0.001)
    assert again.volume_mm3 < 0.99 * whole.volume_mm3
