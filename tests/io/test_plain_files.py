import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.images import peek_image, read_image, write_image
from meaformer.lib.io.voxel_files import WRITTEN_SUFFIXES
from tests.io.scans import LESION_HU, itk_image

NOISE = np.random.default_rng(0).random((3, 40, 40))


def nifti(array, folder, spacing_mm=1):
    image = nibabel.Nifti1Image(array.T, np.diag([spacing_mm] * 3 + [1]), dtype=array.dtype)
    nibabel.save(image, folder / "scan.nii")
    return folder / "scan.nii"


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
@pytest.mark.parametrize("kept", [0, 100, 3000, -3])
def test_a_truncated_file_is_refused(suffix, kept, volume, tmp_path):
    path = tmp_path / f"scan{suffix}"
    write_image(volume, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_wrong_checksum_is_refused(suffix, volume, tmp_path):
    path = tmp_path / f"scan{suffix}"
    write_image(volume, path)
    data = bytearray(path.read_bytes())
    data[-1 if suffix == ".mha" else -6] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize(
    ("array", "spacing_mm", "words"),
    [
        (NOISE, 1, "normalised"),
        (NOISE * 6 - 3, 1, "normalised"),
        (np.pad(np.full((3, 20, 20), 255, np.uint8), 5), 1, "like a mask"),
        (NOISE * 900, 6, "like MR"),
        (NOISE * 200 + 1000, 1, "never rescaled"),
        (np.stack([NOISE * -900] * 2), 1, "several values"),
        (NOISE * -900, 0.0007, "spacing of 0.0007"),
    ],
)
def test_what_cannot_be_ct_is_refused(array, spacing_mm, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read_image(nifti(array, tmp_path, spacing_mm))


@pytest.mark.parametrize(
    ("array", "spacing_mm"), [((NOISE * 255).astype(np.uint8), 6), (NOISE * 400, 1)]
)
def test_clipped_slices_and_crops_inside_an_organ_are_ct(array, spacing_mm, tmp_path):
    assert (read_image(nifti(array, tmp_path, spacing_mm)).hu == array.round()).all()


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_colour_is_refused(suffix, tmp_path):
    image = sitk.GetImageFromArray((NOISE.T * 255).astype(np.uint8), isVector=True)
    sitk.WriteImage(image, tmp_path / f"photo{suffix}")
    with pytest.raises(InputError, match="RGB"):
        read_image(tmp_path / f"photo{suffix}")


def test_nan_is_air_and_huge_values_saturate(volume, tmp_path):
    array = volume.hu.astype(np.float32)
    array[0, 0, :3] = np.nan, np.inf, -1e9
    read = read_image(nifti(array, tmp_path))
    assert read.hu[0, 0, :3].tolist() == [-1024, 32767, -32768]
    assert (read.hu[1:] == volume.hu[1:]).all() and read.hu[1:].max() == LESION_HU


@pytest.mark.parametrize(("suffix", "field"), [(".nrrd", b"space d"), (".mha", b"ElementSpacing")])
def test_a_text_header_with_no_spacing_is_refused(suffix, field, volume, tmp_path):
    path = tmp_path / f"scan{suffix}"
    write_image(volume, path)
    lines = path.read_bytes().split(b"\n")
    path.write_bytes(b"\n".join(line for line in lines if not line.startswith(field)))
    with pytest.raises(InputError, match="no pixel spacing"):
        read_image(path)


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize(
    ("size_mm", "sform_code", "words"), [(0, 0, "no pixel spacing"), (2, 1, "two pixel spacings")]
)
def test_nifti_with_no_spacing_or_two_is_refused(
    axis, size_mm, sform_code, words, volume, tmp_path
):
    path = tmp_path / "scan.nii"
    write_image(volume, path)
    data = path.read_bytes()
    header = nibabel.Nifti1Header(data[:348])
    header["pixdim"][axis], header["sform_code"] = size_mm, sform_code
    path.write_bytes(header.binaryblock + data[348:])
    with pytest.raises(InputError, match=words):
        read_image(path)


def test_a_header_cannot_name_a_file_in_another_folder(volume, tmp_path):
    sitk.WriteImage(itk_image(volume), tmp_path / "scan.mhd")
    header = (tmp_path / "scan.mhd").read_text()
    (tmp_path / "upload").mkdir()
    for name in ("../scan.raw", tmp_path / "scan.raw", "lost.raw"):
        (tmp_path / "upload/scan.mhd").write_text(header.replace("scan.raw", str(name)))
        with pytest.raises(InputError, match="same folder"):
            read_image(tmp_path / "upload/scan.mhd")


def test_a_missing_or_unknown_file_and_a_needless_series_are_refused(volume, tmp_path):
    with pytest.raises(InputError, match="no file or folder"):
        read_image(tmp_path / "scan.nii")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match="no DICOM image"):
        read_image(tmp_path / "photo.png")
    assert peek_image(nifti(volume.hu, tmp_path)) is None
    with pytest.raises(InputError, match="no series to choose"):
        read_image(tmp_path / "scan.nii", series="1.2")


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_more_voxels_than_the_header_states_are_refused(suffix, volume, tmp_path):
    path = tmp_path / f"scan{suffix}"
    write_image(volume, path)
    path.write_bytes(path.read_bytes().replace(b"27 21 9", b"20 21 9"))
    with pytest.raises(InputError, match="more voxels than it states"):
        read_image(path)


@pytest.mark.parametrize("members", [1, 2])
def test_gzipped_nifti_is_rescaled_in_one_member_or_several(members, volume, tmp_path):
    data = nifti((volume.hu + 1024) * 2, tmp_path).read_bytes()
    header = nibabel.Nifti1Header(data[:348])
    header.set_slope_inter(0.5, -1024)
    parts = np.array_split(np.frombuffer(header.binaryblock + data[348:], np.uint8), members)
    (tmp_path / "scan.nii.gz").write_bytes(b"".join(map(gzip.compress, parts)))
    assert np.array_equal(read_image(tmp_path / "scan.nii.gz").hu, volume.hu)


def test_the_other_spellings_of_a_nrrd_header(volume, tmp_path):
    (tmp_path / "scan.nrrd").write_bytes(
        b"NRRD0004\ntype: SHORT\ndimension: 3\nsizes: 27 21 9\nspacings: 1 1 2\nendian: BIG\n"
        b"encoding: raw\nbyteskip: 6\n\nunused" + volume.hu.astype(">i2").tobytes()
    )
    assert np.array_equal(read_image(tmp_path / "scan.nrrd").hu, volume.hu)
