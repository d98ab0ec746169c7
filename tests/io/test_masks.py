import zlib

import numpy as np
import pytest
import SimpleITK as sitk

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.pieces import labelled_regions
from meaformer.lib.io.masks import encode_regions, read_mask, write_mask, write_regions
from meaformer.lib.io.voxel_files import WRITTEN_SUFFIXES
from meaformer.lib.phantoms.dicom import write_series
from tests.io.scans import EVEN_MM, SHAPE_KJI, UNEVEN_MM, itk_image, scan

LABELS = np.random.default_rng(0).integers(0, 4, SHAPE_KJI, np.uint8)
STACKS = [(0, EVEN_MM), (20, EVEN_MM), (0, UNEVEN_MM), (-15, UNEVEN_MM)]


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
@pytest.mark.parametrize("stack", STACKS)
def test_a_mask_reads_back_voxel_for_voxel_here_and_in_itk(suffix, stack, tmp_path):
    geometry, path = scan(*stack).geometry, tmp_path / f"mask{suffix}"
    write_mask(path, LABELS, geometry)
    assert np.array_equal(read_mask(path, geometry), LABELS)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), LABELS)


@pytest.mark.parametrize("stack", STACKS)
def test_a_mask_that_itk_made_on_the_dicom_series_is_accepted(stack, tmp_path):
    volume = scan(*stack)
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(write_series(volume, tmp_path)))
    mask = sitk.GetImageFromArray(LABELS)
    mask.CopyInformation(sitk.ReadImage(names))
    sitk.WriteImage(mask, tmp_path / "mask.nrrd")
    assert np.array_equal(read_mask(tmp_path / "mask.nrrd", volume.geometry), LABELS)


@pytest.mark.parametrize("orientation", ["RAS", "LPI", "PLS", "SAR", "AIL"])
def test_flipped_and_swapped_axes_are_the_same_grid(orientation, volume, tmp_path):
    mask = sitk.DICOMOrient(itk_image(volume, LABELS.astype(np.float32)), orientation)
    sitk.WriteImage(mask, tmp_path / "mask.nii.gz")
    assert np.array_equal(read_mask(tmp_path / "mask.nii.gz", volume.geometry), LABELS)


@pytest.mark.parametrize("array", [LABELS > 1, LABELS.astype(np.int64) * 1000])
def test_booleans_and_large_labels_are_kept(array, volume, tmp_path):
    write_mask(tmp_path / "mask.nrrd", array, volume.geometry)
    assert np.array_equal(read_mask(tmp_path / "mask.nrrd", volume.geometry), array)


@pytest.mark.parametrize("change", ["shifted", "scaled", "cropped", "mirrored in place"])
def test_another_grid_is_refused(change, volume, tmp_path):
    mask = itk_image(volume, LABELS[:-1] if change == "cropped" else LABELS)
    if change == "shifted":
        mask.SetOrigin(mask.TransformContinuousIndexToPhysicalPoint((0.5, 0, 0)))
    if change == "scaled":
        mask.SetSpacing((0.72, 0.9, 2.5))
    if change == "mirrored in place":
        mask.SetDirection((1, 0, 0, 0, 1, 0, 0, 0, -1))
    sitk.WriteImage(mask, tmp_path / "mask.mha")
    with pytest.raises(InputError, match="not on its image's grid"):
        read_mask(tmp_path / "mask.mha", volume.geometry)


@pytest.mark.parametrize("array", [LABELS / 3, LABELS.astype(np.int16) - 1000])
def test_probabilities_and_scans_are_not_masks(array, volume, tmp_path):
    sitk.WriteImage(itk_image(volume, array), tmp_path / "mask.nii")
    with pytest.raises(InputError, match="not a label mask"):
        read_mask(tmp_path / "mask.nii", volume.geometry)


def test_a_refused_mask_writes_nothing(volume, tmp_path):
    for name, array, words in [("m.nii", LABELS[1:], "shape"), ("m.png", LABELS, "End its name")]:
        with pytest.raises(InputError, match=words):
            write_mask(tmp_path / name, array, volume.geometry)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
def test_regions_are_written_as_their_label_map_with_the_smaller_on_top(suffix, volume, tmp_path):
    large, small = np.zeros((2, *SHAPE_KJI), np.uint16)
    large[1:3, 2:12, 3:13], large[6, 4, 4], small[2:4, 4:6, 5:8] = 300, 300, 2
    grid, path = volume.geometry, tmp_path / f"mask{suffix}"
    regions = [(labelled_regions(x, grid)[value], value) for x, value in ((small, 2), (large, 300))]
    write_regions(path, regions, grid)
    labels = np.where(small, small, large)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), labels)
    assert encode_regions(regions, grid, suffix) == path.read_bytes()


def test_empty_slices_stay_within_one_gzip_member(volume):
    unpacker = zlib.decompressobj(wbits=31)
    data = unpacker.decompress(encode_regions([], volume.geometry, ".nii.gz"))
    assert (data[352:], unpacker.eof, unpacker.unused_data) == (bytes(volume.hu.size), True, b"")
