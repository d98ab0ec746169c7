import json
import shutil

import pytest

from meaformer import InputError
from meaformer.infers.models import Measurers
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.training import registry as registry_module
from meaformer.lib.training.registry import Registry
from tests.retraining.sites import shifted_model


@pytest.fixture
def registry(tmp_path):
    registry = Registry(tmp_path)
    registry.start_with(Checkpoint.open(), chosen=False)
    return registry


def test_use_and_rollback_walk_the_history(cli, registry, other_model, tmp_path):
    shipped, where = Checkpoint.open().version, ("--workspace", tmp_path)
    assert "No model was live before" in cli("models", "rollback", *where).err
    assert cli("models", *where, "use", other_model.folder).status == 0
    assert cli("models", "use", "shipped", *where).status == 0
    assert cli("models", "use", other_model.version.partition("-")[2][:6], *where).status == 0
    assert f"{other_model.version} | live" in cli("models", "list", *where).out
    assert [registry.rollback() for _ in range(3)] == [shipped, other_model.version, shipped]
    assert cli("models", "use", "../nothing", *where).status == 2
    assert "holds no models" in cli("models", "--workspace", tmp_path / "none").err


def test_an_upgrade_replaces_the_shipped_model_but_not_the_site_s(registry, other_model, tmp_path):
    shipped, trained = Checkpoint.open(), shifted_model(tmp_path / "trained", 2)
    registry.start_with(other_model, chosen=False)
    assert registry.live == other_model.version
    registry.add(trained, {"outcome": "promoted"})
    registry.use(trained.version)
    registry.start_with(shipped, chosen=False)
    assert registry.live == trained.version
    assert Measurers(None, "cpu", tmp_path).get(other_model.version).version == other_model.version
    registry.start_with(other_model, chosen=True)
    assert registry.live == other_model.version


def test_a_damaged_or_overtaken_candidate_does_not_go_live(registry, other_model):
    live = registry.live
    registry.add(other_model, {"outcome": "promoted"})
    with pytest.raises(InputError, match="changed during training"):
        registry.use(other_model.version, only_in_place_of="compact-earlier")
    (registry.folder / other_model.version / "outline.safetensors").write_text("cut short")
    with pytest.raises(InputError, match="damaged"):
        registry.use(other_model.version)
    assert registry.live == live


def test_a_damaged_copy_does_not_shut_out_the_whole_model(registry, other_model, tmp_path):
    copy = shutil.copytree(other_model.folder, tmp_path / "copy")
    (copy / "outline.onnx").write_text("cut short")
    with pytest.raises(InputError, match="Copy the model again"):
        registry.add(Checkpoint.open(copy), {"outcome": "given"})
    registry.add(other_model, {"outcome": "given"})
    registry.use(other_model.version)
    assert registry.live == other_model.version


def test_only_weights_that_were_never_live_are_dropped(
    registry, other_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(registry_module, "UNUSED_WEIGHTS_KEPT", 1)
    registry.add(other_model, {"outcome": "promoted"})
    registry.use(other_model.version)
    registry.rollback()
    for n in (2, 3):
        registry.add(shifted_model(tmp_path / str(n), n), {"outcome": "refused"})
    kept = [bool(registry.checkpoint(version)) for version in registry.records()]
    assert kept == [True, True, False, True]


def test_no_weights_go_with_a_lost_live_json(registry, other_model, tmp_path, monkeypatch):
    monkeypatch.setattr(registry_module, "UNUSED_WEIGHTS_KEPT", 1)
    registry.add(other_model, {"outcome": "promoted"})
    registry.use(other_model.version)
    (registry.folder / "live.json").unlink()
    registry.start_with(Checkpoint.open(), chosen=False)
    registry.add(shifted_model(tmp_path / "2", 2), {"outcome": "refused"})
    assert registry.checkpoint(other_model.version)


def test_a_missing_pinned_model_or_a_newer_format_is_refused(registry, tmp_path):
    with pytest.raises(InputError, match="compact-gone is missing"):
        Measurers(None, "cpu", tmp_path).get("compact-gone")
    (registry.folder / "live.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="newer MeaFormer"):
        registry.rollback()
