import datetime
import errno
import os
import subprocess
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.encaps import encapsulate
from pydicom.uid import ImplicitVRLittleEndian, JPEG2000Lossless, SecondaryCaptureImageStorage

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_choice import AcquisitionChoiceError
from meaformer.lib.io.dicom_results import write_dicom_results
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.images import peek_image, read_image
from tests.io.scans import EVEN_MM, changed, enhanced, item, labelled, save, scan, slices_of

CORONAL = [1, 0, 0, 0, 0, -1]


def test_everything_else_in_the_folder_is_passed_over(volume, slices, tmp_path):
    save(slices[::2], tmp_path / "a", prefix="z")
    save(slices[1::2], tmp_path / "b/deeper")
    write_dicom_results(tmp_path, read_image(tmp_path), labelled(read_image(tmp_path)))
    save(slices[2:5], tmp_path / "copies")
    others = [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2"},
        {"ImageOrientationPatient": CORONAL},
        {"Modality": "PT", "SeriesInstanceUID": "1.3"},
        {"SOPClassUID": SecondaryCaptureImageStorage, "ImagePositionPatient": None},
    ]
    save([changed(slices[:1], True, **other)[0] for other in others], tmp_path, "other")
    for name, content in [("notes.txt", b"x" * 999), ("empty", b""), ("._ct0.dcm", b"\0\5")]:
        (tmp_path / name).write_bytes(content)
    (tmp_path / "a/z0.dcm").rename(tmp_path / "a/IM0001")
    (tmp_path / "sr.dcm").write_bytes((tmp_path / "sr.dcm").read_bytes()[:500])
    assert np.array_equal(read_image(tmp_path).hu, volume.hu)


def test_a_subfolder_that_cannot_be_read_is_not_left_out(volume, slices, tmp_path, monkeypatch):
    def scandir(path, allowed=os.scandir):
        if path.endswith(closed):  # Permissions would not hold back a test that runs as root.
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return allowed(path)

    save(slices[:4], tmp_path / "lower")
    save(slices[4:], tmp_path / "upper")
    (tmp_path / "lost+found").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    closed = "lost+found"
    assert np.array_equal(read_image(tmp_path).hu, volume.hu)
    closed = "lower"
    with pytest.raises(InputError, match="lower cannot be read"):
        read_image(tmp_path)


def test_the_source_is_known_with_or_without_reading_pixels(slices, tmp_path):
    save(changed(slices, PatientID="Zoë", StudyDate="", SeriesDate="20240115"), tmp_path)
    for source in (read_image(tmp_path).dicom, peek_image(tmp_path)):
        assert (source.patient_id, source.date) == ("Zoë", datetime.date(2024, 1, 15))
        assert [h.SOPInstanceUID for h in source.headers] == [s.SOPInstanceUID for s in slices]


def test_datasets_in_any_order_give_a_volume_that_keeps_no_pixel_data(volume, slices):
    read = volume_from_datasets(slices[::-1])
    assert np.array_equal(read.hu, volume.hu)
    assert not any("PixelData" in header for header in read.dicom.headers)
    assert volume_from_datasets([enhanced(slices[::-1])]).dicom.frame_numbers[:2] == (9, 8)


def test_one_file_is_one_slice(volume, slices, tmp_path):
    read = read_image(save(slices, tmp_path) / "ct3.dcm")
    assert np.array_equal(read.hu, volume.hu[3:4])
    assert read.geometry.slab_depths_mm.tolist() == [2.5]


def test_a_missing_slice_is_a_gap(slices, tmp_path):
    geometry = read_image(save(slices[:4] + slices[5:], tmp_path)).geometry
    assert np.flatnonzero(geometry.gap_after).tolist() == [3]
    assert geometry.slab_depths_mm == pytest.approx(2.5)


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("undefined", [False, True])
def test_nested_attributes_and_long_headers_do_not_mislead(
    implicit, undefined, volume, slices, tmp_path
):
    for dataset in slices:
        icon = item(Rows=2, PixelSpacing=[9, 9], ReferencedImageSequence=[item(Modality="MR")])
        icon.add_new("PixelData", "OB", bytes(40_000))
        dataset.IconImageSequence = [icon]
        dataset["IconImageSequence"].is_undefined_length = undefined
        icon["ReferencedImageSequence"].is_undefined_length = undefined
        icon.is_undefined_length_sequence_item = undefined
        if implicit:
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    read = read_image(save(slices, tmp_path))
    assert np.array_equal(read.hu, volume.hu) and read.geometry.same_grid(volume.geometry)


def test_files_without_a_preamble_are_read(volume, slices, tmp_path):
    for n, dataset in enumerate(slices):
        pydicom.dcmwrite(tmp_path / str(n), pydicom.Dataset(dataset), implicit_vr=True)
    assert np.array_equal(read_image(tmp_path).hu, volume.hu)


def test_each_slice_has_its_own_rescale_and_spare_bits_are_dropped(volume, slices, tmp_path):
    for k, dataset in enumerate(slices):
        dataset.update({"RescaleSlope": 0.5, "RescaleIntercept": 10 * k})
        dataset.update({"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 1})
        dataset.PixelData = ((volume.hu[k] - 10 * k) * 2 & 0x0FFF | 0x4000).tobytes()
    assert np.array_equal(read_image(save(slices, tmp_path)).hu, volume.hu)
    assert np.array_equal(volume_from_datasets([enhanced(slices)]).hu, volume.hu)


def test_bright_padding_is_air_but_the_same_value_inside_is_kept(slices, tmp_path):
    stored = slices[0].pixel_array.copy()
    stored[:, :2] = stored[:, -1] = stored[9, 9] = 4095
    slices[0].PixelData = stored.tobytes()
    slices[0].add_new("PixelPaddingValue", "US", 4095)
    assert read_image(save(slices, tmp_path)).hu[0, 9, [0, 1, 9, -1]].tolist() == [
        -1024,
        -1024,
        3071,
        -1024,
    ]


def test_several_series_are_listed_and_one_can_be_chosen(volume, slices, tmp_path):
    save(slices, tmp_path)
    save(
        changed(slices[:4], True, SeriesInstanceUID="1.2", SeriesDescription="Late"), tmp_path, "b"
    )
    for series in (None, "9.9"):
        with pytest.raises(InputError, match=r"(?s)--series.*9 images.*1\.2  4 images, 'Late'"):
            read_image(tmp_path, series)
    assert np.array_equal(read_image(tmp_path, "1.2").hu, volume.hu[:4])


@pytest.mark.parametrize(
    ("offset_mm", "count", "told_by"),
    [
        (0, 9, {"AcquisitionNumber": 2}),
        (0, 5, {"AcquisitionNumber": 2}),
        (1, 9, {"AcquisitionNumber": 2}),
        (0, 9, {"InstanceNumber": 50}),
    ],
)
def test_acquisitions_are_never_mixed(offset_mm, count, told_by, volume, slices, tmp_path):
    later, uid = scan(depths_mm=EVEN_MM + offset_mm, seed=1), slices[0].SeriesInstanceUID
    second = changed(slices_of(later, tmp_path)[:count], SeriesInstanceUID=uid, **told_by)
    save(second + slices, tmp_path)
    with pytest.raises(AcquisitionChoiceError, match=f"(?s){uid}:2  {count} slices") as refusal:
        read_image(tmp_path)
    assert list(refusal.value.choices) == [f"{uid}:1", f"{uid}:2"]
    assert np.array_equal(read_image(tmp_path, f"{uid}:1").hu, volume.hu)
    assert np.array_equal(read_image(tmp_path, f"{uid}:2").hu, later.hu[:count])


@pytest.mark.parametrize("numbers", ["111122222", "123456789", "112222211", "121212121"])
def test_acquisitions_that_tile_the_patient_are_one_scan(numbers, volume, slices, tmp_path):
    for dataset, number in zip(slices, numbers, strict=True):
        dataset.AcquisitionNumber = number
    assert np.array_equal(read_image(save(slices, tmp_path)).hu, volume.hu)


def test_acquisitions_may_share_the_slice_where_they_meet_and_no_more(volume, slices, tmp_path):
    second = changed(slices, True, AcquisitionNumber=2)
    assert np.array_equal(volume_from_datasets(slices[:5] + second[4:]).hu, volume.hu)
    for more in (slices[:6] + second[4:], slices + second[4:5]):
        with pytest.raises(AcquisitionChoiceError):
            volume_from_datasets(more)


def test_jpeg_2000_that_lost_its_sign_is_read_at_its_own_precision(volume, slices):
    stored = (volume.hu[0] & 0x1FFF).astype(np.uint16)
    stream = imagecodecs.jpeg2k_encode(stored, codecformat="J2K", bitspersample=13)
    signed = {"PixelRepresentation": 1, "BitsStored": 16, "RescaleIntercept": 0}
    (image,) = changed(slices[:1], PixelData=encapsulate([stream]), **signed)
    image.file_meta.TransferSyntaxUID = JPEG2000Lossless
    assert np.array_equal(volume_from_datasets([image]).hu[0], volume.hu[0])


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"Modality": "MR"}, "not CT: its modality is MR"),
        ({"PixelSpacing": None}, "no pixel spacing"),
        ({"PixelSpacing": [0, 0]}, "pixel spacing of 0"),
        ({"ImagePositionPatient": None}, "where it lies"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        ({"RescaleIntercept": None}, "Hounsfield"),
        ({"RescaleType": "MGML"}, "'MGML', not Hounsfield"),
        ({"RescaleType": "100ug/cm3"}, "not Hounsfield"),
        ({"Rows": 60_000, "Columns": 60_000}, "over the limit"),
        ({"Rows": 20}, "damaged"),
        ({"PixelData": None}, "no pixels"),
    ],
)
def test_a_series_that_cannot_be_measured_is_refused(attributes, words, slices, tmp_path):
    with pytest.raises(InputError, match=words):
        read_image(save(changed(slices, **attributes), tmp_path))


def test_a_slice_cut_short_anywhere_is_refused_by_name(slices, tmp_path):
    path = save(slices[:3], tmp_path) / "ct2.dcm"
    whole = path.read_bytes()
    for kept in [*range(132, 1300, 7), len(whole) - 1]:
        path.write_bytes(whole[:kept])
        with pytest.raises(InputError, match=r"ct2\.dcm is truncated"):
            read_image(tmp_path)


def test_reading_a_series_imports_no_heavy_library(slices, tmp_path):
    code = (
        "import sys; from meaformer.lib.io.images import read_image; read_image(sys.argv[1]);"
        "assert not {'pydicom', 'SimpleITK', 'nibabel', 'pandas', 'highdicom'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, save(slices, tmp_path)], check=True)


def test_every_real_transfer_syntax_gives_the_same_slice(real_data, tmp_path):
    paths = sorted((real_data / "dicom/transfer-syntaxes").iterdir())
    plain = pydicom.dcmread(paths[0]).pixel_array - 1024
    assert len(paths) == 16
    for path in paths:
        dataset, hu = pydicom.dcmread(path), read_image(path).hu[0]
        lossy = "DERIVED" in str(dataset.ImageType)
        assert np.abs(hu - plain).mean() <= lossy * (25 if dataset.BitsStored == 8 else 5), path
        (tmp_path / "half.dcm").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(InputError, match="truncated"):
            read_image(tmp_path / "half.dcm")


@pytest.mark.parametrize("name", ["series/4d-lung-113", "dicom/gantry-tilt"])
def test_real_series_agree_with_itk_and_with_each_slice_header(name, real_data):
    read = read_image(real_data / name)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(real_data / name)))
    assert np.array_equal(read.hu, sitk.GetArrayViewFromImage(image))
    positions = [header.ImagePositionPatient for header in read.dicom.headers]
    np.testing.assert_allclose(read.geometry.slice_origins_mm, positions)
    assert not read.geometry.gap_after.any()


def test_a_real_enhanced_image_counts_up_along_its_normal(real_data):
    path = real_data / "dicom/enhanced-multiframe.dcm"
    read = read_image(path)
    assert read.dicom.frame_numbers == (2, 1)
    assert np.array_equal(read.hu, pydicom.dcmread(path).pixel_array[::-1].astype(int) - 1024)
