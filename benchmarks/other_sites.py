"""Sites that differ from the data that the shipped model learnt from, made out of that data."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from meaformer import InputError, Measurer, Volume
from meaformer.lib.core.region import Region
from meaformer.lib.evaluation.measuring import score_case
from meaformer.lib.io.lesion_table import Case, LesionTable
from meaformer.lib.training import run
from meaformer.lib.training.samples import samples_of

MARGIN_MM = 1.5
SHARPENING, NOISE_HU = 2.5, 90


def real_cases(table: Path, wanted: Callable[[Case], bool] = lambda case: True) -> list[Case]:
    return [case for case in LesionTable(table, True) if isinstance(case, Case) and wanted(case)]


def with_habit(case: Case) -> Case:
    """Outlined with a margin in every slice."""

    def wider(region: Region) -> Region:
        spacing_ji = region.geometry.spacing_ijk_mm[1::-1]
        mask = region.mask()
        for section in mask[region.box[0]]:
            section |= ndimage.distance_transform_edt(~section, spacing_ji) <= MARGIN_MM
        return Region.from_mask(region.geometry, mask)

    return replace(case, masks=tuple(map(wider, case.masks)))


def with_kernel(case: Case) -> Case:
    """As a sharp reconstruction kernel shows it: overshoot at edges, and much more noise."""
    hu = case.volume.hu.astype(np.float32)
    hu += SHARPENING * (hu - ndimage.gaussian_filter(hu, (0, 1.2, 1.2)))
    hu += np.random.default_rng(case.line).normal(0, NOISE_HU, hu.shape)
    return replace(case, volume=Volume(hu.clip(-1024, 3071).astype(np.int16), case.volume.geometry))


def fine_tuned(cases: Iterable[Case], out: Path, settings: run.Settings) -> Measurer:
    samples = (sample for case in cases for sample in samples_of(case))
    return Measurer(run.train(samples, out, settings, lambda *told: None).folder, settings.device)


def scores(measurer: Measurer, cases: Iterable[Case]) -> pd.DataFrame:
    """A lesion that is not found has a Dice of 0."""
    rows = []
    for case in cases:
        score = {"source": case.source, "dice": 0 if case.masks else np.nan}
        with suppress(InputError):
            score = score_case(measurer, case)
        rows.append(score | {"dice": score.get("dice", score.get("dice_3d"))})
    return pd.DataFrame(rows)
