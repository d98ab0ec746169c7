import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom import config

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.lesion import Flag
from meaformer.lib.io.dicom_results import read_outlines, write_dicom_results
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.images import read_image
from meaformer.lib.io.labels import Identity, LabelledLesion
from meaformer.lib.io.seg import read_seg
from meaformer.lib.io.seg_writer import build_seg
from meaformer.lib.io.sr import read_sr
from meaformer.lib.io.sr_writer import build_sr
from tests.io.scans import UNEVEN_MM, changed, enhanced, labelled, lesion_in, save, scan, slices_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning:highdicom")

OPTIONAL = (
    "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID SliceThickness "
    "AccessionNumber ReferringPhysicianName FrameOfReferenceUID SpecificCharacterSet InstanceNumber"
)


def malformed(folder):
    datasets = slices_of(scan(), folder)
    with config.disable_value_validation():
        odd = {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyID": "x" * 40}
        return changed(datasets, PatientName="Zoë", SpecificCharacterSet="ISO_IR 100", **odd)


def coronal(folder):
    datasets = changed(slices_of(scan(), folder), ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    for k, dataset in enumerate(datasets):
        dataset.ImagePositionPatient = [0, 2.5 * k, 0]
    return datasets


SOURCES = {
    "ascending": lambda folder: slices_of(scan(), folder),
    "descending": lambda folder: slices_of(scan(), folder, descending=True),
    "feet first": lambda folder: slices_of(scan(), folder, feet_first=True),
    "tilted and uneven": lambda folder: slices_of(scan(18, UNEVEN_MM), folder),
    "multi-frame": lambda folder: [enhanced(slices_of(scan(), folder, descending=True))],
    "bare": lambda folder: changed(slices_of(scan(), folder), **dict.fromkeys(OPTIONAL.split())),
    "malformed": malformed,
    "coronal": coronal,
}


@pytest.fixture(scope="module", params=SOURCES)
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    volume = read_image(save(SOURCES[request.param](folder), folder))
    lesions = labelled(volume)
    return volume, lesions, *write_dicom_results(folder, volume, lesions)


def test_a_seg_reads_back_voxel_for_voxel(written):
    volume, lesions, seg, _ = written
    outlines = read_outlines(seg, volume)
    for outline, lesion in zip(outlines, lesions, strict=True):
        assert np.array_equal(outline.region.mask(), lesion.lesion.mask())
        for field in ("name", "label_value", "tracking_uid"):
            assert getattr(outline, field) == getattr(lesion, field)
    assert [outline.organ for outline in outlines] == ["Liver", "left hilum", None]
    assert pydicom.dcmread(seg).PatientName == volume.dicom.headers[0].get("PatientName", "")


def test_highdicom_finds_each_segment_on_its_source_image(written):
    volume, lesions, path, _ = written
    seg, source = hd.seg.segread(path), volume.dicom
    uids = [header.SOPInstanceUID for header in source.headers]
    options = {"assert_missing_frames_are_empty": True}
    if source.frame_numbers:
        found = seg.get_pixels_by_source_frame(uids[0], source.frame_numbers, **options)
    else:
        found = seg.get_pixels_by_source_instance(uids, **options)
    assert np.array_equal(found, np.stack([lesion.lesion.mask() for lesion in lesions], -1))
    assert seg.SegmentsOverlap == "YES"


def test_an_sr_reads_back_as_the_same_calipers(written):
    volume, lesions, _, sr = written
    for axes, lesion in zip(read_sr(pydicom.dcmread(sr), volume), lesions, strict=True):
        assert (axes.name, axes.tracking_uid) == (lesion.name, lesion.tracking_uid)
        true = lesion.lesion.measurement
        assert axes.measurement.slice == true.slice
        assert axes.measurement.long_axis.ends_mm == pytest.approx(true.long_axis.ends_mm, abs=1e-3)
        assert axes.measurement.short_axis.length_mm == pytest.approx(
            true.short_axis.length_mm, abs=1e-3
        )


def test_dciodvfy_finds_no_error(written, need):
    need(shutil.which("dciodvfy"), "dciodvfy, from dicom3tools")
    for path, kind in zip(written[2:], (b"Segmentation", b"Comprehensive"), strict=True):
        lines = subprocess.run(["dciodvfy", path], capture_output=True).stderr.splitlines()
        assert any(line.startswith(kind) for line in lines)
        assert [line for line in lines if b"Error" in line] == []


def test_an_sr_has_the_form_that_ohif_needs(slices):
    volume = volume_from_datasets(slices)
    lesion = lesion_in(volume)
    sr = build_sr(volume, [LabelledLesion(lesion, "T1")], Identity(reader="Ann"))
    (group,) = sr.ContentSequence[-1].ContentSequence
    items = {item.ConceptNameCodeSequence[0].CodeMeaning: item for item in group.ContentSequence}
    assert items["Tracking Identifier"].TextValue == "Cornerstone3DTools@^0.1.0:Bidirectional"
    assert items["Comment"].TextValue == "T1"
    values = [
        items[name].MeasuredValueSequence[0] for name in ("Long Axis", "Short Axis", "Volume")
    ]
    true = [lesion.long_axis_mm, lesion.short_axis_mm, lesion.volume_mm3]
    assert [value.NumericValue for value in values] == pytest.approx(true, abs=0.01)
    (line,), (point,) = items["Long Axis"].ContentSequence, items["Volume"].ContentSequence
    assert (line.GraphicType, point.GraphicType) == ("POLYLINE", "POINT")
    image = slices[lesion.slice]
    assert (
        line.ContentSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        == image.SOPInstanceUID
    )
    to_mm = hd.spatial.ImageToReferenceTransformer.for_image(image)
    ends_mm = to_mm(np.reshape(line.GraphicData, (2, 2)))
    assert ends_mm == pytest.approx(lesion.measurement.long_axis.ends_mm, abs=1e-3)


def test_one_lesion_with_a_wild_name_is_one_valid_segment(slices):
    volume, identity = volume_from_datasets(slices), Identity(reader="A\\B^C=D")
    seg = build_seg(volume, [LabelledLesion(lesion_in(volume), "a\\b\n" + "é" * 99)], identity)
    assert seg.SegmentSequence[0].SegmentLabel == "a b " + "é" * 30
    assert (seg.SegmentsOverlap, seg.SOPInstanceUID) == ("NO", identity.instance_uid)


def test_lesions_need_their_own_dicom_series(volume, slices, tmp_path):
    with pytest.raises(InputError, match="Give the image as DICOM"):
        write_dicom_results(tmp_path / "out", volume, labelled(volume))
    with pytest.raises(InputError, match="another image"):
        write_dicom_results(tmp_path / "out", volume_from_datasets(slices), labelled(scan(20)))
    assert write_dicom_results(tmp_path / "out", volume, []) == []
    assert not (tmp_path / "out").exists()


def test_a_doubt_and_the_intervals_show_in_any_viewer_and_spoil_no_name(slices):
    volume = volume_from_datasets(slices)
    lesion = lesion_in(volume)
    long_axis = replace(lesion.measurement.long_axis, interval_mm=(11.04, 17.5))
    doubtful = replace(lesion.measurement, long_axis=long_axis, flags=(Flag.NEEDS_REVIEW,))
    lesions = [LabelledLesion(replace(lesion, measurement=doubtful), "T1", 3)]
    seg, report = build_seg(volume, lesions), build_sr(volume, lesions)
    texts = {element.value for element in report.iterall() if element.keyword == "TextValue"}
    assert {Flag.NEEDS_REVIEW.words, "long axis 11.0 to 17.5 mm"} < texts
    assert Flag.NEEDS_REVIEW.words in seg.SegmentSequence[0].SegmentDescription
    assert (read_seg(seg, volume)[0].label_value, read_sr(report, volume)[0].name) == (3, "T1")
