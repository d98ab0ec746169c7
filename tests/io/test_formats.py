"""One contract over every format: the same scan gives the same millimetres."""

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.images import read_image, write_image
from meaformer.lib.io.voxel_files import WRITTEN_SUFFIXES
from meaformer.lib.io.voxel_headers import RAS_TO_LPS, SUFFIXES
from meaformer.lib.phantoms.dicom import write_series
from tests.io.scans import UNEVEN_MM, enhanced, itk_image, lesion_in, save, scan, slices_of


def by_itk(suffix, orientation="LPS", compress=False, pixel=sitk.sitkInt16):
    def write(volume, folder):
        image = sitk.Cast(sitk.DICOMOrient(itk_image(volume), orientation), pixel)
        sitk.WriteImage(image, folder / f"scan{suffix}", compress)
        return folder / f"scan{suffix}"

    return write


def by_us(suffix):
    def write(volume, folder):
        write_image(volume, folder / f"scan{suffix}")
        return folder / f"scan{suffix}"

    return write


def by_nibabel(kind=nibabel.Nifti1Image, unit=("mm", 1), forms=(1, 1), order="<", axes=()):
    def write(volume, folder):
        affine = np.diag([unit[1]] * 3 + [1]) @ RAS_TO_LPS @ volume.geometry.affine
        stored = ((volume.hu.T + 1024) * 2).astype(f"{order}u2")
        header = kind.header_class(endianness=order)
        image = kind(stored.reshape(stored.shape + axes), affine, header, dtype=stored.dtype)
        image.set_qform(affine, forms[0])
        image.set_sform(affine, forms[1])
        image.header.set_xyzt_units(unit[0])
        image.header.set_slope_inter(0.5, -1024)
        nibabel.save(image, folder / "SCAN.NII")
        return folder / "SCAN.NII"

    return write


def as_ras_nrrd_in_centimetres(volume, folder):
    affine = RAS_TO_LPS @ volume.geometry.affine / 10
    header = {
        "space": "right-anterior-superior",
        "space directions": affine[:3, :3].T,
        "space origin": affine[:3, 3],
        "space units": ["cm"] * 3,
        "encoding": "bzip2",
    }
    nrrd.write(str(folder / "scan.nrrd"), volume.hu.T.astype(">i4"), header)
    return folder / "scan.nrrd"


def in_syntax(syntax, multi_frame=False):
    def write(volume, folder):
        datasets = slices_of(volume, folder, descending=True)
        datasets = [enhanced(datasets)] if multi_frame else datasets
        for dataset in datasets:
            if syntax.is_compressed:
                dataset.compress(syntax)
            dataset.file_meta.TransferSyntaxUID = syntax
        return save(datasets, folder)

    return write


FORMATS = {
    "DICOM": write_series,
    "DICOM descending": lambda volume, folder: write_series(volume, folder, descending=True),
    "DICOM feet first": lambda volume, folder: write_series(volume, folder, feet_first=True),
    **{
        f"DICOM {syntax.keyword}{' enhanced' * multi}": in_syntax(syntax, multi)
        for syntax in (ImplicitVRLittleEndian, DeflatedExplicitVRLittleEndian, RLELossless)
        for multi in (False, True)
    },
    **{f"ITK {suffix}": by_itk(suffix) for suffix in SUFFIXES},
    **{
        f"ITK {suffix} {orientation}": by_itk(suffix, orientation, True, sitk.sitkFloat32)
        for suffix in (".nii.gz", ".nrrd", ".mha", ".mhd")
        for orientation in ("RAS", "PLI", "SAR")
    },
    **{f"ours {suffix}": by_us(suffix) for suffix in WRITTEN_SUFFIXES},
    "NIfTI-2": by_nibabel(nibabel.Nifti2Image),
    "NIfTI in metres": by_nibabel(unit=("meter", 1e-3)),
    "NIfTI qform alone": by_nibabel(forms=(1, 0)),
    "NIfTI sform alone": by_nibabel(forms=(0, 2)),
    "NIfTI big endian": by_nibabel(order=">"),
    "NIfTI with spare axes": by_nibabel(axes=(1, 1)),
    "NRRD RAS in centimetres": as_ras_nrrd_in_centimetres,
}


def assert_same_scan(read, volume):
    points_ijk = np.indices(volume.geometry.size_ijk).reshape(3, -1).T
    found = read.geometry.mm_to_ijk(volume.geometry.ijk_to_mm(points_ijk))
    np.testing.assert_allclose(found, found.round(), atol=1e-3)
    assert (read.hu.T[*found.round().astype(int).T] == volume.hu.T[*points_ijk.T]).all()
    ours, true = lesion_in(read), lesion_in(volume)
    for name in ("long_axis_mm", "short_axis_mm", "volume_mm3", "center_mm"):
        assert getattr(ours, name) == pytest.approx(getattr(true, name), abs=0.01)


@pytest.mark.parametrize("form", FORMATS)
def test_the_same_scan_gives_the_same_millimetres(form, volume, tmp_path):
    assert_same_scan(read_image(FORMATS[form](volume, tmp_path)), volume)


@pytest.mark.parametrize("form", [form for form in FORMATS if form.startswith(("DICOM", "ours"))])
def test_a_tilt_is_kept(form, tmp_path):
    volume = scan(tilt_degrees=20)
    assert_same_scan(read_image(FORMATS[form](volume, tmp_path)), volume)


def test_uneven_steps_are_kept_by_dicom_and_refused_by_plain_files(tmp_path):
    volume = scan(tilt_degrees=-12, depths_mm=UNEVEN_MM)
    assert_same_scan(read_image(write_series(volume, tmp_path)), volume)
    with pytest.raises(InputError, match="unevenly spaced"):
        write_image(volume, tmp_path / "scan.nii")


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
def test_itk_reads_what_we_write(suffix, volume, tmp_path):
    image, true = sitk.ReadImage(by_us(suffix)(volume, tmp_path)), itk_image(volume)
    assert (sitk.GetArrayFromImage(image) == volume.hu).all()
    assert image.TransformIndexToPhysicalPoint((5, 6, 7)) == pytest.approx(
        true.TransformIndexToPhysicalPoint((5, 6, 7))
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_plain_file_keeps_its_own_index_grid(suffix, volume, tmp_path):
    path = by_itk(suffix, "PLI")(volume, tmp_path)
    assert np.array_equal(read_image(path).hu, sitk.GetArrayFromImage(sitk.ReadImage(path)))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_two_dimensional_file_is_one_slice(suffix, volume, tmp_path):
    sitk.WriteImage(itk_image(volume)[:, :, 3], tmp_path / f"slice{suffix}")
    read = read_image(tmp_path / f"slice{suffix}")
    assert np.array_equal(read.hu, volume.hu[3:4])
    assert read.geometry.spacing_ijk_mm == pytest.approx([0.7, 0.9, 1])
