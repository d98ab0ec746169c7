"""What the header of a NIfTI, NRRD or MetaImage file says of its voxels."""

import bz2
import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Shape
from meaformer.lib.io.compression import Gunzipped, Inflated
from meaformer.lib.io.limits import check_size

RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
MAX_HEADER_BYTES = 2**20

_MM_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000, "um": 1e-3, "µm": 1e-3, "microns": 1e-3}
_NRRD_TYPES = {
    name: code
    for code, names in {
        "i1": "signed char,int8,int8_t",
        "u1": "uchar,unsigned char,uint8,uint8_t",
        "i2": "short,short int,signed short,signed short int,int16,int16_t",
        "u2": "ushort,unsigned short,unsigned short int,uint16,uint16_t",
        "i4": "int,signed int,int32,int32_t",
        "u4": "uint,unsigned int,uint32,uint32_t",
        "i8": "longlong,long long,long long int,signed long long,signed long long int,"
        "int64,int64_t",
        "u8": "ulonglong,unsigned long long,unsigned long long int,uint64,uint64_t",
        "f4": "float",
        "f8": "double",
    }.items()
    for name in names.split(",")
}
META_TYPES = {
    "MET_CHAR": "i1", "MET_UCHAR": "u1", "MET_SHORT": "i2", "MET_USHORT": "u2",
    "MET_INT": "i4", "MET_UINT": "u4", "MET_LONG": "i4", "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8", "MET_ULONG_LONG": "u8", "MET_FLOAT": "f4", "MET_DOUBLE": "f8",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class StoredVoxels:
    shape_kji: Shape
    dtype: np.dtype[Any]
    ijk_to_lps: Floats
    stream: Any
    """Uncompressed bytes, from the first voxel on."""
    slope: float = 1.0
    intercept: float = 0.0

    @property
    def voxel_bytes(self) -> int:
        return math.prod(self.shape_kji) * self.dtype.itemsize


@contextmanager
def open_voxels(path: Path) -> Iterator[StoredVoxels]:
    """Open a file by what it holds, whatever its name says."""
    with ExitStack() as files:
        file = files.enter_context(path.open("rb"))
        start = file.peek(4)[:4]
        if start == b"NRRD":
            yield _open_nrrd(path, file, files)
        elif path.suffix.lower() in (".mha", ".mhd"):
            yield _open_metaimage(path, file, files)
        else:
            yield _open_nifti(path, Gunzipped(file) if start[:2] == b"\x1f\x8b" else file)


def _open_nifti(path: Path, stream: Any) -> StoredVoxels:
    from nibabel.nifti1 import Nifti1Header
    from nibabel.nifti2 import Nifti2Header

    block = stream.read(348)
    kind = Nifti2Header if block[4:7] == b"n+2" else Nifti1Header
    # nibabel's own checks would turn a missing spacing into 1 mm.
    header = kind(block + stream.read(kind.sizeof_hdr - 348), check=False)
    if header["magic"].item() != kind.single_magic:
        raise InputError(f"{path} is not a NIfTI, NRRD or MetaImage file. Export it as one.")
    shape_kji, dtype = _shape_kji(path, header.get_data_shape()), header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise _several_values(path)
    spacing = np.abs(header["pixdim"][1:4]).astype(float)
    if shape_kji[0] == 1 and not spacing[2] > 0:
        spacing[2] = 1
    header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *spacing)
    if header["sform_code"] > 0 and header.get_sform()[:3, :2].any():
        affine = RAS_TO_LPS @ header.get_sform()
        if header["qform_code"] > 0:
            _check_one_spacing(path, affine[:3, : 2 if shape_kji[0] == 1 else 3].T, spacing)
    elif header["qform_code"] > 0:
        affine = RAS_TO_LPS @ header.get_qform()
    else:
        affine = np.diag([*spacing, 1])
    affine[:3] *= {1: 1000, 3: 1e-3}.get(int(header["xyzt_units"]) & 7, 1)
    stream.seek(max(header.get_data_offset(), kind.single_vox_offset))
    slope, intercept = header.get_slope_inter()
    affine = _completed(path, shape_kji, affine[:3, :3].T, affine[:3, 3])
    return StoredVoxels(shape_kji, dtype, affine, stream, slope or 1.0, intercept or 0.0)


def _check_one_spacing(path: Path, sform_steps: Floats, qform_spacing: Floats) -> None:
    """A qform holds no tilt, so its third spacing may be the slices' distance and not the step."""
    lengths = np.linalg.norm(sform_steps, axis=1)
    distances = np.append(lengths[:2], abs(np.linalg.qr(sform_steps.T).R.diagonal()[2:]))
    stated = qform_spacing[: len(lengths)]
    if not any(np.allclose(found, stated, rtol=0.01) for found in (lengths, distances)):
        raise InputError(
            f"{path} gives two pixel spacings: {lengths.round(3)} in its sform and "
            f"{stated.round(3)} in its qform. Export it again with one."
        )


def _open_nrrd(path: Path, file: BinaryIO, files: ExitStack) -> StoredVoxels:
    import nrrd

    header = nrrd.read_header(_header_lines(file))
    # The format allows these names with or without their space.
    name, lines_skipped, bytes_skipped = (
        header.get(key, header.get(key.replace(" ", "")))
        for key in ("data file", "line skip", "byte skip")
    )
    sizes = header["sizes"].tolist()
    if "space directions" in header:
        steps = np.array(header["space directions"], float)
    else:
        steps = np.diag(header.get("spacings", np.zeros(len(sizes))))[:, :3]
    spatial = np.isfinite(steps).all(axis=1)
    kinds = header.get("kinds", ["domain"] * len(sizes))
    for size, kind in zip(sizes, kinds, strict=True):
        if size > 1 and kind.lower() not in ("domain", "space", "???", "none"):
            raise _several_values(path)
    shape_kji = _shape_kji(path, [n for n, s in zip(sizes, spatial, strict=True) if s or n > 1])
    space = header.get("space", "LPS").upper()
    letters = [word[0] for word in space.split("-")] if "-" in space else list(space)
    signs = [-1 if letters[0] == "R" else 1, -1 if letters[1] == "A" else 1, 1]
    units = {unit.lower() for unit in header.get("space units", header.get("units", []))} - {""}
    if len(units) > 1 or not units <= _MM_PER_UNIT.keys():
        raise InputError(f"{path} has its spacing in {sorted(units)}. Export it in millimetres.")
    affine = _completed(path, shape_kji, steps[spatial], header.get("space origin", [0]))
    affine[:3] *= np.array(signs)[:, None] * _MM_PER_UNIT[min(units, default="mm")]

    order = ">" if header.get("endian", "").lower() == "big" else "<"
    dtype = np.dtype(order + _NRRD_TYPES[header["type"].lower()])
    encoding = header["encoding"].lower()
    if encoding not in ("raw", "gzip", "gz", "bzip2", "bz2") or lines_skipped:
        raise InputError(f"{path} holds its voxels as or after text. Export it as raw or gzip.")
    if name:
        file = _open_beside(path, name, files)
    stream: Any = file
    if encoding != "raw":
        stream = Gunzipped(file) if encoding.startswith("gz") else bz2.open(file)  # noqa: SIM115
    stored = StoredVoxels(shape_kji, dtype, affine, stream)
    _skip(stream, bytes_skipped or 0, io.SEEK_CUR, stored.voxel_bytes)
    return stored


def _open_metaimage(path: Path, file: BinaryIO, files: ExitStack) -> StoredVoxels:
    header = {}
    for line in _header_lines(file):
        key, _, value = line.decode(errors="replace").partition("=")
        header[key.strip()] = value.strip()
        if "ElementDataFile" in header:
            break

    def numbers(*keys: str) -> Floats:
        return np.array(next((header[key] for key in keys if key in header), "").split(), float)

    def is_set(*keys: str) -> bool:
        return any(header.get(key, "").lower() in ("true", "t", "1") for key in keys)

    sizes = list(map(int, header["DimSize"].split()))
    if int(header.get("ElementNumberOfChannels", 1)) != 1:
        raise _several_values(path)
    shape_kji, spacing = _shape_kji(path, sizes), numbers("ElementSpacing", "ElementSize")
    if spacing.size != len(sizes):
        raise _no_spacing(path)
    matrix = numbers("TransformMatrix", "Rotation", "Orientation")
    axes = matrix.reshape(len(sizes), len(sizes)) if matrix.size else np.eye(len(sizes))
    origin = numbers("Offset", "Position", "Origin")
    affine = _completed(path, shape_kji, axes * spacing[:, None], origin)

    order = ">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + META_TYPES[header["ElementType"]])
    if "BinaryData" in header and not is_set("BinaryData"):
        raise InputError(f"{path} holds its voxels as text. Export it as binary.")
    if header["ElementDataFile"].upper() != "LOCAL":
        file = _open_beside(path, header["ElementDataFile"], files)
    stream = io.BufferedReader(Inflated(file)) if is_set("CompressedData") else file
    stored = StoredVoxels(shape_kji, dtype, affine, stream)
    _skip(file, int(header.get("HeaderSize", 0)), io.SEEK_SET, stored.voxel_bytes)
    return stored


def _header_lines(file: BinaryIO) -> Iterator[bytes]:
    while file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES)):
        yield line


def _open_beside(path: Path, name: str, files: ExitStack) -> BinaryIO:
    """A detached header's data. A header cannot make us read from any other folder."""
    data = path.parent / name
    if data.parent != path.parent or not data.is_file():
        raise InputError(f"{path} needs its voxels in one file, {name!r}, in the same folder.")
    return files.enter_context(data.open("rb"))


def _skip(stream: Any, count: int, whence: int, voxel_bytes: int) -> None:
    """Both formats write -1 for "the voxels end the file"."""
    if count == -1:
        stream.seek(-voxel_bytes, io.SEEK_END)
    elif count:
        stream.seek(count, whence)


def _shape_kji(path: Path, sizes: Any) -> Shape:
    if len(sizes) < 2 or any(size != 1 for size in sizes[3:]):
        raise _several_values(path)
    columns, rows, slices = map(int, [*sizes, 1][:3])
    check_size(path, (slices, rows, columns))
    return slices, rows, columns


def _completed(path: Path, shape_kji: Shape, steps: Floats, origin: Any) -> Floats:
    """A 4×4 matrix from one step per axis. A lone slice with no depth is 1 mm deep."""
    affine, steps = np.diag([0.0, 0, 0, 1]), steps[:3, :3]
    affine[: steps.shape[1], : len(steps)] = steps.T
    affine[: min(len(origin), 3), 3] = origin[:3]
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    if shape_kji[0] == 1 and normal.any() and not affine[:3, 2].any():
        affine[:3, 2] = normal / np.linalg.norm(normal)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-15:
        raise _no_spacing(path)
    return affine


def _no_spacing(path: Path) -> InputError:
    return InputError(
        f"{path} has no pixel spacing, so nothing can be measured in millimetres. "
        "Export it again with its spacing."
    )


def _several_values(path: Path) -> InputError:
    return InputError(
        f"{path} is not one CT volume or mask: it has several values per voxel, such as RGB "
        "colours, time points or layers. Export one volume with one value per voxel."
    )
