"""The lesions in a mask that the user supplied."""

from collections import defaultdict
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.pieces import pieces
from meaformer.lib.core.region import Region, union
from meaformer.lib.io.masks import MAX_LABEL
from meaformer.lib.measuring.masks import measure_region

MOST_LESIONS = 1000
# The values that tools give the foreground of a binary mask.
BINARY_VALUES = (1, 255)


def lesions_in_mask(labels: NDArray[Any], geometry: Geometry) -> dict[int, Lesion]:
    """Each value's lesion. A binary mask's connected parts are numbered from 1."""
    regions = regions_by_value(labels, geometry, parting=True)
    return {value: measure_region(region) for value, region in regions.items()}


def regions_by_value(
    labels: NDArray[Any], geometry: Geometry, parting: bool = False
) -> dict[int, Region]:
    """With `parting`, a binary mask's connected parts take the values from 1."""
    if labels.shape != geometry.shape_kji:
        raise InputError(f"The mask has shape {labels.shape}, but its image {geometry.shape_kji}.")
    if labels.dtype.kind not in "biu":
        raise InputError(f"The mask's type is {labels.dtype}. Give whole numbers or booleans.")
    # Each run of slices by itself, so that cost follows the lesions and not the space between them.
    runs = ndimage.find_objects(ndimage.label(labels.any(axis=(1, 2)))[0])
    blocks = [Region.from_mask(geometry, labels[run], (run.start, 0, 0)) for (run,) in runs]
    values = np.unique([n for one in blocks for n in np.unique(labels[one.box][one.voxels])])
    _check_count(len(values))
    if parting and len(values) == 1 and values[0] in BINARY_VALUES:
        parts = list(islice(chain.from_iterable(map(pieces, blocks)), MOST_LESIONS + 1))
        _check_count(len(parts))
        return dict(enumerate(parts, 1))
    if len(values) and not 0 < values[0] <= values[-1] <= MAX_LABEL:
        raise InputError(f"The mask's values must lie from 0 to {MAX_LABEL}. Number them again.")
    found = defaultdict(list)
    for block in blocks:
        own = labels[block.box].astype(np.uint16)
        for value, box in enumerate(ndimage.find_objects(own), 1):
            if box:
                corner_kji = np.add(block.corner_kji, [side.start for side in box])
                found[value].append(Region.from_mask(geometry, own[box] == value, corner_kji))
    return {value: union(found[value]) for value in sorted(found)}


def _check_count(lesions: int) -> None:
    if lesions > MOST_LESIONS:
        raise InputError(
            f"The mask holds too many lesions: the limit is {MOST_LESIONS:,}. Check that it is a "
            "mask of lesions, and remove stray specks."
        )
