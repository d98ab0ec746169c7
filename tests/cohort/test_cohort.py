import json
import random
import re
import shutil

import pytest

from benchmarks.cohort import (
    COLUMNS,
    results,
    run_losing_a_worker,
    two_dask_workers,
    write_patient,
)
from meaformer.lib.cohort import run
from meaformer.lib.cohort.receipts import read_finished
from meaformer.lib.io.tables import write_table
from meaformer.lib.network.checkpoint import SHIPPED
from meaformer.lib.response import Criteria, Protocol
from tests.report.chromium import opened
from tests.response.test_tables import READS, rows

AWKWARD_ID = "=../<i>x</i>"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """One patient responds, one progresses, one was clicked, and two cannot be tracked."""
    folder = tmp_path_factory.mktemp("trial")
    scans = [row for seed in range(3) for row in write_patient(folder, seed)]
    scans[4][0] = scans[5][0] = AWKWARD_ID
    (folder / "damaged.nii").write_bytes(b"not an image")
    scans += [["damaged", "", "damaged.nii", "1 2 3"], ["misdated", "x", "a.nii", "1 2 3"]]
    write_table(folder / "patients.csv", COLUMNS, scans)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        run.run_cohort(folder / "patients.csv", folder / "local", workers=2)
    return folder


def test_each_patient_has_a_folder_and_failures_are_isolated(trial):
    summary = {row["patient"]: row for row in rows(trial / "local/summary.csv")}
    assert "damaged.nii" in summary.pop("damaged")["status"]
    assert "line 9" in summary.pop("misdated")["status"]
    assert list(summary) == [f"'{AWKWARD_ID}", "PHANTOM-0000", "PHANTOM-0001"]
    assert [row["best_overall"] for row in summary.values()][1:] == ["PR", "PD"]
    assert {path.name for path in trial.iterdir() if path.is_dir()} <= {"local"}
    visits = [
        visit
        for row in summary.values()
        for visit in json.loads((trial / "local" / row["folder"] / "tracking.json").read_text())[
            "visits"
        ]
    ]
    assert [(row["date"], row["reason"]) for row in rows(trial / "local/responses.csv")] == [
        (visit["date"], visit["reason"]) for visit in visits
    ]
    assert [row["organ"] for row in rows(trial / "local/lesions.csv")] == ["lung", "liver"] * 6


def test_a_patient_with_no_follow_up_is_a_case_to_review(trial, tmp_path, monkeypatch):
    (trial / "alone.csv").write_text(
        "\n".join((trial / "patients.csv").read_text().splitlines()[:2])
    )
    monkeypatch.setattr(run, "run_locally", lambda work, jobs, _: ((j, work(j)) for j in jobs))
    [result] = run.run_cohort(trial / "alone.csv", tmp_path)
    assert "no follow-up" in result.review[0]


def test_the_sdtm_export_gives_the_same_responses(trial, cli, tmp_path):
    out = trial / "local"
    cli("response", out / "tr.csv", "--tu", out / "tu.csv", "--out", tmp_path / "again.csv")
    overall = [row["RSSTRESC"] for row in rows(out / "rs.csv") if row["RSTESTCD"] == "OVRLRESP"]
    again = [row["overall"] for row in rows(tmp_path / "again.csv") if row["overall"]]
    assert again == overall
    assert overall[1:] == ["PR", "PD"]
    assert {row["provisional"] for row in rows(tmp_path / "again.csv") if row["overall"]} == {"yes"}


def test_dask_gives_the_same_results_though_a_worker_is_killed(trial, tmp_path):
    with two_dask_workers(tmp_path) as client:
        command = run_losing_a_worker(client, trial / "patients.csv", tmp_path / "out", after=1)
        _, said = command.communicate()
    assert command.returncode == 1
    assert said.count(b"' failed: ") == 2
    assert results(tmp_path / "out") == results(trial / "local")


def test_only_what_changed_is_redone(trial, cli, tmp_path, monkeypatch):
    out = shutil.copytree(trial / "local", tmp_path / "out")

    def redone(*options):
        """Who is sent to a worker, which here does nothing."""
        sent = []
        monkeypatch.setattr(
            run, "run_locally", lambda _, jobs, __: ((j, sent.append(j.patient.id)) for j in jobs)
        )
        outcome = cli("cohort", trial / "changed.csv", "--out", out, *options)
        return set(sent) - {"damaged"}, outcome

    table = (trial / "patients.csv").read_text()
    (trial / "changed.csv").write_text(table)
    sent, outcome = redone()
    assert (sent, outcome.status, "Up to date: 3" in outcome.err) == (set(), 1, True)
    assert rows(out / "responses.csv") == rows(trial / "local/responses.csv")

    model = shutil.copytree(SHIPPED, tmp_path / "model")
    assert not redone("--model", model)[0]
    stored = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(stored | {"version": "another"}))
    assert len(redone("--model", model)[0]) == 3
    shutil.copytree(SHIPPED, model, dirs_exist_ok=True)
    weights = (model / "locate.safetensors").read_bytes()
    (model / "locate.safetensors").write_bytes(weights[:-2] + bytes([weights[-2] ^ 1, weights[-1]]))
    assert len(redone("--model", model)[0]) == 3
    (model / "outline.onnx").unlink()
    assert redone("--model", model)[1].status == 2

    (trial / "changed.csv").write_text(table.replace("2024-03-11", "2024-03-12", 1))
    (out / "PHANTOM-0001/tracking.json").write_text("{}")
    assert redone()[0] == {"PHANTOM-0000", "PHANTOM-0001"}
    assert {row["patient"] for row in rows(out / "responses.csv")} == {f"'{AWKWARD_ID}"}

    (out / "PHANTOM-0001/receipt.json").write_text('{"format": 2}')
    assert "A newer MeaFormer wrote" in redone()[1].err


def test_a_readers_sign_off_is_not_tracked_over(trial, cli, tmp_path):
    out = shutil.copytree(trial / "local", tmp_path / "out")
    path = out / "PHANTOM-0000/tracking.json"
    signed = path.read_text().replace('"provisional": true', '"provisional": false')
    path.write_text(signed)
    assert "holds a reader's work" in cli("cohort", trial / "patients.csv", "--out", out).err
    assert path.read_text() == signed


def test_the_users_own_table_is_not_replaced(trial, cli, tmp_path):
    (tmp_path / "lesions.csv").write_text("mine")
    assert "would replace" in cli("cohort", trial / "patients.csv", "--out", tmp_path).err
    assert (tmp_path / "lesions.csv").read_text() == "mine"


def test_a_readers_tables_and_tracking_are_not_lost_to_a_later_run(trial, cli, tmp_path):
    out = shutil.copytree(trial / "local", tmp_path / "out")
    scan = trial / rows(trial / "patients.csv")[0]["image"]
    refused = cli("track", scan, scan, "--click", "1,2,3", "--out", out / "PHANTOM-0000")
    assert "would replace your results" in refused.err
    (tmp_path / "reads.csv").write_text(READS)
    cli("response", tmp_path / "reads.csv", "--out", out / "responses.csv")
    assert "would replace" in cli("cohort", trial / "patients.csv", "--out", out).err
    assert rows(out / "responses.csv")[0]["patient"] == "007"


def test_damaged_results_are_redone_and_never_misread(trial, tmp_path):
    folder = shutil.copytree(trial / "local/PHANTOM-0000", tmp_path / "copy")
    fingerprint = json.loads((folder / "receipt.json").read_text())["fingerprint"]

    def read():
        finished = read_finished(folder, fingerprint, "A", Criteria.RECIST, Protocol())
        return finished and vars(finished)

    right, chance = read(), random.Random(0)
    assert right
    for path in (folder / "receipt.json", folder / "tracking.json"):
        text = path.read_text()
        tokens = list(re.finditer(r'"[^"]*"|[\w.]+|\S', text))
        for token in chance.sample(tokens, 100):
            other = chance.choice(["", "null", "-1", "0.5", '"x"', "[]", "{}", "NaN", "[" * 5000])
            path.write_text(text[: token.start()] + other + text[token.end() :])
            assert read() in (None, right)
        path.write_text(text)
    (folder / "visit-1-mask.nii.gz").unlink()
    assert read() is None


@pytest.mark.browser
def test_the_page_links_to_the_reports_and_lists_the_failures(trial, need):
    with opened(trial / "local/index.html", need) as page:
        for plot in ("#waterfall", "#spider", ".swimmer"):
            assert page.locator(f"{plot} a").count() == 3
        assert page.get_by_role("row").filter(has_text="Failed").count() == 2
        page.locator("#waterfall a").filter(has_text=AWKWARD_ID).locator("rect").click()
        page.wait_for_url("**/report.html")
        assert page.title() == f"Tumour response: {AWKWARD_ID}"
