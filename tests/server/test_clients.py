"""What Slicer and OHIF's stock panel send, and what they need back."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pydicom
import pytest

from meaformer.lib.io.images import write_image
from meaformer.lib.io.labels import LabelledLesion
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.seg import read_seg
from meaformer.lib.io.sr_writer import build_sr
from meaformer.lib.measuring.masks import measure_region
from tests.server.cases import as_file, refused, saved_labels, voxels
from tests.server.harness import wait_for


@pytest.fixture(scope="module")
def case(deploy, patient):
    return deploy("files").add(patient.visits[:1])[0]


def test_info_has_what_the_clients_read(files, tmp_path):
    info = files.server.client(tmp_path).info()
    kinds = {name: (model["type"], model["dimension"]) for name, model in info["models"].items()}
    assert kinds == {
        "meaformer": ("deepgrow", 3),
        "meaformer_slice": ("deepgrow", 2),
        "meaformer_line": ("deepgrow", 3),
        "meaformer_axes": ("deepgrow", 3),
        "longitudinal": ("segmentation", 3),
    }
    assert "config" not in info
    assert info["labels"] == sorted(info["labels"]) == list(info["models"]["meaformer"]["labels"])


def test_further_points_and_a_box_reach_the_measurer(files, case, measurer):
    i, j, k = click = case.click("liver-shrinks")
    include, exclude = [i + 4, j, k], [i - 5, j, k]
    box = (i - 12, j - 12, k - 4), (i + 12, j + 12, k + 4)
    roi = [i + 12, i - 12, j + 12, j - 12, k - 4, k + 4]
    for params, arguments in [
        (
            {"foreground": [click, click, include], "background": [exclude]},
            {"click": click, "include": [include], "exclude": [exclude]},
        ),
        ({"foreground": [], "roi": roi}, {"box": box}),
        ({"foreground": [click], "node": True}, {"click": click, "node": True}),
    ]:
        (record,) = files.server.infer(case.id, **params).json()["lesions"]
        expected = measurer.measure(case.volume, **arguments).record()
        assert {name: record[name] for name in expected} == expected


def test_two_points_are_a_recist_line_for_the_mask_and_then_for_its_axes(files, case, measurer):
    i, j, k = case.click("liver-shrinks")
    ends = [[i - 8, j - 3, k], [i + 8, j + 3, k]]
    assert "each end" in files.server.infer(case.id, "meaformer_line", foreground=ends[:1]).text
    expected = measurer.measure(case.volume, line=ends).record()
    for model in ("meaformer_line", "meaformer_axes"):
        (record,) = files.server.infer(case.id, model, foreground=ends).json()["lesions"]
        assert {name: record[name] for name in expected} == expected


def test_a_box_left_over_from_the_last_lesion_is_not_used(files, case):
    i, j, k = case.click("liver-shrinks")
    params = {"roi": [i - 12, i + 12, j - 12, j + 12, k, k], "foreground": [case.click("node")]}
    refused(files.server.infer(case.id, **params), 400, "outside the box")


def test_a_point_on_a_second_lesion_is_not_joined_to_the_first(files, case):
    points = [case.click("lung-grows"), case.click("lung-goes")]
    refused(files.server.infer(case.id, foreground=points), 400, "Point 2 is on another lesion")
    i, j, k = points[0]
    boxed = files.server.infer(case.id, foreground=points, roi=[i - 9, i + 9, j - 9, j + 9, k, k])
    refused(boxed, 400, "Point 2 is on another lesion")
    line = [[i - 4, j, k], [i + 4, j, k], points[1]]
    refused(files.server.infer(case.id, "meaformer_line", foreground=line), 400, "Point 3 is on")


def test_cleared_points_and_a_first_visit_give_an_empty_mask(files, case, tmp_path):
    client = files.server.client(tmp_path)
    for model, params in [("meaformer", {"foreground": []}), ("longitudinal", {"baseline": ""})]:
        file, reply = client.infer(model, case.id, params)
        assert (voxels(file).any(), reply["lesions"]) == (False, [])


def test_one_slice_and_the_axes_as_markups(files, case, tmp_path):
    client, points = files.server.client(tmp_path), {"foreground": [case.click("lung-grows")]}
    file, _ = client.infer("meaformer_slice", case.id, points)
    assert np.flatnonzero(voxels(file).any(axis=(1, 2))).tolist() == points["foreground"][0][2:]
    file, params = client.infer("meaformer_axes", case.id, points)
    assert file.endswith(".mrk.json")
    lines = json.loads(Path(file).read_text())["markups"]
    for line, axis in zip(lines, ("long", "short"), strict=True):
        ends = [point["position"] for point in line["controlPoints"]]
        assert np.allclose(ends, params["lesions"][0][f"{axis}_axis_ends_mm"], atol=0.01)
        assert re.search(r"axis \(\d+-\d+ mm\)$", line["name"])


def test_slicers_own_image_by_session_then_upload(folder, case, tmp_path):
    client, name = folder.server.client(tmp_path), "2: CT Thorax"
    session = client.create_session(str(case.path))["session_id"]
    assert client.get_session(session)
    points = {"foreground": [case.click("lung-grows")]}
    file, _ = client.infer("meaformer", name, points, session_id=session)
    client.remove_session(session)
    refused(folder.server.get(f"/session/{session}"), 404, "has ended")
    for _ in range(2):
        assert client.upload_image(str(case.path), name) == {"image": name}
    saved = client.save_label(name, file)
    assert (saved["lesions"][0]["origin"], saved["archived"]) == ("accepted", None)
    write_image(type(case.volume)(case.volume.hu + 1, case.volume.geometry), tmp_path / "b.nii")
    upload = {"file": ("b.nii", (tmp_path / "b.nii").read_bytes())}
    reply = folder.server.request("PUT", "/datastore/image", params={"image": name}, files=upload)
    refused(reply, 409, "Another scan")


def test_a_dicom_series_is_downloaded_on_the_grid_that_clicks_use(folder, tilted_patient, tmp_path):
    first, second = folder.add(tilted_patient.visits, feet_first=True)
    names = [
        folder.server.get("/datastore/image/info", image=x.id).json()["name"]
        for x in (first, second)
    ]
    assert names[0] != names[1]
    (tmp_path / names[0]).write_bytes(folder.server.get("/datastore/image", image=first.id).content)
    assert np.array_equal(voxels(tmp_path / names[0]), first.volume.hu)
    reply = folder.server.infer(first.id, output="dicom_seg", foreground=[first.click("node")])
    (outline,) = read_seg(pydicom.dcmread(io.BytesIO(reply.content)), first.volume)
    assert outline.region.contains_ijk(first.click("node"))


def test_an_edited_outline_is_measured_again_and_says_so(files, patient, measurer, tmp_path):
    (case,) = files.add(patient.visits[:1])
    points = {"foreground": [case.click("lung-grows")]}
    labels = voxels(files.server.client(tmp_path).infer("meaformer", case.id, points)[0])
    accepted = files.server.save(case.id, labels).json()["lesions"]
    assert files.server.save(case.id, labels).json()["lesions"] == accepted
    labels |= np.roll(labels, 1, axis=2) | np.roll(labels, 2, axis=2)
    (edited,) = files.server.save(case.id, labels).json()["lesions"]
    assert (edited["origin"], edited["model_version"]) == ("edited", measurer.version)
    assert edited["volume_mm3"] > accepted[0]["volume_mm3"]
    assert edited["tracking_uid"] == accepted[0]["tracking_uid"]


def test_a_lesion_is_known_by_name_when_slicer_renumbers_and_one_left_out_is_not_gone(
    folder, patient
):
    before, after = folder.add(patient.visits)
    names = [{"name": "lesion_01", "idx": 1}, {"name": "lesion_02", "idx": 2}]
    labels = before.labels({"lung-grows": 1, "liver-shrinks": 2})
    first = folder.server.save(before.id, labels, label_info=names).json()
    renumbered = [{"name": "lesion_02", "idx": 1}]
    second = folder.server.save(
        after.id, after.labels({"liver-shrinks": 1}), label_info=renumbered
    ).json()
    assert second["lesions"][0]["tracking_uid"] == first["lesions"][1]["tracking_uid"]
    assert [(x["id"], x["status"]) for x in second["not_measured"]] == [("L1", "not_assessed")]
    assert "by its label alone" in second["lesions"][0]["note"]
    assert second["response"]["overall"] == "NE"


def test_the_prior_is_this_patients_and_earlier(folder, patient):
    (before, after), (stranger,) = folder.add(patient.visits), folder.add(patient.visits[:1])
    for saved in (stranger, after):
        assert folder.server.save(saved.id, saved.labels({"node": 1})).json()["baseline"] is None
    refused(folder.server.infer(before.id, "longitudinal"), 400, "No earlier study")
    refused(folder.server.infer(before.id, "longitudinal", baseline=after.id), 400, "after this")
    refused(folder.server.infer(after.id, "longitudinal", baseline=stranger.id), 400, "another")


def test_plain_files_get_a_patient_and_a_date_from_their_info(files, patient):
    before, after = files.add(patient.visits)
    for visit in (before, after):
        info = {"info": json.dumps({"PatientID": before.id, "StudyDate": str(visit.truth.date)})}
        assert files.server.request("PUT", f"/datastore/image/info?image={visit.id}", data=info).ok
        saved = files.server.save(visit.id, visit.labels({"lung-grows": 1})).json()
    assert saved["baseline"] == before.id
    refused(files.server.infer(before.id, "longitudinal", baseline=after.id), 400, "after this")


def test_a_stock_datastores_labels_are_read_and_a_replaced_scan_gets_none(files, patient, tmp_path):
    (case,) = files.add(patient.visits[:1])
    labels, geometry = case.labels({"node": 3}), case.volume.geometry
    write_mask(files.folder / f"labels/final/{case.id}.nii.gz", labels, geometry)
    assert np.array_equal(saved_labels(files.server, case.id, tmp_path), labels)
    assert not any("labels" in x for x in files.server.client(tmp_path).datastore()["objects"])
    assert files.server.request("DELETE", f"/datastore/label?id={case.id}&tag=final").ok
    refused(files.server.get("/datastore/label", label=case.id), 404, "no such label")
    assert files.server.save(case.id, labels).ok
    write_image(type(case.volume)(patient.visits[1].volume.hu, geometry), case.path)
    refused(files.server.get("/datastore/label", label=case.id), 409, "has changed")


def test_calipers_from_another_tool_stay_as_drawn(folder, patient):
    (case,) = folder.add(patient.visits[:1])
    drawn = measure_region(case.truth.lesions["lung-grows"].region)
    report = build_sr(case.volume, [LabelledLesion(drawn, "Theirs")])
    (case.path / "report.dcm").write_bytes(as_file(report))
    info = wait_for(lambda: folder.server.get("/datastore/label/info", label=case.id), "the index")
    (lesion,) = info.json()["lesions"]
    assert (lesion["name"], lesion["origin"]) == ("Theirs", "proposed")
    assert lesion["long_axis_mm"] == pytest.approx(drawn.long_axis_mm, abs=0.02)
