import csv
import json

import pytest
from PIL import Image

from meaformer import read_image
from meaformer.lib.io.masks import read_mask


def click_on(visit, name):
    return ",".join(map(str, visit.lesions[name].click_ijk))


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_measure_gives_json_a_table_masks_and_pictures(cli, scan, measurer, tmp_path):
    visit, folder = scan
    clicks = ["--click", click_on(visit, "lung-grows"), "--click", click_on(visit, "node")]
    done = cli(
        "measure", folder / "dicom", *clicks, "--node", 2, "--out", tmp_path, "--json", "--dicom"
    )
    assert done.status == 0
    printed, rows = json.loads(done.out), rows_of(tmp_path / "measurements.csv")
    assert [row["status"] for row in rows] == ["ok", "ok"]
    assert all(set(row) <= set(record) for row, record in zip(rows, printed, strict=True))

    volume = read_image(folder / "dicom")
    node = measurer.measure(volume, visit.lesions["node"].click_ijk, node=True)
    assert float(rows[1]["short_axis_mm"]) == pytest.approx(node.short_axis_mm, abs=0.01)
    assert (read_mask(tmp_path / rows[1]["mask"], volume.geometry) == node.mask()).all()
    assert Image.open(tmp_path / rows[1]["picture"]).size == (512, 512)
    assert {"seg.dcm", "sr.dcm"} < {path.name for path in tmp_path.iterdir()}


def test_dicom_and_nifti_give_the_same_summary(cli, scan):
    visit, folder = scan
    click = click_on(visit, "liver-shrinks")
    dicom, nifti = (
        cli("measure", folder / name, "--click", click) for name in ("dicom", "scan.nii")
    )
    assert dicom.out == nifti.out
    assert "90% intervals" in dicom.out


def test_boxes_lines_and_corrections_reach_their_lesions(cli, scan, tmp_path):
    visit, folder = scan
    i, j, k = visit.lesions["liver-shrinks"].click_ijk
    box, line = f"{i - 14},{j - 14},{i + 14},{j + 14},{k}", f"{i - 11},{j},{k},{i + 11},{j},{k}"
    prompts = ["--box", box, "--line", line, "--exclude", f"2:{i},{j + 7},{k}"]
    assert cli("measure", folder / "scan.nii", *prompts, "--out", tmp_path).status == 0
    masks = [read_mask(tmp_path / f"lesion-{n}-mask.nii.gz", visit.volume.geometry) for n in (1, 2)]
    assert [mask[k, j, i] for mask in masks] == [1, 1]
    assert [mask[k, j + 7, i] for mask in masks] == [1, 0]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--click", "900,1,1"], "Lesion 2: The click point 900,1,1 is outside"),
        (["--click", "128,5,60"], "air around the patient"),
        (["--click", "1,2"], "Give 3 numbers"),
        (["--node", "4"], "no lesion 4"),
        (["--model", "nowhere"], "no readable model.json"),
        (["--device", "abacus"], "not available"),
        (["--dicom"], "DICOM"),
    ],
)
def test_refused_input_exits_2_and_writes_nothing(cli, scan, tmp_path, extra, cause):
    visit, folder = scan
    good = ["--click", click_on(visit, "lung-grows"), "--out", tmp_path / "out"]
    done = cli("measure", folder / "scan.nii", *good, *extra)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert not (tmp_path / "out").exists()


def test_one_bad_row_does_not_cost_the_others(cli, scan, tmp_path):
    visit, folder = scan
    image, click = folder / "scan.nii", click_on(visit, "lung-grows").replace(",", " ")
    lines = [
        "Case;Image;Click",
        f"../=up;{image};{click}",
        f"lost;missing.nii;{click}",
        f"far;{image};1 1 9999",
        f"far;{image};{click}",
        f"last;{image};{click}",
    ]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    done = cli("measure", "--table", tmp_path / "table.csv", "--out", tmp_path / "out")
    rows = rows_of(tmp_path / "out/measurements.csv")
    assert done.status == 1
    assert [row["status"] == "ok" for row in rows] == [True, False, False, False, True]
    assert [row["case"] for row in rows[1:]] == ["lost", "far", "far", "last"]
    assert "same case name" in rows[3]["status"]
    assert "line 3 (lost)" in done.err
    assert (tmp_path / "out" / rows[0]["mask"]).resolve().parent == tmp_path / "out"
