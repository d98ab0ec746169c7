"""How much the click's place matters, and how much corrections help.

python -m benchmarks.interaction LESIONS.csv [MORE.csv ...]
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import ndimage

import meaformer
from meaformer.cli._printing import print_tables
from meaformer.lib.evaluation.measuring import dice
from meaformer.lib.io.lesion_table import Case, LesionTable
from meaformer.lib.training.weak_labels import first_guess

CLICKS, CORRECTIONS = 5, 3


def depth_mm(mask, case):
    spacing = case.volume.geometry.spacing_ijk_mm[::-1][-mask.ndim :]
    return ndimage.distance_transform_edt(np.pad(mask, 1), spacing)[(slice(1, -1),) * mask.ndim]


def inner_half(case):
    """Every voxel (i, j, k) at least half as deep as the lesion's deepest."""
    if case.masks and len(case.masks[0].voxels) > 1:
        depths, corner = depth_mm(case.masks[0].voxels, case), case.masks[0].corner_kji
    else:
        k = int(case.click_ijk[2])
        if case.masks:
            share = np.mean([mask.mask()[k] for mask in case.masks], axis=0)
        else:
            share = first_guess(case.volume.hu.shape[1:], case.recist_ij, case.box_ij)[0]
        [box] = ndimage.find_objects((share >= 0.5).astype(int))
        depths, corner = depth_mm(share[box] >= 0.5, case)[None], (k, box[0].start, box[1].start)
    return (np.argwhere(depths >= depths.max() / 2) + corner)[:, ::-1]


def clicks_agree(measurer, case):
    clicks = np.random.default_rng(0).choice(inner_half(case), CLICKS)
    try:
        long_mm = [measurer.measure(case.volume, click).long_axis_mm for click in clicks]
    except meaformer.InputError:
        return False
    return np.ptp(long_mm) <= max(1, 0.05 * np.median(long_mm))


def corrected_dices(measurer, case):
    """Each correction is a click at the deepest point of what is still wrong."""
    truth, include, exclude, dices = case.masks[0], [], [], []
    for _ in range(CORRECTIONS + 1):
        lesion = measurer.measure(case.volume, case.click_ijk, include, exclude)
        dices.append(dice(lesion.region, truth))
        wanted, found = truth.mask(), lesion.mask()
        [box] = ndimage.find_objects((wanted | found).view(np.uint8))
        wrong = [depth_mm(part[box], case) for part in (wanted & ~found, found & ~wanted)]
        leaked, *kji = np.unravel_index(np.argmax(wrong), (2, *wrong[0].shape))
        point = [axis.start + index for axis, index in zip(box, kji, strict=True)][::-1]
        (exclude if leaked else include).append(point)
    return dices


def main(tables):
    measurer, agreeing, dices = meaformer.Measurer(), defaultdict(list), []
    for table in tables:
        for case in LesionTable(Path(table), with_truth=True):
            if isinstance(case, Case):
                agreeing[case.source].append(clicks_agree(measurer, case))
                if case.masks and len(case.masks[0].voxels) > 1:
                    dices.append(corrected_dices(measurer, case))
    agreeing["all"] = np.concatenate(list(agreeing.values()))
    means = np.mean(dices, axis=0)
    print_tables(
        {
            f"{CLICKS} clicks give long axes within 1 mm or 5% of each other": [
                ["Source", "Lesions", "Share"],
                *([name, str(len(own)), f"{np.mean(own):.0%}"] for name, own in agreeing.items()),
            ],
            f"Corrections on {len(dices)} lesions with 3D masks": [
                ["Corrections", "3D Dice", "1 − Dice cut by"],
                *(
                    [str(count), f"{mean:.3f}", f"{1 - (1 - mean) / (1 - means[0]):.0%}"]
                    for count, mean in enumerate(means)
                ),
            ],
        }
    )


if __name__ == "__main__":
    main(sys.argv[1:])
