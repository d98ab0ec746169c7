import numpy as np
import pytest
import torch

from meaformer.lib.measuring.diameters import lengths, mask_axes
from meaformer.lib.training import losses
from meaformer.lib.training.batches import Batch
from meaformer.lib.training.keypoints import box_corners, recist_endpoints
from meaformer.lib.training.randomness import pixel_grid

GRID = pixel_grid(64, torch.device("cpu"))
DISC = (0.25 - (GRID - 0.5).norm(dim=-1))[None] * 64
ENDS = torch.tensor([[[0.25, 0.5], [0.75, 0.5], [0.5, 0.25], [0.5, 0.75]]])


def descend(loss_of, keypoints):
    keypoints = keypoints.clone().requires_grad_()
    loss_of(keypoints).sum().backward()
    return keypoints.detach() - 0.005 * keypoints.grad.sign()


def test_heatmap_consistency_draws_keypoints_to_their_peaks():
    heatmaps = (-((GRID - ENDS[:, :, None, None]) * 64).square().sum(-1) / 18).exp()
    moved = descend(lambda points: losses.heatmap_consistency(heatmaps, points), ENDS + 0.03)
    assert (moved - ENDS).abs().max() < 0.026


@pytest.mark.parametrize("radius", [0.15, 0.35])
def test_boundary_consistency_draws_keypoints_to_the_edge_from_either_side(radius):
    start = 0.5 + (ENDS - 0.5) * radius / 0.25
    moved = descend(lambda points: losses.boundary_consistency(DISC, points), start)
    assert (((moved - 0.5).norm(dim=-1) - 0.25).abs() < 0.097).all()


def test_boundary_consistency_skips_an_empty_mask():
    assert losses.boundary_consistency(DISC - 100, ENDS) == 0


def test_the_order_of_an_axis_s_ends_does_not_matter():
    maps, keypoints = torch.randn(1, 5, 64, 64), (ENDS + 0.02)[:, None].repeat(1, 2, 1, 1)

    def terms(order):
        batch = Batch(
            maps, (DISC > 0).float(), torch.ones(1, 64, 64), ENDS[:, order], torch.ones(1)
        )
        return losses.loss_terms(maps, keypoints, batch, 2)

    assert terms([0, 1, 2, 3]) == terms([1, 0, 3, 2]) == terms([0, 1, 3, 2])
    assert terms([0, 1, 2, 3]).keys() == losses.WEIGHTS.keys()
    assert terms([2, 3, 0, 1])["regression"] > 5 * terms([0, 1, 2, 3])["regression"]


def test_ignored_pixels_get_no_gradient():
    logits, trust = torch.zeros(1, 64, 64, requires_grad=True), (DISC.abs() > 3).float()
    losses.segmentation_loss(logits, (DISC > 0).float(), trust).backward()
    assert ((logits.grad != 0) == trust.bool()).all()


@pytest.mark.parametrize("angle", [0, 0.5, 1.2, 2.4])
def test_training_keypoints_agree_with_the_measured_axes(angle):
    x, y = (GRID - 0.5).unbind(-1)
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    mask = (u / 0.3) ** 2 + (v / 0.17) ** 2 < 1
    found = recist_endpoints(mask[None]).reshape(2, 2, 2).numpy() * 64
    assert lengths(found) == pytest.approx(lengths(mask_axes(mask.numpy(), [1, 1])), abs=1)
    rows, columns = mask.nonzero().T
    corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (box_corners(mask[None]).flatten() * 64).tolist() == corners
