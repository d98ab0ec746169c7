"""The separate parts of a mask."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from meaformer.lib.core.region import Region

# A part under a 3 mm ball is a slip of the brush, or too small to measure.
SMALLEST_LESION_MM3 = 14


def pieces(region: Region) -> Iterator[Region]:
    parts, _ = ndimage.label(region.voxels, np.ones((3, 3, 3)))
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        corner_kji = np.add(region.corner_kji, [side.start for side in box])
        yield Region.from_mask(region.geometry, parts[box] == number, corner_kji)


def separate_lesions(region: Region) -> list[Region]:
    """Tools let one label cover several lesions, of which a click should find only one."""
    return [piece for piece in pieces(region) if piece.volume_mm3 >= SMALLEST_LESION_MM3]
