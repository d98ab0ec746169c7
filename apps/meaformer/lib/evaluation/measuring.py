"""One lesion's errors against its readers, by the paper's metrics."""

from itertools import combinations
from typing import Any

import numpy as np

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.core.region import Region
from meaformer.lib.io.lesion_table import Case
from meaformer.lib.measuring.diameters import lengths
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.training.samples import weak_label_in_view

HEADS = ("heatmap", "segmentation", "regression", "fused")
Score = dict[str, Any]


def dice(one: Region, other: Region) -> float:
    return float(2 * one.shared_voxels(other) / (one.voxels.sum() + other.voxels.sum()))


def readers_diameters_mm(case: Case) -> Floats:
    """`[readers, 2]`: each reader's long and short axes. A box gives none."""
    if case.masks:
        lesions = [measure_region(mask, case.node) for mask in case.masks]
        return np.array([[lesion.long_axis_mm, lesion.short_axis_mm] for lesion in lesions])
    if case.recist_ij is None:
        return np.empty((0, 2))
    view = AxialView(case.volume.geometry)
    axes_mm = weak_label_in_view(case, view)[1] * view.geometry.spacing_ijk_mm[:2]
    return -np.sort(-lengths(axes_mm))[None]


def score_case(measurer: Measurer, case: Case) -> Score:
    """Errors are means against each reader in turn. Truth on one slice is scored on that slice."""
    view = AxialView(case.volume.geometry)
    masks = [view.from_source_region(mask) for mask in case.masks]
    flat = all(len(mask.voxels) == 1 for mask in masks)
    prompt = Prompt.checked(case.volume.geometry, click=case.click_ijk)
    workings = measurer.work_out(case.volume, prompt, case.node, single_slice=flat)
    lesion, truth = workings.lesion, readers_diameters_mm(case)
    score: Score = {
        "case": case.name,
        "patient": case.patient,
        "source": case.source,
        "site": case.site,
        "full_hu": case.volume.hu.min() < 0,
        "confidence": lesion.confidence,
        "long_axis_mm": lesion.long_axis_mm,
        "box_found": _box_iou(workings.first_box_ij, _true_box(case, view, masks)) > 0.5,
    }
    if masks:
        score["dice" if flat else "dice_3d"] = np.mean([dice(lesion.region, m) for m in case.masks])
    if len(masks) > 1:
        score["readers_dice"] = np.mean([dice(*pair) for pair in combinations(masks, 2)])
        score["readers_long_error"] = np.mean([abs(a - b) for a, b in combinations(truth[:, 0], 2)])
    if len(truth):
        for head in HEADS:
            errors = abs(getattr(workings.heads, head) - truth).mean(axis=0)
            score[f"{head}_long_error"], score[f"{head}_short_error"] = errors
        long_mm = truth[:, 0]
        low, high = lesion.measurement.long_axis.interval_mm or (0, 0)
        score["true_long_axis_mm"] = long_mm.mean()
        score["signed_long_error"] = lesion.long_axis_mm - long_mm.mean()
        score["within_20_percent"] = np.mean(abs(lesion.long_axis_mm - long_mm) <= 0.2 * long_mm)
        score["interval_covers"] = np.mean((low <= long_mm) & (long_mm <= high))
    return score


def _true_box(case: Case, view: AxialView, masks: list[Region]) -> Floats:
    if not masks:
        points = weak_label_in_view(case, view)[1].reshape(-1, 2)
        return np.array([points.min(axis=0), points.max(axis=0)])
    mask = masks[0]
    k = round(view.from_source_ijk(case.click_ijk)[2]) - mask.corner_kji[0]
    section = mask.voxels[k] if 0 <= k < len(mask.voxels) else mask.voxels.any(axis=0)
    pixels = np.argwhere(section if section.any() else mask.voxels.any(axis=0))[:, ::-1]
    return np.array([pixels.min(axis=0) - 0.5, pixels.max(axis=0) + 0.5]) + mask.corner_kji[:0:-1]


def _box_iou(one: Floats, other: Floats) -> float:
    shared = np.clip(np.minimum(one[1], other[1]) - np.maximum(one[0], other[0]), 0, None).prod()
    return float(shared / (np.ptp(one, axis=0).prod() + np.ptp(other, axis=0).prod() - shared))
