import shutil

import pandas as pd
import pytest

from meaformer import InputError, Measurer
from meaformer.lib.io.lesion_table import LesionTable
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.training import loop, run
from meaformer.lib.training.samples import samples_of


class Killed(Exception):
    pass


def test_train_learns_from_all_three_kinds_of_truth_and_scores_held_out_patients(
    cli, scan, tmp_path
):
    visit, folder = scan
    short = ["--updates", 6, "--batch-size", 4, "--hold-out", 0.4]
    done = cli(
        "train", "--table", folder / "lesions.csv", "--out", tmp_path, "--from", "shipped", *short
    )
    assert done.status == 0, done.err
    assert "of the patients held out" in done.out
    trained = Measurer(tmp_path, "cpu")
    assert trained.checkpoint.training["from"] == Checkpoint.open().version != trained.version
    assert 0 < trained.checkpoint.training["patients"] < 4
    truth = visit.lesions["lung-grows"]
    long_mm = trained.measure(visit.volume, truth.click_ijk).long_axis_mm
    assert long_mm == pytest.approx(truth.long_axis_mm, rel=0.2)

    again = cli("train", "--table", folder / "lesions.csv", "--out", tmp_path, *short)
    assert (again.status, "already holds a model" in again.err) == (2, True)


def test_a_killed_run_resumes_to_the_same_weights(scan, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "UPDATES_BETWEEN_REPORTS", 3)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    samples = [s for case in LesionTable(scan[1] / "lesions.csv", True) for s in samples_of(case)]
    settings = run.Settings(updates=12, batch_size=4, device="cpu")
    reports = []

    def kill(step, done, loss):
        raise Killed

    whole = run.train(samples, tmp_path / "whole", settings, lambda *report: reports.append(report))
    with pytest.raises(Killed):
        run.train(samples, tmp_path / "cut", settings, kill)
    with pytest.raises(InputError, match="other data or settings"):
        run.train(samples[1:], tmp_path / "cut", settings, kill)
    progress = shutil.copytree(tmp_path / "cut", tmp_path / "damaged") / "unfinished"
    (progress / "outline.safetensors").write_text("cut short")
    with pytest.raises(InputError, match="is damaged"):
        run.train(samples, progress.parent, settings, kill)
    later = []
    resumed = run.train(samples, tmp_path / "cut", settings, lambda *report: later.append(report))
    assert resumed.version == whole.version
    assert later == reports[1:]


def test_evaluate_prints_each_head_and_writes_each_lesion(cli, scan, tmp_path):
    done = cli("evaluate", "--table", scan[1] / "lesions.csv", "--out", tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert done.status == 0
    assert all(word in done.out for word in ("Heatmap", "Regression", "Fused", "Readers' Dice"))
    assert f"{scores['fused_long_error'].mean():.2f}" in done.out
    assert scores["dice_3d"].notna().tolist() == [True, False, False, True]
    assert scores["fused_long_error"].notna().tolist() == [True, True, False, True]


def test_the_shipped_model_meets_its_figures_on_real_lesions(cli, real_data, tmp_path):
    done = cli("evaluate", "--table", real_data / "lesions/dev.csv", "--out", tmp_path / "dev.csv")
    assert done.status == 0, done.err
    sources = dict(list(pd.read_csv(tmp_path / "dev.csv").groupby("source")))
    lidc, deep = sources["lidc"], sources["deeplesion"]
    assert lidc["dice"].mean() >= 0.85
    assert lidc["fused_long_error"].mean() < lidc["readers_long_error"].mean()
    assert deep["fused_long_error"].mean() <= 4.0
    assert deep["fused_long_error"].median() <= 1.5
    assert abs(deep["signed_long_error"].median()) <= 1
    assert sources["msd-lung"]["dice_3d"].mean() >= 0.74
    assert 0.85 <= pd.concat(sources)["interval_covers"].mean() <= 0.95
