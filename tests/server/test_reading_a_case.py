"""Click, save, reopen and track, through the client that 3D Slicer uses."""

import json
import shutil
import subprocess

import highdicom as hd
import numpy as np
import pytest

from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.sr import read_sr
from tests.server.cases import archived, voxels

STORED = {
    "ascending": {},
    "descending": {"descending": True},
    "feet first": {"feet_first": True},
    "tilted": {},
    "without optional tags": {"bare": True},
}
NAMES = [{"name": "Liver <VII>", "idx": 5}, {"name": "lesion_02", "idx": 2}]


@pytest.mark.parametrize(
    ("kind", "stored"),
    [("files", "ascending"), *((kind, how) for kind in ("folder", "orthanc") for how in STORED)],
)
def test_click_save_reopen_and_track(
    deploy, kind, stored, patient, tilted_patient, measurer, tmp_path, need
):
    site = deploy(kind)
    visits = (tilted_patient if stored == "tilted" else patient).visits
    baseline, followup = site.add(visits, **STORED[stored])
    client = site.server.client(tmp_path)

    click = baseline.click("lung-grows")
    points = {"foreground": [click], "background": [], "result_extension": ".nrrd"}
    file, params = client.infer("meaformer", baseline.id, points)
    expected = measurer.measure(baseline.volume, click)
    assert np.array_equal(voxels(file), expected.mask())
    assert params["lesions"][0]["long_axis_mm"] == pytest.approx(expected.long_axis_mm, abs=0.02)

    labels = 2 * voxels(file) + baseline.labels({"liver-shrinks": 5})
    write_mask(tmp_path / "label.nii.gz", labels, baseline.volume.geometry)
    client.save_label(baseline.id, str(tmp_path / "label.nii.gz"), params={"label_info": NAMES})
    assert np.array_equal(voxels(client.download_label(baseline.id, "final")), labels)
    before = site.server.get("/datastore/label/info", label=baseline.id).json()
    assert [(x["name"], x["origin"], x["model_version"]) for x in before["lesions"]] == [
        ("lesion_02", "accepted", measurer.version),
        ("Liver <VII>", "drawn", None),
    ]
    assert before["lesions"][0]["long_axis_mm"] == params["lesions"][0]["long_axis_mm"]

    choice = {"baseline": baseline.id} if kind == "files" else {}
    file, params = client.infer("longitudinal", followup.id, choice | {"result_extension": ".nrrd"})
    found = voxels(file)
    assert found[*followup.click("lung-grows")[::-1]] == 2
    assert found[*followup.click("liver-shrinks")[::-1]] == 5
    assert list(params["label_names"].values()) == [1, 2, 3, 4, 5]
    after = json.loads(json.dumps(client.save_label(followup.id, file)))
    assert after["baseline"] == baseline.id
    assert {x["origin"] for x in after["lesions"]} == {"accepted"}
    assert after["response"]["overall"] in ("SD", "PR")
    uids = [[lesion["tracking_uid"] for lesion in read["lesions"]] for read in (before, after)]
    assert uids[0] == uids[1]

    if kind != "files":
        assert after["archived"]
        need(shutil.which("dciodvfy"), "dciodvfy, from dicom3tools")
        check_archive(site, baseline, labels, before, tmp_path)
        check_archive(site, followup, found, after, tmp_path)


def check_archive(site, case, labels, read, folder):
    (seg,), (sr,) = (archived(site.dicomweb, case.study, kind) for kind in ("SEG", "SR"))
    for dataset in (seg, sr):
        dataset.save_as(folder / "object.dcm")
        verdict = subprocess.run(["dciodvfy", folder / "object.dcm"], capture_output=True)
        assert b"Error" not in verdict.stderr
    planes = hd.seg.Segmentation.from_dataset(seg).get_pixels_by_source_instance(
        [header.SOPInstanceUID for header in case.volume.dicom.headers],
        assert_missing_frames_are_empty=True,
    )
    assert np.array_equal(planes @ [x["label_value"] for x in read["lesions"]], labels)
    for lesion, segment, axes in zip(
        read["lesions"], seg.SegmentSequence, read_sr(sr, case.volume), strict=True
    ):
        assert segment.TrackingUID == axes.tracking_uid == lesion["tracking_uid"]
        assert segment.SegmentLabel == lesion["name"]
        length_mm = axes.measurement.long_axis.length_mm
        assert length_mm == pytest.approx(lesion["long_axis_mm"], abs=0.02)
