"""The separate parts of a mask."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from meaformer.lib.core.geometry import Geometry, Shape
from meaformer.lib.core.region import Region, union

# A part under a 3 mm ball is a slip of the brush, or too small to measure.
SMALLEST_LESION_MM3 = 14


def pieces(region: Region) -> Iterator[Region]:
    parts, _ = ndimage.label(region.voxels, np.ones((3, 3, 3)))
    return (part for _, part in _numbered(region.geometry, parts, region.corner_kji))


def blocks(labels: NDArray[Any], geometry: Geometry) -> list[Region]:
    """All that is labelled, by runs of slices, so that the space between lesions costs little."""
    runs = ndimage.find_objects(ndimage.label(labels.max(axis=(1, 2)) > 0)[0])
    return [Region.from_mask(geometry, labels[run], (run.start, 0, 0)) for (run,) in runs]


def labelled_regions(labels: NDArray[Any], geometry: Geometry) -> dict[int, Region]:
    """The region of each value above 0, in the order of the values."""
    found = defaultdict(list)
    for block in blocks(labels, geometry):
        for value, part in _numbered(geometry, labels[block.box], block.corner_kji):
            found[value].append(part)
    return {value: union(found[value]) for value in sorted(found)}


def _numbered(
    geometry: Geometry, numbers: NDArray[Any], corner_kji: Shape
) -> Iterator[tuple[int, Region]]:
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        if box:
            corner = np.add(corner_kji, [side.start for side in box])
            yield number, Region.from_mask(geometry, numbers[box] == number, corner)


def separate_lesions(region: Region) -> list[Region]:
    """Tools let one label cover several lesions, of which a click should find only one."""
    return [piece for piece in pieces(region) if piece.volume_mm3 >= SMALLEST_LESION_MM3]
