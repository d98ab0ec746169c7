"""Label masks, always on their image's own grid."""

from collections.abc import Sequence
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.region import Region
from meaformer.lib.io.images import is_voxel_file
from meaformer.lib.io.limits import allocate, refusing_damage
from meaformer.lib.io.voxel_files import encode_voxels, read_slabs, untilted_affine, write_voxels
from meaformer.lib.io.voxel_headers import StoredVoxels, open_voxels

Labels = NDArray[np.integer[Any]]
LabelledRegions = Sequence[tuple[Region, int]]
"""Each with its value in the mask. Where two overlap, the smaller one shows."""

MAX_LABEL = 2**16 - 1
# Headers round their spacing and origin; no voxel may move further than this for it.
TOLERANCE_VOXELS = 0.25


def read_mask(path: str | Path, geometry: Geometry) -> Labels:
    """A mask's labels as `[k, j, i]` on `geometry`: uint8, or uint16 for labels over 255.

    The file may store that grid with flipped or swapped axes. Any other grid is refused.
    """
    path = Path(path)
    if not is_voxel_file(path):
        raise InputError(f"{path} is not a NIfTI, NRRD or MetaImage file. Export the mask as one.")
    with refusing_damage(path), open_voxels(path) as stored:
        order, flipped = _axes_onto(path, stored, geometry)
        labels = allocate(path, stored.shape_kji, np.uint8)
        for place, slab in read_slabs(path, stored):
            if (stored.slope, stored.intercept) != (1, 0):
                slab = slab * stored.slope + stored.intercept
            if not _is_blank(slab):  # Pages that are never written take no memory.
                slab = _as_labels(path, slab)
                labels = labels.astype(np.promote_types(labels.dtype, slab.dtype), copy=False)
                labels[place] = slab
    return np.ascontiguousarray(np.flip(labels.T.transpose(order), flipped).T)


def write_mask(path: str | Path, array: NDArray[Any], geometry: Geometry) -> None:
    """Write `[k, j, i]` labels as `.nii`, `.nii.gz`, `.nrrd` or `.mha`, voxel for voxel.

    These formats hold a tilt but no uneven steps: such a mask has one slice for each of the
    image's, and a header that is exact at the first and the last.
    """
    slices, blank = _slices_of_array(array, geometry)
    write_voxels(path, slices, geometry, blank)


def write_regions(path: str | Path, regions: LabelledRegions, geometry: Geometry) -> None:
    """As `write_mask`, at a cost that follows the lesions' size and not the scan's."""
    slices, blank = _slices_of_regions(regions, geometry)
    write_voxels(path, slices, geometry, blank)


def encode_regions(regions: LabelledRegions, geometry: Geometry, suffix: str) -> bytes:
    """The bytes that `write_regions` writes to a file whose name ends with `suffix`."""
    slices, blank = _slices_of_regions(regions, geometry)
    return b"".join(encode_voxels(suffix, slices, geometry, blank))


def _slices_of_array(array: NDArray[Any], geometry: Geometry) -> tuple[list[Labels], Labels]:
    """The slices, and the one array that stands for all that are empty."""
    if array.shape != geometry.shape_kji:
        raise InputError(f"The mask has shape {array.shape}, but its image {geometry.shape_kji}.")
    used = {
        k: _as_labels("The mask", plane) for k, plane in enumerate(array) if not _is_blank(plane)
    }
    blank = np.zeros(array.shape[1:], np.result_type(np.uint8, *{x.dtype for x in used.values()}))
    return [used.get(k, blank).astype(blank.dtype, copy=False) for k in range(len(array))], blank


def _slices_of_regions(regions: LabelledRegions, geometry: Geometry) -> tuple[list[Labels], Labels]:
    dtype = _as_labels("The mask", np.array([0, *(value for _, value in regions)])).dtype
    blank = np.zeros(geometry.shape_kji[1:], dtype)
    slices = [blank] * geometry.shape_kji[0]
    for region, value in sorted(regions, key=lambda labelled: -labelled[0].volume_mm3):
        for k, section in enumerate(region.voxels, region.corner_kji[0]):
            if slices[k] is blank:
                slices[k] = blank.copy()
            slices[k][region.box[1:]][section] = value
    return slices, blank


def _is_blank(values: NDArray[Any]) -> bool:
    """Bytes seen as booleans are searched many times faster than numbers."""
    return not np.ascontiguousarray(values).view(bool).any()


def _as_labels(name: object, values: NDArray[Any]) -> Labels:
    if values.dtype in (np.bool_, np.uint8):
        return values.view(np.uint8)
    whole = True
    if values.dtype.kind == "f":
        values, exact = np.rint(np.nan_to_num(values)), np.nan_to_num(values)
        whole = np.abs(values - exact).max() < 0.01
    if not whole or values.min() < 0 or values.max() > MAX_LABEL:
        raise InputError(
            f"{name} is not a label mask: its values must be whole numbers from 0 to "
            f"{MAX_LABEL}. Threshold it if it holds probabilities."
        )
    return values.astype(np.uint8 if values.max() < 256 else np.uint16)


def _axes_onto(
    path: Path, stored: StoredVoxels, geometry: Geometry
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The file's axis for each of the image's i, j and k, and which of those run backwards."""
    size_ijk = np.array(stored.shape_kji[::-1])
    corners = np.array(list(product((0, 1), repeat=3))) * (size_ijk - 1)
    corners_mm = corners @ stored.ijk_to_lps[:3, :3].T + stored.ijk_to_lps[:3, 3]
    for affine in _affines_of(geometry):
        found = np.linalg.solve(affine[:3, :3], (corners_mm - affine[:3, 3]).T).T
        flipped = found[0] > 0.5
        for order in permutations(range(3)):
            moved, size = corners[:, order], size_ijk[list(order)]
            apart = np.abs(found - np.where(flipped, size - 1 - moved, moved)).max()
            if tuple(size) == geometry.size_ijk and apart <= TOLERANCE_VOXELS:
                return order, tuple(np.flatnonzero(flipped))
    raise InputError(
        f"{path} is not on its image's grid: it has {_grid_words(size_ijk, stored.ijk_to_lps)}, "
        f"and the image has {_grid_words(geometry.size_ijk, geometry.affine)}. Check that the two "
        "belong together, or resample the mask onto the image."
    )


def _affines_of(geometry: Geometry) -> list[Floats]:
    """The even grids that stand for a stack in a file: ours, and ITK's two for a tilted one."""
    square = untilted_affine(geometry)
    stretched = square.copy()
    stretched[:3, 2] = geometry.normal * np.linalg.norm(geometry.affine[:3, 2])
    return [geometry.affine, square, stretched]


def _grid_words(size_ijk: Any, affine: Floats) -> str:
    spacing = " × ".join(f"{step:.4g}" for step in np.linalg.norm(affine[:3, :3], axis=0))
    origin = ", ".join(f"{place:.1f}" for place in affine[:3, 3])
    return f"{' × '.join(map(str, size_ijk))} voxels of {spacing} mm from ({origin})"
