"""Sites that differ from the data that the shipped model learnt from, made out of that data."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from meaformer import InputError, Measurer, Volume
from meaformer.lib.core.region import Region
from meaformer.lib.evaluation.measuring import readers_diameters_mm, score_case
from meaformer.lib.io.lesion_table import Case, LesionTable


def real_cases(table: Path, wanted: Callable[[Case], bool] = lambda case: True) -> list[Case]:
    return [case for case in LesionTable(table, True) if isinstance(case, Case) and wanted(case)]


def with_habit(case: Case, margin_mm: float) -> Case:
    """Outlined with a margin in every slice. A negative one always leaves the lesion's core."""

    def redrawn(region: Region) -> Region:
        spacing_ji = region.geometry.spacing_ijk_mm[1::-1]
        mask = region.mask()
        for section in mask[region.box[0]]:
            if margin_mm > 0:
                section |= ndimage.distance_transform_edt(~section, spacing_ji) <= margin_mm
            else:
                depths_mm = ndimage.distance_transform_edt(section, spacing_ji)
                section &= depths_mm > min(-margin_mm, depths_mm.max() / 2)
        return Region.from_mask(region.geometry, mask)

    return replace(case, masks=tuple(map(redrawn, case.masks)))


def with_kernel(case: Case, blur_mm: float = 0, sharpening: float = 0, noise_hu: float = 0) -> Case:
    """As another reconstruction shows it. The noise passes through the kernel, as in a scanner."""
    per_mm = np.array([0, *(1 / case.volume.geometry.spacing_ijk_mm[1::-1])])

    def filtered(hu: np.ndarray) -> np.ndarray:
        hu = ndimage.gaussian_filter(hu, blur_mm * per_mm)
        return hu + sharpening * (hu - ndimage.gaussian_filter(hu, per_mm))

    white = np.random.default_rng(case.line).normal(size=case.volume.hu.shape)
    noise = filtered(ndimage.gaussian_filter(white, 0.5 * per_mm))
    hu = filtered(case.volume.hu.astype(float)) + noise_hu * noise / noise.std()
    return replace(case, volume=Volume(hu.clip(-1024, 3071).astype(np.int16), case.volume.geometry))


SITES: dict[str, Callable[[Case], Case]] = {
    "wide": partial(with_habit, margin_mm=1.5),
    "tight": partial(with_habit, margin_mm=-1.2),
    "sharp": partial(with_kernel, sharpening=3, noise_hu=200),
    "smooth": partial(with_kernel, blur_mm=1.6),
}


def scores(measurer: Measurer, cases: Iterable[Case]) -> pd.DataFrame:
    """A lesion that is not found has a Dice of 0, and is off by its whole long axis."""
    rows = []
    for case in cases:
        try:
            score = score_case(measurer, case)
        except InputError:
            score = {
                "patient": case.patient,
                "source": case.source,
                "dice": 0 if case.masks else np.nan,
                "fused_long_error": readers_diameters_mm(case)[:, 0].mean(),
            }
        rows.append(score | {"dice": score.get("dice", score.get("dice_3d"))})
    return pd.DataFrame(rows)
