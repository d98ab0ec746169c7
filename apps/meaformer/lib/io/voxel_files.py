"""Reading and writing the voxels of NIfTI, NRRD and MetaImage files, a few slices at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.io.compression import Gunzipped, gzipped
from meaformer.lib.io.files import atomic_write
from meaformer.lib.io.limits import allocate, damaged, store_hu
from meaformer.lib.io.voxel_headers import META_TYPES, RAS_TO_LPS, StoredVoxels

Slices = Sequence[NDArray[Any]] | NDArray[Any]

WRITTEN_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")
SLAB_VOXELS = 2**18


def read_hu(path: Path, stored: StoredVoxels) -> NDArray[np.int16]:
    """The voxels, rescaled. The usual file, gzipped 16-bit integers, is inflated in place."""
    if stored.dtype == np.int16 and isinstance(stored.stream, Gunzipped):
        data = stored.stream.rest_at_once(stored.voxel_bytes)
        if data is not None:
            hu = data.view(np.int16).reshape(stored.shape_kji)
            for plane in hu if (stored.slope, stored.intercept) != (1, 0) else ():
                store_hu(plane, stored.slope, stored.intercept, plane)
            return hu
    hu = allocate(path, stored.shape_kji, np.int16, zeroed=False)
    for place, slab in read_slabs(path, stored):
        store_hu(slab, stored.slope, stored.intercept, hu[place])
    return hu


def read_slabs(path: Path, stored: StoredVoxels) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Runs of slices as stored, each with its place along k."""
    slices, rows, columns = stored.shape_kji
    step = max(1, SLAB_VOXELS // (rows * columns))
    for k in range(0, slices, step):
        size = min(step, slices - k) * rows * columns * stored.dtype.itemsize
        data = stored.stream.read(size)
        if len(data) < size:
            raise damaged(path, ": it ends before its last voxel")
        yield slice(k, k + step), np.frombuffer(data, stored.dtype).reshape(-1, rows, columns)
    # A compressed stream checks its checksum on reaching the end. Some writers pad a little.
    slice_bytes = stored.voxel_bytes // slices
    if len(stored.stream.read(slice_bytes)) == slice_bytes:
        raise damaged(path, ": it holds more voxels than it states")


def write_voxels(path: str | Path, slices: Slices, geometry: Geometry, blank: Any = None) -> None:
    parts = encode_voxels(Path(path).name, slices, geometry, blank)
    with atomic_write(path) as draft, draft.open("wb") as file:
        file.writelines(parts)


def encode_voxels(
    name: str, slices: Slices, geometry: Geometry, blank: Any = None
) -> Iterable[Any]:
    """The parts of a file in the format that `name` ends with.

    `blank` is one array that stands for many of the slices, and so is compressed only once.
    """
    dtype, planes = slices[0].dtype, map(np.ascontiguousarray, slices)
    if name.lower().endswith(".nii"):
        return chain([_nifti_header(dtype, geometry)], planes)
    if name.lower().endswith(".nii.gz"):
        return gzipped(chain([_nifti_header(dtype, geometry)], planes), blank)
    if name.lower().endswith(".nrrd"):
        return chain([_nrrd_header(dtype, geometry)], gzipped(planes, blank))
    if name.lower().endswith(".mha"):
        packer = isal_zlib.compressobj(1)
        packed = [*map(packer.compress, planes), packer.flush()]
        return [_metaimage_header(dtype, geometry, sum(map(len, packed))), *packed]
    raise InputError(f"Cannot write {name}. End its name with {', '.join(WRITTEN_SUFFIXES)}.")


def untilted_affine(geometry: Geometry) -> Floats:
    """The grid with its slices stacked squarely, as programs that know no tilt see it."""
    affine = geometry.affine.copy()
    affine[:3, 2] = geometry.normal * (affine[:3, 2] @ geometry.normal)
    return affine


def _nifti_header(dtype: np.dtype[Any], geometry: Geometry) -> bytes:
    from nibabel.nifti1 import Nifti1Header

    header = Nifti1Header()
    header.set_data_shape(geometry.size_ijk)
    header.set_data_dtype(dtype)
    header.set_data_offset(header.single_vox_offset)
    header.set_xyzt_units("mm")
    # Only the sform can hold a tilt. ITK refuses one that does, and takes the qform.
    header.set_qform(RAS_TO_LPS @ untilted_affine(geometry), "scanner")
    header.set_sform(RAS_TO_LPS @ geometry.affine, "scanner")
    return header.binaryblock + bytes(4)


def _nrrd_header(dtype: np.dtype[Any], geometry: Geometry) -> bytes:
    *steps, origin = (f"({_joined(column, ',')})" for column in geometry.affine[:3].T)
    return (
        f"NRRD0004\ntype: {dtype.name}\ndimension: 3\nspace: left-posterior-superior\n"
        f"sizes: {_joined(geometry.size_ijk)}\nspace directions: {' '.join(steps)}\n"
        f"kinds: domain domain domain\nendian: little\nencoding: gzip\nspace origin: {origin}\n\n"
    ).encode()


def _metaimage_header(dtype: np.dtype[Any], geometry: Geometry, packed_bytes: int) -> bytes:
    steps, origin = geometry.affine[:3, :3].T, geometry.affine[:3, 3]
    spacing = np.linalg.norm(steps, axis=1)
    kind = next(name for name, code in META_TYPES.items() if dtype == code)
    return (
        "ObjectType = Image\nNDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
        f"CompressedData = True\nCompressedDataSize = {packed_bytes}\n"
        f"TransformMatrix = {_joined(steps / spacing[:, None])}\nOffset = {_joined(origin)}\n"
        f"ElementSpacing = {_joined(spacing)}\nDimSize = {_joined(geometry.size_ijk)}\n"
        f"ElementType = {kind}\nElementDataFile = LOCAL\n"
    ).encode()


def _joined(numbers: ArrayLike, separator: str = " ") -> str:
    return separator.join(f"{number:.12g}" for number in np.ravel(numbers))
