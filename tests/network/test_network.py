import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from meaformer import InputError, Measurer
from meaformer.lib.measuring.queries import Query, encode
from meaformer.lib.measuring.runtimes import LEAN_LOGIT, CpuRuntime
from meaformer.lib.network.checkpoint import SHIPPED, Checkpoint
from meaformer.lib.network.export import load_network, save_model
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import INPUT_CHANNELS, PRESETS, Step


@pytest.mark.parametrize("step", Step)
def test_the_paper_preset_has_the_papers_size_and_outputs(step):
    network = MeaFormer(PRESETS["paper"], step).eval()
    assert round(sum(weights.numel() for weights in network.parameters()) / 1e6, 1) == 18.3
    with torch.no_grad():
        maps, keypoints = network(torch.zeros(1, INPUT_CHANNELS, 256, 256))
    assert maps.shape == (1, 1 + step.keypoints, 256, 256)
    assert keypoints.shape == (1, 6, step.keypoints, 2)


def test_a_freshly_exported_model_runs_as_torch_does(tmp_path):
    shipped = Checkpoint.open()
    networks = {step: load_network(shipped, step) for step in Step}
    saved = save_model(tmp_path, networks, {}, like=None)
    assert saved.version == shipped.version
    runtime = CpuRuntime(saved)
    for step, network in networks.items():
        hu = np.random.default_rng(0).normal(60, 40, [network.shape.input_size] * 2)
        queries = [
            Query(hu.astype(np.float32), side, np.array([[0.4, 0.5]])) for side in (30, 90, 60)
        ]
        with torch.no_grad():
            maps, keypoints = network(torch.from_numpy(encode(queries)))
        answer = runtime(step, queries)[1]
        assert answer.logits == pytest.approx(maps[1, 0].numpy() + LEAN_LOGIT, abs=2e-3)
        assert answer.keypoints == pytest.approx(keypoints[1, -1].numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.json", json.dumps({"format": 2}), "Upgrade MeaFormer"),
        ("model.json", "{", "no readable model.json"),
        ("outline.safetensors", "cut short", "missing or damaged"),
        ("locate.onnx", "cut short", "does not fit its weights"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, name, content, cause):
    folder = shutil.copytree(SHIPPED, tmp_path / "model")
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        Measurer(folder, "cpu")


def test_measuring_on_a_cpu_loads_no_torch_and_sends_no_telemetry():
    script = (
        "import os, sys, meaformer; meaformer.Measurer(device='cpu');"
        "print({'torch', 'monailabel'} & set(sys.modules), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env={})
    assert run.stdout.split() == ["set()", "1"], run.stderr
