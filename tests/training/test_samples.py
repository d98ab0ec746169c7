from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from meaformer import generate_patient
from meaformer.lib.io.lesion_table import Case, LesionTable
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.diameters import mask_axes
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.network.export import load_network
from meaformer.lib.network.presets import PRESETS, Step
from meaformer.lib.phantoms.patient import COARSE
from meaformer.lib.training.bank import Bank
from meaformer.lib.training.batches import make_batch
from meaformer.lib.training.loop import ROUNDS_AT
from meaformer.lib.training.pseudo_masks import next_round
from meaformer.lib.training.randomness import pixel_grid
from meaformer.lib.training.samples import samples_of

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def solid_samples():
    visit = generate_patient(shape_kji=COARSE).visits[0]
    truth = visit.lesions["liver-shrinks"]
    return samples_of(Case("a", "p", visit.volume, truth.click_ijk, masks=(truth.region,)))


@pytest.mark.parametrize("side_mm", [40, 150, 400])
def test_training_and_measuring_cut_the_same_crop(solid_samples, side_mm):
    sample = solid_samples[3]
    bank = Bank([sample], CPU)
    rows = bank.draw(1)
    positions_mm = ((pixel_grid(128, CPU) - 0.5) * side_mm)[None]
    trained_on = torch.nn.functional.avg_pool2d(bank.look_up(rows, positions_mm), 2)[0, 0]
    crop = Crop(rows["center_ij"][0].numpy(), side_mm, sample.spacing_mm)
    assert np.abs(crop.sample(sample.hu, 64) - trained_on.numpy()).mean() < 1


def test_a_solid_mask_gives_slices_side_views_and_the_empty_slices_past_its_ends(solid_samples):
    assert sum(sample.absent for sample in solid_samples) == 2
    assert len({sample.hu.shape for sample in solid_samples}) > 1
    assert not any(sample.is_weak for sample in solid_samples)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("step", Step)
def test_a_batch_s_clicks_and_keypoints_lie_on_its_masks(solid_samples, preset, step):
    torch.manual_seed(0)
    present = [sample for sample in solid_samples if not sample.absent]
    batch = make_batch(Bank(present, CPU), PRESETS[preset], step, 12, 0.25)
    assert batch.image.isfinite().all()
    nearest = batch.image[:, 5].flatten(1).max(1)
    under_click = batch.mask.flatten(1).gather(1, nearest.indices[:, None])[nearest.values > 0]
    assert under_click.mean() > 0.8
    for mask, keypoints in zip(batch.mask > 0.5, batch.keypoints, strict=True):
        if mask.any():
            pixels = (mask.nonzero().flip(1) + 0.5) / len(mask)
            if step is Step.LOCATE:
                pixels = torch.stack(pixels.aminmax(dim=0))
            assert torch.cdist(keypoints, pixels).amin(1).max() < 0.15


@pytest.mark.parametrize("weak", ["recist_ij", "box_ij"])
def test_pseudo_mask_rounds_improve_on_the_ellipse(real_data, weak):
    """On nodules that the network has not trained on, with their masks reduced to weak labels."""
    cases = LesionTable(real_data / "lesions/dev.csv", with_truth=True)
    samples, truths = [], []
    for case in islice((case for case in cases if case.source == "lidc"), 60):
        truth = np.mean([mask.mask()[0] for mask in case.masks], axis=0) >= 0.5
        axes = mask_axes(truth, case.volume.geometry.spacing_ijk_mm[:2])
        box = np.array([axes.min(axis=(0, 1)), axes.max(axis=(0, 1))])
        label = {weak: axes if weak == "recist_ij" else box}
        samples += samples_of(replace(case, masks=(), **label), whole_slices=True)
        truths.append(truth)

    def error(samples):
        pairs = zip((sample.label > 127 for sample in samples), truths, strict=True)
        return np.mean([(a ^ b).sum() / (a.sum() + b.sum()) for a, b in pairs])

    network, ellipses = load_network(Checkpoint.open(), Step.OUTLINE), error(samples)
    for _ in ROUNDS_AT:
        samples = next_round(network, samples)
    assert error(samples) < 0.9 * ellipses


def test_rounds_leave_a_reader_s_mask_alone(solid_samples):
    after = next_round(load_network(Checkpoint.open(), Step.OUTLINE), solid_samples)
    assert all(new is old for new, old in zip(after, solid_samples, strict=True))
