"""Miniatures of DeepLesion and of the Decathlon, in the layouts that they are distributed in."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from meaformer import InputError
from meaformer.lib.evaluation.measuring_tables import response_table
from meaformer.lib.io.data_sets import open_lesions
from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.measuring.diameters import mask_axes
from meaformer.lib.network.backbone import Backbone
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.network.imagenet import load_imagenet
from meaformer.lib.network.presets import PRESETS, Step
from meaformer.lib.training.run import Settings

HEADER = (
    "File_name,Patient_index,Study_index,Series_ID,Key_slice_index,Measurement_coordinates,"
    "Bounding_boxes,Lesion_diameters_Pixel_,Normalized_lesion_location,Coarse_lesion_type,"
    "Possibly_noisy,Slice_range,Spacing_mm_px_,Image_size,DICOM_windows,Patient_gender,"
    "Patient_age,Train_Val_Test"
)
SPLITS = (1, 1, 1, 2, 3, 3, 3, 3)
NOISY = 7


def key_slice(scan):
    k, spacing = scan.click[2], scan.volume.geometry.spacing_ijk_mm
    return scan.volume.hu[k], mask_axes(scan.mask[k], spacing[:2]), spacing


@pytest.fixture(scope="module")
def deeplesion(scans, tmp_path_factory):
    folder, rows, marks = tmp_path_factory.mktemp("DeepLesion"), [HEADER.split(",")], []
    for n, (scan, split) in enumerate(zip(scans, SPLITS, strict=False)):
        hu, axes, spacing = key_slice(scan)
        series = folder / f"Images_png/{n:06d}_01_01"
        series.mkdir(parents=True)
        Image.fromarray((hu.astype(int) + 32768).astype(np.uint16)).save(series / "057.png")
        ends, spacing = (", ".join(map(str, x.ravel())) for x in (axes + 0.5, spacing))
        rows.append([f"{series.name}_057.png", n, 1, 1, 57, ends, "", "", "", 5, int(n == NOISY)])
        rows[-1] += ["57, 57", spacing, "72, 72", "-175, 275", "F", 60, split]
        marks.append((f"{series.name}/057.png", (axes + 0.5).round(1).ravel().tolist()))
    with (folder / "DL_info.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    keys = [f"{side} recist {x}" for side in ("source", "target") for x in ("slice", "coordinate")]
    pairs = [marks[4] + marks[6], marks[6] + marks[5], marks[0] + marks[4]]
    pairs = {f"{n:04d}": dict(zip(keys, pair, strict=True)) for n, pair in enumerate(pairs)}
    (folder / "test.json").write_text(json.dumps(pairs))
    return folder


def test_deeplesion_is_read_in_hu_with_its_splits(deeplesion, scans):
    counts = [len(open_lesions(deeplesion, x)[0]) for x in ("train", "validation", "test", "all")]
    assert counts == [3, 1, 3, 7]
    case = next(iter(open_lesions(deeplesion / "DL_info.csv", "validation")[0]))
    hu, axes, _ = key_slice(scans[3])
    assert (case.name, case.site) == ("000003_01_01_057-1", "lung")
    assert (case.volume.hu == hu).all()
    assert case.recist_ij == pytest.approx(axes)


def test_the_paper_s_recipe_and_tables_run_on_deeplesion(cli, deeplesion, tmp_path):
    short = "--recipe", "paper", "--updates", 4, "--batch-size", 2, "--memory-mb", 1
    done = cli("train", "--data", deeplesion, "--out", tmp_path / "model", *short)
    assert done.status == 0, done.err
    record = Checkpoint.open(tmp_path / "model").training
    assert (record["recipe"], record["patients"]) == ("paper", 3)

    files = "--pairs", deeplesion / "test.json", "--out", tmp_path / "scores.csv"
    done = cli("evaluate", "--data", deeplesion, *files)
    assert done.status == 0, done.err
    assert "3 of 3 lesions of the test split" in done.out
    assert "on the 2 of 3 pairs" in done.out
    errors = pd.read_csv(tmp_path / "scores.csv")["regression_short_error"]
    assert f"{errors.mean():.2f}±{errors.std():.2f}" in done.out


def test_the_paper_s_schedule():
    schedule = Settings(PRESETS["paper"], as_published=True).schedule(Step.LOCATE, 1600)
    assert (schedule.updates, schedule.batch_size, schedule.generated_share) == (200 * 100, 16, 0)
    rates = [schedule.rate_at(epoch / 200, 1) for epoch in (0, 99, 100, 149, 150)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5])


def test_response_classes_follow_recist():
    lengths = {"a": (20, 20), "b": (14, 15), "c": (25, 26), "d": (24.5, 24)}
    scores = [
        {"case": x, "true_long_axis_mm": a, "long_axis_mm": b} for x, (a, b) in lengths.items()
    ]
    [(title, rows)] = response_table(scores, [("a", x) for x in "bcde"]).items()
    assert "3 of 4 pairs" in title and "66.7%" in title
    assert rows[1:] == [["PR", "0", "1", "0"], ["SD", "0", "1", "0"], ["PD", "0", "0", "1"]]


def test_imagenet_weights_fill_the_backbone(tmp_path):
    backbone = Backbone(PRESETS["paper"].architecture)
    stored = {name: torch.full(x.shape, 0.5) for name, x in backbone.state_dict().items()}
    stored["conv1.weight"] = torch.arange(3.0)[:, None, None].repeat(64, 1, 3, 3)
    save_file(stored | {"classifier.weight": torch.ones(2)}, tmp_path / "hrnet.safetensors")
    load_imagenet(backbone, tmp_path / "hrnet.safetensors")
    assert (backbone.conv1.weight[:, :3] == 1).all() and backbone.conv1.weight[:, 3:].max() < 1
    assert all((weights == 0.5).all() for weights in backbone.stage3.parameters())
    with pytest.raises(InputError, match="paper preset"):
        load_imagenet(Backbone(PRESETS["compact"].architecture), tmp_path / "hrnet.safetensors")


@pytest.mark.parametrize(
    ("described", "channel"),
    [
        ({"labels": {"0": "background", "1": "liver", "2": "cancer"}, "modality": {"0": "CT"}}, ""),
        ({"labels": {"background": 0, "kidney and masses": [1, 2], "tumor": 2}}, "_0000"),
        ({"labels": {"liver": 1, "Tumour": 2}, "channel_names": {"0": "SUV", "1": "CT"}}, "_0001"),
    ],
)
def test_a_decathlon_folder_gives_each_tumour_and_no_organ(
    cli, scans, tmp_path, described, channel
):
    (tmp_path / "dataset.json").write_text(json.dumps(described))
    for scan in scans[:2]:
        labels = scan.generous().astype(np.uint8) + scan.mask
        labels[0, 0, 0] = 2
        write_image(scan.volume, tmp_path / f"imagesTr/{scan.name}{channel}.nii.gz")
        write_mask(tmp_path / f"labelsTr/{scan.name}.nii.gz", labels, scan.volume.geometry)
    (tmp_path / "labelsTr/._junk.nii.gz").write_bytes(b"\0\5")
    (tmp_path / f"labelsTr/{scans[1].name}.nii.gz").write_bytes(b"cut short")
    bad, good = open_lesions(tmp_path, "train")[0]
    assert bad.name == scans[1].name
    assert (good.masks[0].mask() == scans[0].mask).all()
    done = cli("evaluate", "--data", tmp_path)
    assert (done.status, scans[1].name in done.err, " 3D" in done.out) == (1, True, True)
    write_mask(tmp_path / f"labelsTr/{bad.name}.nii.gz", scan.mask * 255, scan.volume.geometry)
    assert "has the value 255" in next(iter(open_lesions(tmp_path, "train")[0])).reason


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ('{"labels": {"0": "background", "1": "spleen"}}', "named as a lesion"),
        ('{"labels": {"1": "tumour"}, "modality": {"0": "FLAIR"}}', "reads CT"),
        ('{"labels": {"1": "tumour"}}', "no labelled scans"),
        ("[]", "does not list"),
        (None, "holds neither"),
    ],
)
def test_a_folder_that_is_no_ct_lesion_set_is_refused(cli, tmp_path, index, cause):
    if index:
        (tmp_path / "dataset.json").write_text(index)
    done = cli("train", "--data", tmp_path, "--out", tmp_path / "model")
    assert (done.status, cause in done.err) == (2, True), done.err
