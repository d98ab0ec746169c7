"""Label maps as clients send them and the regions in them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.pieces import blocks, labelled_regions
from meaformer.lib.core.region import Region
from meaformer.lib.io.masks import Labels, read_mask
from meaformer.lib.store.reads import MAX_LABEL_VALUE
from meaformer.server.errors import TooLargeError

MAX_BOXED_VOXELS = 2**28


def read_label_map(file: Path, geometry: Geometry) -> dict[int, Region]:
    """A mask file, or OHIF's `label.bin`: one byte for each voxel and no header."""
    if file.suffix != ".bin":
        labels = read_mask(file, geometry)
    elif (size := file.stat().st_size) == np.prod(geometry.shape_kji):
        labels = np.fromfile(file, np.uint8).reshape(geometry.shape_kji)
    else:
        voxels = " × ".join(map(str, geometry.size_ijk))
        raise InputError(f"The label has {size:,} bytes, and its image {voxels} voxels.")
    if not (regions := regions_by_value(labels, geometry)):
        raise InputError("The label is empty. Outline a lesion, then save again.")
    if max(regions) > MAX_LABEL_VALUE:
        raise InputError(f"The label holds the value {max(regions)}. Use 1 to {MAX_LABEL_VALUE}.")
    return regions


def regions_by_value(labels: Labels, geometry: Geometry) -> dict[int, Region]:
    corners = defaultdict(list)
    for block in blocks(labels, geometry):
        for value, box in enumerate(ndimage.find_objects(labels[block.box]), 1):
            if box:
                ends = np.transpose([(side.start, side.stop) for side in box])
                corners[value].extend(ends + block.corner_kji)
    check_boxes(np.ptp(ends, axis=0).tolist() for ends in corners.values())
    return labelled_regions(labels, geometry)


def check_boxes(shapes: Iterable[Sequence[int]]) -> None:
    """A few bytes can describe many outlines that each span the scan."""
    if sum(map(math.prod, shapes)) > MAX_BOXED_VOXELS:
        raise TooLargeError(
            f"The boxes around the outlines hold over the limit of {MAX_BOXED_VOXELS:,} voxels. "
            "Give each lesion a label of its own, and leave out organs."
        )


def same_voxels(one: Region, other: Region) -> bool:
    return one.corner_kji == other.corner_kji and np.array_equal(one.voxels, other.voxels)
