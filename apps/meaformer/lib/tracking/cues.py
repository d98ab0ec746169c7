"""What the images tell the matcher: registration trust, appearance and the overlap of masks.

Trust and stability follow Qahqaie et al., "Unbalanced optimal transport for robust longitudinal
lesion evolution with registration-aware and appearance-guided priors".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.lesion_sets import Cues, LesionSet
from meaformer.lib.tracking.regions import box_mm, covers, points_in
from meaformer.lib.tracking.registration.grid import Grid
from meaformer.lib.tracking.registration.resampling import corners, resample
from meaformer.lib.tracking.registration.transform import Transform
from meaformer.lib.tracking.surroundings import align_around

TRUST_DECAY = 1.0
DILATION_MM = 4.0
PATCH_REACH_MM = 20.0
# One blur for every patch, coarse enough for 5 mm slices, makes any two patches comparable.
PATCH_VOXEL_MM = np.full(3, 5.0)
FLAT_HU = 1.0


@dataclass(frozen=True, eq=False)
class Carried:
    """An earlier lesion, with the local transform that takes it into the follow-up."""

    region: Region
    transform: Transform
    center_mm: Floats
    trust: float
    patch_hu: Floats

    @classmethod
    def of(cls, region: Region, baseline: Volume, transform: Transform) -> Self:
        trust = jacobian_trust(transform, points_in(region))
        patch_hu = patch_around(baseline, region.center_mm)
        return cls(region, transform, transform.to_followup(region.center_mm), trust, patch_hu)


def jacobian_trust(transform: Transform, points_mm: Floats) -> float:
    """The mean of exp(-β |log J|) around baseline points. A fold earns none."""
    dilated = points_mm[:50, None] + corners(-np.ones(3), np.ones(3)) * DILATION_MM / np.sqrt(3)
    jacobian = transform.jacobian(dilated)
    distortion = np.abs(np.log(jacobian.clip(min=1e-6)))
    return float(np.where(jacobian > 0, np.exp(-TRUST_DECAY * distortion), 0).mean())


def patch_around(volume: Volume, center_mm: Floats) -> Floats:
    grid = Grid.covering(center_mm - PATCH_REACH_MM, center_mm + PATCH_REACH_MM, 2.5)
    return resample(volume, grid, PATCH_VOXEL_MM, torch.device("cpu")).numpy().ravel()


def rescaled_zncc(first_hu: Sequence[Floats], second_hu: Sequence[Floats]) -> Floats:
    """`[n, m]`, from 0 to 1. A flat patch has no correlation, and scores 0.5."""

    def standardised(patches: Sequence[Floats]) -> Floats:
        hu = np.ma.masked_invalid(np.array(patches, float))
        centred = (hu - hu.mean(axis=1, keepdims=True)).filled(0)
        spread = centred.std(axis=1, keepdims=True)
        return centred / np.where(spread < FLAT_HU, np.inf, spread) / np.sqrt(hu.shape[1])

    if not len(first_hu) or not len(second_hu):
        return np.empty((len(first_hu), len(second_hu)))
    return ((standardised(first_hu) @ standardised(second_hu).T + 1) / 2).clip(0, 1)


def overlaps(carried: Sequence[Carried], regions: Sequence[Region]) -> Floats:
    """`[n, m]`: the share of the smaller of two lesions that lies in the other."""
    overlap = np.zeros((len(carried), len(regions)))
    boxes = np.reshape([box_mm(region) for region in regions], (-1, 2, 3))
    for i, earlier in enumerate(carried):
        moved = earlier.transform.to_followup(points_in(earlier.region))
        near = (boxes[:, 0] <= moved.max(axis=0) + 5) & (boxes[:, 1] >= moved.min(axis=0) - 5)
        for j in np.flatnonzero(near.all(axis=1)):
            if earlier.region.volume_mm3 <= regions[j].volume_mm3:
                overlap[i, j] = covers(regions[j], moved).mean()
            else:
                back = earlier.transform.to_baseline(points_in(regions[j]))
                overlap[i, j] = covers(earlier.region, back).mean()
    return overlap


def matcher_inputs(
    carried: Sequence[Carried], regions: Sequence[Region], followup: Volume, transform: Transform
) -> tuple[LesionSet, LesionSet, Cues]:
    """Both visits' lesions in the follow-up's frame, with the default matcher's cues."""
    before = LesionSet(
        np.array([earlier.center_mm for earlier in carried]),
        np.array([earlier.region.volume_mm3 for earlier in carried]),
    )
    after = LesionSet(
        np.array([region.center_mm for region in regions]),
        np.array([region.volume_mm3 for region in regions]),
    )
    trust_after = [
        jacobian_trust(transform, transform.to_baseline(points_in(region)[:50]))
        for region in regions
    ]
    patches = [patch_around(followup, center_mm) for center_mm in after.centers_mm]
    cues = Cues(
        trust=(np.array([earlier.trust for earlier in carried]), np.array(trust_after)),
        similarity=rescaled_zncc([earlier.patch_hu for earlier in carried], patches),
        overlap=overlaps(carried, regions),
    )
    return before, after, cues


def describe_pair(
    baseline: Volume,
    followup: Volume,
    registration: Transform,
    regions_before: Sequence[Region],
    regions_after: Sequence[Region],
) -> tuple[LesionSet, LesionSet, Cues]:
    """Every cue, the paper's stability too, for two registered visits whose lesions are known."""
    carried = []
    for region in regions_before:
        around = align_around(region, regions_before, baseline, followup, registration)
        carried.append(Carried.of(region, baseline, around.transform))
    before, after, cues = matcher_inputs(carried, regions_after, followup, registration)

    def stability(followup_mm: Floats) -> Floats:
        places = zip(registration.to_baseline(followup_mm), followup_mm, strict=True)
        patches = [([patch_around(baseline, a)], [patch_around(followup, b)]) for a, b in places]
        return np.array([rescaled_zncc(*pair).item() for pair in patches])

    stabilities = stability(before.centers_mm), stability(after.centers_mm)
    return before, after, replace(cues, stability=stabilities)
