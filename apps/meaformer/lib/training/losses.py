"""The paper's objective, its equation 1."""

import torch
from monai.losses import DiceLoss
from torch import Tensor
from torch.nn import functional

from meaformer.lib.training.batches import Batch
from meaformer.lib.training.randomness import bell, pixel_centers

WEIGHTS = {
    "segmentation": 1,
    "heatmap": 10,
    "regression": 1,
    "heatmap_consistency": 0.01,
    "boundary_consistency": 0.01,
}
# Smoothing by a few pixels lets an empty answer to an empty slice score well.
_iou_loss = DiceLoss(jaccard=True, soft_label=True, reduction="none", smooth_nr=4, smooth_dr=4)


def total_loss(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS[name] * value for name, value in terms.items()]).sum()


def loss_terms(maps: Tensor, keypoints: Tensor, batch: Batch, sigma_px: float) -> dict[str, Tensor]:
    """Each unweighted term, for the two outputs of `MeaFormer.forward`."""
    logits, heatmaps, final = maps[:, 0], maps[:, 1:], keypoints[:, -1]
    size, is_second_step = maps.shape[-1], final.shape[1] == 4
    wanted = nearest_order(batch.keypoints, final) if is_second_step else batch.keypoints
    gaussians = bell(_squared_px(wanted, size) / (2 * sigma_px**2))
    per_sample = {
        "heatmap": (heatmaps - gaussians).square().mean((1, 2, 3)),
        # Every decoder layer counts: all but the last are the auxiliary losses.
        "regression": (keypoints - wanted[:, None]).abs().mean((2, 3)).sum(1),
    }
    if is_second_step:
        per_sample["heatmap_consistency"] = heatmap_consistency(heatmaps, final)
        per_sample["boundary_consistency"] = boundary_consistency(logits, final)
    terms = {name: (value * batch.keypoint_weight).mean() for name, value in per_sample.items()}
    return {"segmentation": segmentation_loss(logits, batch.mask, batch.trust), **terms}


def segmentation_loss(logits: Tensor, mask: Tensor, trust: Tensor) -> Tensor:
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, mask, trust)
    iou = _iou_loss((logits.sigmoid() * trust)[:, None], (mask * trust)[:, None]).mean()
    return cross_entropy + iou


def nearest_order(endpoints: Tensor, predicted: Tensor) -> Tensor:
    """No order of an axis's two ends survives rotation, so take the cheaper for each axis."""
    pairs, guess = endpoints.unflatten(1, (2, 2)), predicted.detach().unflatten(1, (2, 2))
    kept, swapped = ((order - guess).abs().sum((2, 3), True) for order in (pairs, pairs.flip(2)))
    return pairs.where(kept <= swapped, pairs.flip(2)).flatten(1, 2)


def heatmap_consistency(heatmaps: Tensor, keypoints: Tensor) -> Tensor:
    """`[B]`: how far from 1 each heatmap is at its regressed keypoint, read bilinearly."""
    at = (2 * keypoints - 1).reshape(-1, 1, 1, 2)
    values = functional.grid_sample(heatmaps.flatten(0, 1)[:, None], at, align_corners=False)
    return (values.reshape(keypoints.shape[:2]) - 1).abs().mean(1)


def boundary_consistency(logits: Tensor, keypoints: Tensor) -> Tensor:
    """`[B]`: each keypoint's distance in pixels to the predicted boundary; 0 for an empty mask.

    The distance is unsigned, since a mask's own distance transform is zero on one whole side.
    """
    inside = (logits.detach() >= 0).float()[:, None]
    rim = (inside * functional.max_pool2d(1 - inside, 3, 1, 1)).bool()
    distances = (_squared_px(keypoints, logits.shape[-1]) + 0.01).sqrt()
    nearest = distances.where(rim, 1e4).amin((2, 3))
    return (nearest * rim.any((2, 3))).mean(1)


def _squared_px(keypoints: Tensor, size: int) -> Tensor:
    """`[B, K, S, S]`: each pixel's squared distance to each keypoint."""
    offsets = (pixel_centers(size, keypoints.device) - keypoints[..., None]) * size
    x, y = offsets.square().unbind(2)
    return x[..., None, :] + y[..., None]
