"""The lesions in a mask that the user supplied."""

from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.pieces import blocks, labelled_regions, pieces
from meaformer.lib.io.masks import MAX_LABEL
from meaformer.lib.measuring.masks import measure_region

MOST_LESIONS = 1000
MOST_LITRES = 20
# The values that tools give the foreground of a binary mask.
BINARY_VALUES = (1, 255)


def lesions_in_mask(labels: NDArray[Any], geometry: Geometry) -> dict[int, Lesion]:
    """Each value's lesion. A binary mask's connected parts are numbered from 1."""
    if labels.shape != geometry.shape_kji:
        raise InputError(f"The mask has shape {labels.shape}, but its image {geometry.shape_kji}.")
    if labels.dtype.kind not in "biu":
        raise InputError(f"The mask's type is {labels.dtype}. Give whole numbers or booleans.")
    labelled = blocks(labels, geometry)
    if (litres := sum(block.volume_mm3 for block in labelled) / 1e6) > MOST_LITRES:
        raise InputError(
            f"The mask covers {litres:.0f} litres, and the limit is {MOST_LITRES}. Check that it "
            "is a mask of lesions, on a background of 0."
        )
    values = {int(n) for one in labelled for n in np.unique(labels[one.box][one.voxels])}
    _check_count(len(values))
    if not all(0 < value <= MAX_LABEL for value in values):
        raise InputError(f"The mask's values must lie from 0 to {MAX_LABEL}. Number them again.")
    if len(values) == 1 and min(values) in BINARY_VALUES:
        parts = islice(chain.from_iterable(map(pieces, labelled)), MOST_LESIONS + 1)
        regions = dict(enumerate(parts, 1))
        _check_count(len(regions))
    else:
        regions = labelled_regions(labels, geometry)
    return {value: measure_region(region) for value, region in regions.items()}


def _check_count(lesions: int) -> None:
    if lesions > MOST_LESIONS:
        raise InputError(
            f"The mask holds too many lesions: the limit is {MOST_LESIONS:,}. Check that it is a "
            "mask of lesions, and remove stray specks."
        )
