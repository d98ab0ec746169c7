"""Places to try the model on in a scan that nobody has clicked. This is no lesion detector."""

from itertools import product

import numpy as np
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.volume import Volume

STEP_MM = 3
REACHES_MM = (9, 15, 24)
LEAST_CONTRAST_HU = 15
SOFT_TISSUE_HU, BONE_HU = (-20, 150), 250


def round_spots(volume: Volume, most: int) -> Floats:
    """`[n, 3]` voxels of soft tissue that is denser, or less dense, than on every side."""
    spacing_kji = volume.geometry.spacing_ijk_mm[::-1]
    strides = np.maximum(np.rint(STEP_MM / spacing_kji), 1).astype(int)
    coarse = volume.hu[:: strides[0], :: strides[1], :: strides[2]]
    hu = ndimage.uniform_filter(coarse.clip(-150, 400).astype(np.float32), 3)
    ways = np.array(list(product(*([-1, 0, 1] if size > 1 else [0] for size in hu.shape))))
    ways = ways[ways.any(axis=1)]
    contrast = np.zeros_like(hu)
    for reach_mm in REACHES_MM:
        steps = ways / np.linalg.norm(ways, axis=1)[:, None] * reach_mm / (spacing_kji * strides)
        lowest, highest = np.full_like(hu, np.inf), np.full_like(hu, -np.inf)
        for step in np.rint(steps).astype(int):
            beside = np.roll(hu, step, (0, 1, 2))
            np.minimum(lowest, beside, out=lowest)
            np.maximum(highest, beside, out=highest)
        contrast = np.maximum.reduce([contrast, hu - highest, lowest - hu])
    contrast *= (coarse > SOFT_TISSUE_HU[0]) & (coarse < SOFT_TISSUE_HU[1])
    contrast *= ndimage.maximum_filter(coarse, 5) < BONE_HU
    peaks = (contrast == ndimage.maximum_filter(contrast, 9)) & (contrast > LEAST_CONTRAST_HU)
    best = np.argsort(-contrast[peaks], kind="stable")[:most]
    return (np.argwhere(peaks)[best] * strides)[:, ::-1].astype(float)
