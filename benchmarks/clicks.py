"""One click beside SAM 2.1 tiny: time and accuracy on the same lesions, in the same run.

python -m benchmarks.clicks LESIONS.csv [--lesions 30]
"""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import Sam2Model

import meaformer
from meaformer.cli._printing import print_tables
from meaformer.lib.core.region import Region
from meaformer.lib.evaluation.measuring import dice, readers_diameters_mm
from meaformer.lib.io.lesion_table import Case, LesionTable
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.patient import FULL_SIZE

SAM_CROP_PX = 160
IMAGENET_MEAN, IMAGENET_SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class Sam:
    """SAM at its best on CT: bf16, a crop around the click, a fitting window, its smallest mask."""

    def __init__(self):
        self.model = Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny").eval()

    @torch.inference_mode()
    def click(self, case):
        i, j, k = np.rint(case.click_ijk).astype(int)
        left, top = max(i - SAM_CROP_PX // 2, 0), max(j - SAM_CROP_PX // 2, 0)
        hu = case.volume.hu[k, top : top + SAM_CROP_PX, left : left + SAM_CROP_PX]
        low, high = (-1350, 150) if np.median(hu) < -400 else (max(-160, hu.min()), 240)
        grey = np.clip((hu.astype(np.float32) - low) / (high - low), 0, 1)
        pixels = torch.from_numpy(cv2.resize(grey, (1024, 1024)))[..., None]
        pixels = ((pixels - IMAGENET_MEAN) / IMAGENET_SPREAD).permute(2, 0, 1)[None]
        point = (np.array([i - left, j - top]) + 0.5) * 1024 / hu.shape[::-1]
        with torch.autocast("cpu", torch.bfloat16):
            masks = self.model(
                pixel_values=pixels,
                input_points=torch.tensor(point).float().reshape(1, 1, 1, 2),
                input_labels=torch.ones(1, 1, 1, dtype=torch.long),
            ).pred_masks[0, 0]
        found = [cv2.resize(mask, hu.shape[::-1]) > 0 for mask in masks.float().numpy()]
        smallest = min((mask for mask in found if mask.any()), key=np.sum)
        return measure_region(
            Region.from_mask(case.volume.geometry, smallest[None], (k, top, left))
        )


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), (time.perf_counter() - start) * 1000


def accuracy(cases, lesions):
    pairs = list(zip(cases, lesions, strict=True))
    dices = [np.mean([dice(one.region, m) for m in c.masks]) for c, one in pairs if c.masks]
    cells = [f"{np.mean(dices):.3f}"]
    for with_masks in (True, False):
        errors = [
            np.abs(one.long_axis_mm - readers_diameters_mm(case)[:, 0]).mean()
            for case, one in pairs
            if bool(case.masks) == with_masks
        ]
        cells.append(f"{np.mean(errors):.2f} / {np.median(errors):.2f}")
    return cells


def whole_lesion_ms(measurer):
    """A generated liver lesion of 30 to 40 mm in a 512×512×300 scan, clicked in nine places."""
    course = next(course for course in EVERY_EVENT if course.name == "liver-shrinks")
    patient = meaformer.generate_patient(shape_kji=FULL_SIZE, courses=(course,))
    visit = patient.visits[0]
    truth = visit.lesions[course.name]
    clicks = truth.click_ijk + np.random.default_rng(0).integers(-4, 5, (9, 3))
    times = [timed(measurer.measure, visit.volume, click)[1] for click in clicks]
    return truth.long_axis_mm, statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--lesions", type=int, default=30, help="SAM takes over a second for each.")
    options = parser.parse_args()
    flat = [
        case
        for case in LesionTable(options.table, with_truth=True)
        if isinstance(case, Case) and len(case.volume.hu) == 1 and case.box_ij is None
    ]
    cases = [flat[n] for n in np.random.default_rng(0).permutation(len(flat))[: options.lesions]]
    measurer, sam = meaformer.Measurer(device="cpu"), Sam()

    def our_click(case):
        return measurer.measure(case.volume, case.click_ijk)

    rows, medians = [], []
    for name, click in (("SAM 2.1 tiny", sam.click), ("MeaFormer", our_click)):
        click(cases[0])
        lesions, times = zip(*(timed(click, case) for case in cases), strict=True)
        medians.append(statistics.median(times))
        speed = [f"{medians[-1]:.1f}", f"{medians[0] / medians[-1]:.0f}×"]
        rows.append([f"{name}, one slice", *speed, *accuracy(cases, lesions)])
    size_mm, whole_ms = whole_lesion_ms(measurer)
    speed = [f"{whole_ms:.1f}", f"{medians[0] / whole_ms:.0f}×"]
    rows.append([f"MeaFormer, whole {size_mm:.0f} mm lesion in 512×512×300", *speed, "", "", ""])
    errors = [
        f"Long-axis error against {truth}, mean / median mm" for truth in ("masks", "calipers")
    ]
    header = ["Click", "Median ms", "Faster than SAM's slice", "Dice", *errors]
    print_tables({f"{len(cases)} lesions drawn at random": [header, *rows]})


if __name__ == "__main__":
    main()
