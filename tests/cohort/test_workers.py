import socket

import dask
import pytest
from distributed import LocalCluster

from benchmarks.cohort import LOOPBACK
from meaformer import InputError
from meaformer.lib.cohort import workers


def test_a_local_worker_that_dies_costs_only_its_own_job(tmp_path):
    mark = str(tmp_path / "tried")
    die = "__import__('os')._exit(1)"
    dies_once = f"'' if __import__('os').path.exists({mark!r}) else (open({mark!r}, 'w'), {die})"
    jobs = ["''", die, dies_once, "'refused'", "'' * 2"]
    ended = dict(workers.run_locally(eval, jobs, 2))
    assert [ended[job] for job in jobs] == ["", workers.DIED, "", "refused", ""]


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No Dask scheduler answers at {address}"):
            list(workers.run_on_cluster(eval, ["''"], address, print))


def test_a_job_that_kills_dask_workers_does_not_fail_the_one_that_waited_behind_it(tmp_path):
    jobs = ["(__import__('time').sleep(0.5), __import__('os')._exit(1))", "''"]
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=1, threads_per_worker=1, local_directory=tmp_path, **LOOPBACK
        ) as cluster,
    ):
        ended = dict(workers.run_on_cluster(eval, jobs, cluster.scheduler_address, print))
    assert [ended[job] for job in jobs] == [workers.DIED, ""]
