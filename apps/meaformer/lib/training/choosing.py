"""Active learning: how unsure the model is of a lesion, and which to have labelled next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.measurer import Measurer

JITTERS = 3
JITTER_SHARE = 0.3
"""Of the short axis, so that a jittered click is still one that a reader might make."""
UNLIKE = 1.0
"""Lesions whose looks are this far apart tell nothing of each other."""


@dataclass(frozen=True)
class Uncertainty:
    score: float
    """0 when the three heads agree and the outline stays put as the click moves."""
    looks: Sequence[float]
    """Size, elongation, density, surroundings and texture, on like scales."""


def uncertainty(measurer: Measurer, volume: Volume, click_ijk: Floats) -> Uncertainty:
    """On the clicked slice. Raises InputError where the model outlines nothing."""
    view = AxialView(volume.geometry)
    prompt = Prompt.checked(volume.geometry, click=click_ijk)
    first = measurer.work_out(volume, prompt, single_slice=True)
    outline, heads = first.reading.outline, first.heads
    long_mm, short_mm = heads.segmentation
    spread = np.ptp([heads.segmentation, heads.heatmap, heads.regression], axis=0).mean() / long_mm

    def overlap_from(angle: float) -> float:
        step_mm = JITTER_SHARE * short_mm * np.array([np.cos(angle), np.sin(angle), 0])
        moved = view.from_source_ijk(click_ijk) + step_mm / view.geometry.spacing_ijk_mm
        try:
            prompt = Prompt.checked(volume.geometry, click=view.to_source_ijk(moved))
            return outline.dice(
                measurer.work_out(volume, prompt, single_slice=True).reading.outline
            )
        except InputError:
            return 0

    overlaps = [overlap_from(2 * np.pi * turn / JITTERS) for turn in range(JITTERS)]
    hu = outline.crop.sample(view.from_source(volume.hu)[first.reading.k], len(outline.inside))
    inside, around = hu[outline.inside > 0], hu[outline.inside == 0]
    densities = np.arcsinh(np.array([inside.mean(), around.mean()]) / 60) / 2
    looks = [np.log(long_mm), 2 * short_mm / long_mm, *densities, np.log1p(inside.std()) / 2]
    return Uncertainty(float(min(spread, 1) + 1 - np.mean(overlaps)), np.round(looks, 3).tolist())


def next_choice(offered: Sequence[Uncertainty], taken: Sequence[Uncertainty]) -> int:
    """The index of one that is both uncertain and unlike those already taken.

    Ranks stand in for scores, so that a few hopeless lesions do not take every turn.
    """
    worth = rankdata([one.score for one in offered])
    if taken:
        apart = cdist([one.looks for one in offered], [one.looks for one in taken]).min(axis=1)
        worth = worth * (0.05 + np.minimum(apart / UNLIKE, 1))
    return int(worth.argmax())
