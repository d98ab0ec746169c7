import json
import os
import sys
from contextlib import suppress

import psutil

from meaformer import Measurer
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.server.remeasuring import KEPT
from tests.server.harness import running_server, wait_for

UPDATES = 70
TRAINING_S = 600


def worker_of(server):
    """The background process, which is seen to stand back and then excused from it."""
    [worker] = wait_for(psutil.Process(server.process.pid).children, "the worker")
    wait_for(lambda: worker.nice() == 19, "the worker to stand back")
    if sys.platform == "linux":
        wait_for(lambda: worker.num_threads() > 1, "the worker to take its orders")
        # On a machine that is busy with other work it would hardly run.
        with suppress(OSError):
            os.sched_setscheduler(worker.pid, os.SCHED_OTHER, os.sched_param(0))
            os.setpriority(os.PRIO_PROCESS, worker.pid, 0)
    return worker


def ended(server, job="train"):
    def state():
        state = server.get(f"/{job}/").json()
        return state["status"] != "RUNNING" and state

    return wait_for(state, f"the end of {job}", TRAINING_S)


def click(server, scan, image=None):
    return server.infer(image or scan.name, foreground=[scan.click]).json()["lesions"][0]


def describe(server, image, **info):
    given = {"params": {"image": image}, "data": {"info": json.dumps(info)}}
    assert server.request("PUT", "/datastore/image/info", **given).status_code == 200


def outline(server, scan, **params):
    return server.infer(scan.name, output="image", **{"foreground": [scan.click]} | params).content


def accept(server, scan, **params):
    """Save the model's own answer."""
    assert server.save(scan.name, outline(server, scan, **params), "l.nii.gz").status_code == 200


def test_saved_labels_start_a_training_whose_model_goes_live_and_can_be_rolled_back(
    scans, studies, tmp_path, cli
):
    options = "--retrain-after", len(scans), "--retrain-updates", UPDATES
    workspace, shipped = tmp_path / "workspace", Checkpoint.open().version
    with running_server(studies, workspace, *options) as server:
        client, before = server.client(tmp_path), click(server, scans[0], "unread")
        accept(server, scans[0])
        for scan in scans[1:]:
            assert not client.train_status(check_if_running=True)
            assert server.save(scan.name, scan.generous()).status_code == 200
        worker_of(server)
        assert client.train_status(check_if_running=True)
        result = ended(server)["result"]
        assert result["outcome"] == "promoted", result

        after = click(server, scans[0], "unread")
        assert after["model_version"] == result["version"] != shipped
        assert after["volume_mm3"] > before["volume_mm3"]
        assert click(server, scans[0]) == before
        stats = client.info()["train_stats"]["meaformer"]
        assert stats["best_metric"] == result["scores"]["agreement"]
        data = server.get("/models/").json()["versions"][result["version"]]["data"]
        assert scans[0].name in data["training"]
        assert len(data["gate"]) == 5
        assert not set(data["gate"]) & set(data["training"])

        assert "promoted" in cli("models", "--workspace", workspace).out
        assert cli("models", "rollback", "--workspace", workspace).status == 0
        assert click(server, scans[0], "unread") == before


def test_a_training_can_be_stopped_and_one_on_scrambled_labels_is_refused(scans, studies, tmp_path):
    with running_server(studies, tmp_path / "workspace") as server:
        client, before = server.client(tmp_path), click(server, scans[0], "unread")
        for seed, scan in enumerate(scans):
            assert server.save(scan.name, scan.scrambled(seed)).status_code == 200
        assert server.request("POST", "/train/meaformer", json={"updates": -1}).status_code == 400
        assert client.train_start("meaformer", {"max_epochs": 3})["status"] == "RUNNING"
        assert server.request("POST", "/train/meaformer").status_code == 429
        assert client.train_stop()["status"] == "STOPPED"
        assert not psutil.Process(server.process.pid).children()

        client.train_start(None, {"meaformer": {"updates": UPDATES // 2}})
        worker_of(server)
        assert ended(server)["result"]["outcome"] == "refused"
        assert click(server, scans[0], "unread") == before


def test_it_waits_for_enough_patients_and_says_so(scans, studies, tmp_path):
    with running_server(studies, tmp_path / "workspace", "--retrain-after", 2) as server:
        for scan in scans[:4]:
            server.save(scan.name, scan.generous())
        wait_for(lambda: "2 of the 5 needed" in server.get("/train/").json()["detail"], "the words")
        assert not psutil.Process(server.process.pid).children()


def test_a_patient_keeps_their_model_until_all_visits_are_remeasured(
    scans, studies, other_model, tmp_path, cli
):
    first, second = scans[0], scans[6]
    workspace, shipped = tmp_path / "workspace", Checkpoint.open().version

    def saved(scan):
        return server.get("/datastore/label/info", label=scan.name, tag="final").json()

    with running_server(studies, workspace) as server:
        for scan, date in ((first, "2024-01-01"), (second, "2024-03-01")):
            describe(server, scan.name, PatientID="P", StudyDate=date)
        accept(server, first)
        assert cli("models", "use", other_model.folder, "--workspace", workspace).status == 0
        assert click(server, first, "unread")["model_version"] == other_model.version
        assert click(server, second)["model_version"] == shipped
        server.save(second.name, second.generous())
        edited = saved(second)["lesions"][0]

        reply = server.request("POST", "/models/remeasure", params={"image": second.name})
        assert reply.json() == {"version": other_model.version, "remeasured": 1, "kept": 1}
        [again] = saved(first)["lesions"]
        assert (again["model_version"], again["origin"]) == (other_model.version, "proposed")
        [kept] = saved(second)["lesions"]
        assert kept == edited | {"model_version": None, "note": f"{edited['note']} {KEPT}"}
        assert click(server, second)["model_version"] == other_model.version


def test_a_second_model_cannot_be_saved_into_a_patients_visits(
    scans, studies, other_model, tmp_path, cli
):
    first, second = scans[0], scans[6]
    with running_server(studies, tmp_path / "workspace") as server:
        accept(server, first)
        cli("models", "use", other_model.folder, "--workspace", tmp_path / "workspace")
        linked = {"name": "l.nii.gz", "baseline": first.name}
        reply = server.save(second.name, outline(server, second), **linked)
        assert (reply.status_code, "with this baseline" in reply.text) == (409, True)
        i, j, k = second.click
        corrected = outline(server, second, background=[[i + 2, j, k]])
        assert server.save(second.name, corrected, **linked).status_code == 409

        unnamed = server.infer(second.name, foreground=[second.click], baseline=first.name).json()
        assert unnamed["lesions"][0]["model_version"] == Checkpoint.open().version

        named = {"params": {"image": first.name}, "data": {"info": '{"PatientID": "P"}'}}
        assert server.request("PUT", "/datastore/image/info", **named).status_code == 409
        describe(server, second.name, PatientID="P")
        again = outline(server, second, baseline=first.name)
        [lesion] = server.save(second.name, again, **linked).json()["lesions"]
        assert lesion["model_version"] == Checkpoint.open().version
        reply = server.request("POST", "/models/remeasure", params={"image": second.name})
        assert reply.json()["remeasured"] == 2


def test_remeasuring_repeats_the_readers_corrections_and_line(
    scans, studies, other_model, tmp_path, cli
):
    corrected, lined = scans[:2]

    def remeasured(scan):
        server.request("POST", "/models/remeasure", params={"image": scan.name})
        return server.get("/datastore/label/info", label=scan.name, tag="final").json()["lesions"]

    with running_server(studies, tmp_path / "workspace") as server:
        i, j, k = corrected.click
        taken_out = [[i + 2, j, k]]
        accept(server, corrected, background=taken_out)
        i, j, k = lined.click
        ends = [[i - 14, j, k], [i + 14, j, k]]
        accept(server, lined, foreground=ends, line=True)
        cli("models", "use", other_model.folder, "--workspace", tmp_path / "workspace")
        newer = Measurer(other_model.folder)
        expected = newer.measure(corrected.volume, corrected.click, exclude=taken_out)
        assert remeasured(corrected)[0]["long_axis_mm"] == round(expected.long_axis_mm, 2)
        expected = newer.measure(lined.volume, line=ends)
        assert remeasured(lined)[0]["long_axis_mm"] == round(expected.long_axis_mm, 2)


def test_scoring_lets_the_strategy_choose_and_the_worker_ends_with_the_server(
    scans, studies, tmp_path
):
    with running_server(studies, tmp_path / "workspace") as server:
        client = server.client(tmp_path)
        assert {"random", "uncertainty"} <= client.info()["strategies"].keys()
        for scan in scans[:-3]:
            server.save(scan.name, scan.mask)
        describe(server, "unread", clicks=[scans[0].click])
        assert server.request("POST", "/scoring/uncertainty").json()["status"] == "RUNNING"
        worker_of(server)
        assert ended(server, "scoring")["result"]["scored"] == 4
        chosen = [client.next_sample("uncertainty", {}) for _ in range(4)]
        assert {one["id"] for one in chosen} == {"unread", *(scan.name for scan in scans[-3:])}
        assert chosen[0]["uncertainty"] == max(one["uncertainty"] for one in chosen) > 0

        describe(server, "unread", clicks=[scans[0].click])
        assert (
            server.request("POST", "/scoring/uncertainty?run_sync=true").json()["result"]["scored"]
            == 1
        )

        client.train_start("meaformer", {})
        worker = worker_of(server)
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE, "the worker's end", 30)
