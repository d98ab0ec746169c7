"""Several processes, and more data than memory."""

import mmap
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.tables import write_table
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import PRESETS, Step
from meaformer.lib.training import shelf
from meaformer.lib.training.feed import Feed
from meaformer.lib.training.samples import Sample
from meaformer.lib.training.schedule import Schedule
from tests.server.harness import free_port


def test_two_processes_make_the_update_that_one_makes(scans, tmp_path):
    rows = []
    for scan in scans[:2]:
        write_image(scan.volume, tmp_path / f"{scan.name}.nii")
        write_mask(tmp_path / f"{scan.name}-mask.nii", scan.mask, scan.volume.geometry)
        click = " ".join(map(str, scan.click))
        rows.append([scan.name, scan.name, f"{scan.name}.nii", click, f"{scan.name}-mask.nii"])
    write_table(tmp_path / "t.csv", ["case", "patient", "image", "click", "mask"], rows)
    # The first update has a rate of 0, and an odd batch gives the processes unequal shares.
    train = ["train", "--table", tmp_path / "t.csv", "--updates", 2, "--batch-size", 5]
    train += ["--learning-rate", 1, "--full-precision", "--hold-out", 0, "--device", "cpu"]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2]
    launch += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    # Another number of threads rounds differently, which Muon magnifies in a small batch.
    env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    for name, before in (("one", []), ("two", launch)):
        command = [sys.executable, *before, "-m", "meaformer", *train, "--out", tmp_path / name]
        done = subprocess.run(
            list(map(str, command)), env=os.environ | env, capture_output=True, text=True
        )
        assert (done.returncode, done.stdout.count("Wrote model")) == (0, 1), done.stderr

    torch.manual_seed(0)
    first = MeaFormer(PRESETS["compact"], Step.OUTLINE).state_dict()
    one, two = (Checkpoint.open(tmp_path / name).weights(Step.OUTLINE) for name in ("one", "two"))
    for kind in ("weight", "running_var"):
        names = [name for name in one if name.endswith(kind)]
        update = np.concatenate([(one[name] - first[name].numpy()).ravel() for name in names])
        apart = np.concatenate([(one[name] - two[name]).ravel() for name in names])
        print(kind, np.linalg.norm(apart) / np.linalg.norm(update))
        assert np.linalg.norm(apart) < 0.02 * np.linalg.norm(update)


def flat_samples(count):
    """Each of its own size and density."""
    samples = []
    for n in range(count):
        label = np.pad(np.full((10, 10), 255, np.uint8), 10 + n)
        hu = np.full(label.shape, 300 + n, np.int16)
        samples.append(Sample("p", hu, np.ones(2), label, np.full_like(label, 255), 1))
    return samples


def test_samples_past_the_memory_lie_on_disk_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "FILE_BYTES", 2**13)
    samples, kept_on = flat_samples(9), shelf.Shelf(tmp_path, 8000)
    kept = list(map(kept_on.keep, samples))
    assert [isinstance(one.hu.base, mmap.mmap) for one in kept] == [False] * 2 + [True] * 7
    for one, original in zip(kept, samples, strict=True):
        assert (one.hu == original.hu).all() and (one.label == original.label).all()
    relabelled = kept_on.relabelled(kept[-1], replace(kept[-1], label=samples[-1].trust))
    assert isinstance(relabelled.label.base, mmap.mmap) and relabelled.label.all()
    assert not list(tmp_path.iterdir())


def test_data_too_large_for_the_device_all_gets_its_turn():
    samples, seen = flat_samples(10), set()
    whole_bytes = 4 * sum(sample.hu.size for sample in samples)
    feed = Feed(MeaFormer(PRESETS["compact"], Step.OUTLINE), samples, Schedule(4, 0), 2**14)
    assert feed._bank._tensors["pixels"].nbytes < whole_bytes / 2
    torch.manual_seed(0)
    for update in range(12):
        feed.prepare(update)
        rows = feed._bank.draw(40)
        hu = feed._bank.look_up(rows, torch.zeros(40, 1, 1, 2))[:, 0].flatten()
        assert (rows["size_ij"][:, 0] == 30 + 2 * (hu - 300)).all()
        seen.update(hu.tolist())
    assert seen == set(range(300, 310))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_captured_update_fine_tunes_from_parts(tmp_path):
    from meaformer.lib.training import run

    start, losses = Checkpoint.open(), []
    settings = run.Settings(start=start, updates=60, device="cuda", memory_mb=1)
    model = run.train(flat_samples(60), tmp_path, settings, lambda *told: losses.append(told[2]))
    assert model.version != start.version
    assert len(set(losses)) == len(losses) > 1
