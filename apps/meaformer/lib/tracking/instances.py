"""The lesions in a mask that the user supplied."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.region import Region
from meaformer.lib.measuring.masks import measure_region

MOST_LESIONS = 1000
# The values that tools give the foreground of a binary mask.
BINARY_VALUES = (1, 255)


def lesions_in_mask(labels: NDArray[Any], geometry: Geometry) -> dict[int, Lesion]:
    """Each value's lesion. A binary mask's connected parts are numbered from 1."""
    if labels.shape != geometry.shape_kji:
        raise InputError(f"The mask has shape {labels.shape}, but its image {geometry.shape_kji}.")
    if not labels.any():
        return {}
    used = Region.from_mask(geometry, labels)
    labels = labels[used.box].astype(np.promote_types(labels.dtype, np.uint8), copy=False)
    boxes = _boxes(labels)
    if len(boxes) == 1 and min(boxes) in BINARY_VALUES:
        labels, _ = ndimage.label(labels, np.ones((3, 3, 3)))
        boxes = _boxes(labels)
    if len(boxes) > MOST_LESIONS:
        raise InputError(
            f"The mask holds {len(boxes):,} lesions, and the limit is {MOST_LESIONS:,}. Check that "
            "it is a mask of lesions, and remove stray specks."
        )
    lesions = {}
    for value, box in boxes.items():
        corner_kji = np.add(used.corner_kji, [side.start for side in box])
        lesions[value] = measure_region(
            Region.from_mask(geometry, labels[box] == value, corner_kji)
        )
    return lesions


def _boxes(labels: NDArray[Any]) -> dict[int, tuple[slice, ...]]:
    return {value: box for value, box in enumerate(ndimage.find_objects(labels), 1) if box}
