"""Reading a CT in any format, and writing one as a plain file."""

from pathlib import Path

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.volume import DicomSource, Volume
from meaformer.lib.io.dicom_series import peek_dicom, read_dicom
from meaformer.lib.io.limits import check_pixel_size, refusing_damage
from meaformer.lib.io.voxel_files import read_hu, write_voxels
from meaformer.lib.io.voxel_headers import SUFFIXES, open_voxels

# Scans scaled to 0-1, z-scores and most masks stay within this of zero; no tissue with noise does.
NORMALISED_RANGE = 20
# A CT this wide holds fat or air, which are below 0 HU.
WIDER_THAN_ANY_ORGAN_MM = 200
DENSE_BONE_HU = 800


def read_image(path: str | Path, series: str | None = None) -> Volume:
    """Read a DICOM folder or file, or a NIfTI, NRRD or MetaImage file, as Hounsfield units.

    The volume keeps the file's own index grid; DICOM slices count up along their normal.
    `series` is a SeriesInstanceUID, or `UID:N` for the Nth acquisition in that series.
    """
    path = Path(path)
    if not is_voxel_file(path):
        return read_dicom(path, series)
    if series:
        raise InputError(f"{path} is not DICOM, so it has no series to choose. Leave that out.")
    with refusing_damage(path), open_voxels(path) as stored:
        geometry = Geometry.from_affine(stored.shape_kji, stored.ijk_to_lps)
        check_pixel_size(path, geometry.spacing_ijk_mm[: 2 if stored.shape_kji[0] == 1 else 3])
        volume = Volume(read_hu(path, stored), geometry)
    if reason := _why_not_hu(volume):
        raise InputError(f"{path} is not a CT in Hounsfield units: {reason}. Give the CT itself.")
    return volume


def peek_image(path: str | Path, series: str | None = None) -> DicomSource | None:
    """A DICOM image's patient, date and series, without its pixels. None for other formats."""
    return None if is_voxel_file(Path(path)) else peek_dicom(Path(path), series)


def write_image(volume: Volume, path: str | Path) -> None:
    """Write a `.nii`, `.nii.gz`, `.nrrd` or `.mha` file."""
    if not volume.geometry.is_even:
        raise InputError(
            f"{path} cannot hold this scan's unevenly spaced slices, and would give wrong "
            "millimetres. Keep the scan as DICOM."
        )
    write_voxels(path, volume.hu, volume.geometry)


def is_voxel_file(path: Path) -> bool:
    """Whether an existing path is a NIfTI, NRRD or MetaImage file, as against DICOM."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}. Check the path.")
    return path.is_file() and path.name.lower().endswith(SUFFIXES)


def _why_not_hu(volume: Volume) -> str | None:
    """These formats name no modality, so only what cannot be HU is refused."""
    if volume.hu[len(volume.hu) // 2].min() < -NORMALISED_RANGE:
        return None
    low, high = int(volume.hu.min()), int(volume.hu.max())
    if max(-low, high) <= NORMALISED_RANGE:
        return f"its values run from {low} to {high}, like a mask or a normalised image"
    if low < 0:
        return None
    sample = volume.hu[:: max(1, volume.hu.size // 2**22)]
    filled = sample[..., 1:] > 0
    repeats = (sample[..., 1:] == sample[..., :-1])[filled]
    if low == 0 and repeats.sum() >= 0.7 * repeats.size:
        return "it has flat regions on a background of 0, like a mask"
    extent_mm = np.sort(volume.geometry.spacing_ijk_mm * volume.geometry.size_ijk)
    wide = extent_mm[1] >= WIDER_THAN_ANY_ORGAN_MM
    if high > 255 and (wide or np.median(sample) > DENSE_BONE_HU):
        return (
            f"its values run from {low} to {high} with no fat or air below 0, like MR, PET or "
            "CT that was never rescaled"
        )
    return None
