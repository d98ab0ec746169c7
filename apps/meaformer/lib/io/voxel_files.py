"""Reading and writing the voxels of NIfTI, NRRD and MetaImage files, a few slices at a time."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import ArrayLike, NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.io.files import atomic_write
from meaformer.lib.io.limits import damaged
from meaformer.lib.io.voxel_headers import META_TYPES, RAS_TO_LPS, StoredVoxels

WRITTEN_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")
SLAB_VOXELS = 2**18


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
    stored.stream.read(1)  # A compressed stream checks its checksum on reaching the end.


def write_voxels(path: str | Path, voxels: NDArray[Any], geometry: Geometry) -> None:
    parts = encode_voxels(Path(path).name, voxels, geometry)
    with atomic_write(path) as draft, draft.open("wb") as file:
        file.writelines(parts)


def encode_voxels(name: str, voxels: NDArray[Any], geometry: Geometry) -> list[Any]:
    """The parts of a file in the format that `name` ends with."""
    voxels = np.ascontiguousarray(voxels)
    name = name.lower()
    if name.endswith(".nii"):
        return [_nifti_header(voxels, geometry), voxels.data]
    if name.endswith(".nii.gz"):
        return [_gzipped(_nifti_header(voxels, geometry), *voxels)]
    if name.endswith(".nrrd"):
        return [_nrrd_header(voxels, geometry), _gzipped(*voxels)]
    if name.endswith(".mha"):
        packed = isal_zlib.compress(voxels.data, 1)
        return [_metaimage_header(voxels, geometry, len(packed)), packed]
    raise InputError(f"Cannot write {name}. End its name with {', '.join(WRITTEN_SUFFIXES)}.")


def untilted_affine(geometry: Geometry) -> Floats:
    """The grid with its slices stacked squarely, as programs that know no tilt see it."""
    affine = geometry.affine.copy()
    affine[:3, 2] = geometry.normal * (affine[:3, 2] @ geometry.normal)
    return affine


def _gzipped(*parts: Any) -> bytes:
    buffer = io.BytesIO()
    with igzip.IGzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as file:
        for part in parts:
            file.write(part)
    return buffer.getvalue()


def _nifti_header(voxels: NDArray[Any], geometry: Geometry) -> bytes:
    from nibabel.nifti1 import Nifti1Header

    header = Nifti1Header()
    header.set_data_shape(geometry.size_ijk)
    header.set_data_dtype(voxels.dtype)
    header.set_data_offset(header.single_vox_offset)
    header.set_xyzt_units("mm")
    # Only the sform can hold a tilt. ITK refuses one that does, and takes the qform.
    header.set_qform(RAS_TO_LPS @ untilted_affine(geometry), "scanner")
    header.set_sform(RAS_TO_LPS @ geometry.affine, "scanner")
    return header.binaryblock + bytes(4)


def _nrrd_header(voxels: NDArray[Any], geometry: Geometry) -> bytes:
    *steps, origin = (f"({_joined(column, ',')})" for column in geometry.affine[:3].T)
    return (
        f"NRRD0004\ntype: {voxels.dtype.name}\ndimension: 3\nspace: left-posterior-superior\n"
        f"sizes: {_joined(geometry.size_ijk)}\nspace directions: {' '.join(steps)}\n"
        f"kinds: domain domain domain\nendian: little\nencoding: gzip\nspace origin: {origin}\n\n"
    ).encode()


def _metaimage_header(voxels: NDArray[Any], geometry: Geometry, packed_bytes: int) -> bytes:
    steps, origin = geometry.affine[:3, :3].T, geometry.affine[:3, 3]
    spacing = np.linalg.norm(steps, axis=1)
    kind = next(name for name, code in META_TYPES.items() if voxels.dtype == code)
    return (
        "ObjectType = Image\nNDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
        f"CompressedData = True\nCompressedDataSize = {packed_bytes}\n"
        f"TransformMatrix = {_joined(steps / spacing[:, None])}\nOffset = {_joined(origin)}\n"
        f"ElementSpacing = {_joined(spacing)}\nDimSize = {_joined(geometry.size_ijk)}\n"
        f"ElementType = {kind}\nElementDataFile = LOCAL\n"
    ).encode()


def _joined(numbers: ArrayLike, separator: str = " ") -> str:
    return separator.join(f"{number:.12g}" for number in np.ravel(numbers))
