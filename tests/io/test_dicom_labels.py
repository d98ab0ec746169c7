"""SEG, RTSTRUCT and SR as other tools make them."""

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes
from pydicom.uid import RLELossless

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_references import refers_to
from meaformer.lib.io.dicom_results import read_outlines
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.images import read_image
from meaformer.lib.io.labels import names_lesion
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.rtstruct import read_rtstruct
from meaformer.lib.io.seg import read_seg
from meaformer.lib.io.sr import read_sr
from tests.io.scans import LESION_HU, changed, item, scan, slices_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def ct(slices):
    return volume_from_datasets(slices)


@pytest.fixture
def labels(volume):
    labels = (volume.hu == LESION_HU).astype(np.uint8)
    labels[6:8, 12:17, 18:22] = 2
    return labels


def foreign_seg(slices, pixels, kind="BINARY", **options):
    code = codes.SCT.Lesion
    segments = [hd.seg.SegmentDescription(n, f"S{n}", code, code, "MANUAL") for n in (1, 2)]
    uids = ("1.2", 1, "1.3", 1)
    return hd.seg.Segmentation(slices, pixels, kind, segments, *uids, *"abcd", **options)


def assert_labels(outlines, labels):
    assert [(outline.name, outline.label_value) for outline in outlines] == [("S1", 1), ("S2", 2)]
    for outline in outlines:
        assert np.array_equal(outline.region.mask(), labels == outline.label_value)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("sparse", [True, False])
def test_each_kind_of_seg_is_read(kind, sparse, slices, ct, labels):
    pixels, options = labels[::-1], {"omit_empty_frames": sparse}
    if kind == "FRACTIONAL":
        pixels = np.where(pixels[..., None] == [1, 2], 0.55, 0.45)
    if kind != "BINARY" and sparse:
        options["transfer_syntax_uid"] = RLELossless
    assert_labels(read_seg(foreign_seg(slices[::-1], pixels, kind, **options), ct), labels)


def as_grid(ct, labels):
    affine = ct.geometry.affine[:, [2, 1, 0, 3]]
    frame = ct.dicom.headers[0].FrameOfReferenceUID
    return hd.Volume(labels, affine, "PATIENT", frame_of_reference_uid=frame)


def test_a_cropped_flipped_and_turned_seg_lands_on_the_images_grid(slices, ct, labels):
    grid = as_grid(ct, labels)[1:, 2:19, :24].flip_spatial([0, 1]).swap_spatial_axes(1, 2)
    assert_labels(read_seg(foreign_seg(slices, grid), ct), labels)


def test_a_seg_with_finer_pixels_lands_on_the_images_grid(slices, ct, labels):
    grid = as_grid(ct, labels)
    finer = np.diag([1, 1 / 3, 1 / 3, 1])
    finer[1:3, 3] = -1 / 3
    pixels = labels.repeat(3, axis=1).repeat(3, axis=2)
    grid = hd.Volume(pixels, grid.affine @ finer, "PATIENT", grid.frame_of_reference_uid)
    assert_labels(read_seg(foreign_seg(slices, grid), ct), labels)


def test_frames_with_no_position_are_placed_by_their_source_image(slices, ct, labels):
    seg = foreign_seg(slices, labels)
    for groups in seg.PerFrameFunctionalGroupsSequence:
        del groups.PlanePositionSequence
    assert_labels(read_seg(seg, ct), labels)


@pytest.mark.parametrize(("shift_mm", "words"), [(1.2, "do not lie on"), (-2.5, "contradicts")])
def test_a_misplaced_frame_is_refused(shift_mm, words, slices, ct, labels):
    seg = foreign_seg(slices, labels)
    place = seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0]
    place.ImagePositionPatient = np.add(place.ImagePositionPatient, [0, 0, shift_mm]).tolist()
    with pytest.raises(InputError, match=words):
        read_seg(seg, ct)


def test_a_seg_on_every_second_slice_is_not_taken_for_half_the_volume(slices, ct, labels):
    with pytest.raises(InputError, match="do not lie on"):
        read_seg(foreign_seg(slices, as_grid(ct, labels)[::2]), ct)


def test_a_seg_of_another_series_is_refused(slices, ct, labels):
    seg = foreign_seg(changed(slices, SeriesInstanceUID="1.9"), labels)
    assert not refers_to(seg, ct)
    with pytest.raises(InputError, match="another series"):
        read_seg(seg, ct)


def structure_set(ct, *rings_ijk):
    contours = [
        item(
            ContourGeometricType="CLOSED_PLANAR" if len(ring) > 1 else "POINT",
            ContourData=ct.geometry.ijk_to_mm(ring).round(5).ravel().tolist(),
        )
        for ring in rings_ijk
    ]
    frame = item(FrameOfReferenceUID=ct.dicom.headers[0].FrameOfReferenceUID)
    return item(
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[item(ROINumber=4, ROIName="GTV"), item(ROINumber=5, ROIName="")],
        ROIContourSequence=[
            item(ReferencedROINumber=4, ContourSequence=contours),
            item(ReferencedROINumber=5),
        ],
    )


def square(first, last, k):
    return [(first, first, k), (last, first, k), (last, last, k), (first, last, k)]


def test_contours_fill_pixel_centres_with_holes_and_stop_at_the_edge(tmp_path):
    ct = volume_from_datasets(slices_of(scan(15), tmp_path, feet_first=True))
    rings = square(1.5, 9.5, 2), square(3.5, 5.5, 2), square(-7, 2.5, 3), [(15, 15, 5)]
    (outline,) = read_rtstruct(structure_set(ct, *rings), ct)
    true = np.zeros(ct.hu.shape, bool)
    true[2, 2:10, 2:10] = true[3, :3, :3] = True
    true[2, 4:6, 4:6] = False
    assert (outline.name, outline.label_value) == ("GTV", 4)
    assert np.array_equal(outline.region.mask(), true)


@pytest.mark.parametrize("k", [2.5, 11])
def test_a_contour_on_no_slice_is_refused(k, ct):
    with pytest.raises(InputError, match="none of this image's slices"):
        read_rtstruct(structure_set(ct, square(1, 9, k)), ct)


def test_a_real_rtstruct_gives_the_published_mask(real_data):
    ct = read_image(real_data / "series/4d-lung-113")
    tumour = read_outlines(real_data / "series/4d-lung-113/rtstruct.dcm", ct)[0]
    true = read_mask(real_data / "lesions/masks/4d-lung-113-1_r1.nii.gz", ct.geometry)
    assert tumour.name == "Tumor_c40" and np.array_equal(tumour.region.mask(), true)


def content(code, kind, *children, **attributes):
    name = [item(CodeValue=code)]
    return item(
        ConceptNameCodeSequence=name, ValueType=kind, ContentSequence=list(children), **attributes
    )


def ohif_report(ct, image):
    """As OHIF saves one: retired codes, the label as a finding, and a plain length beside it."""

    def axis(code, points):
        return content(code, "NUM", content("", "SCOORD", image, GraphicData=points))

    label = item(CodeValue="CORNERSTONEFREETEXT", CodeMeaning="Mass")
    both = content(
        "125007",
        "CONTAINER",
        content("112039", "TEXT", TextValue="Cornerstone3DTools@^0.1.0:Bidirectional"),
        content("112040", "UIDREF", UID="1.7"),
        content("121071", "CODE", ConceptCodeSequence=[label]),
        axis("G-A185", [2.5, 8.5, 22.5, 8.5]),
        axis("G-A186", [12.5, 3.5, 12.5, 13.5]),
    )
    length = content("125007", "CONTAINER", axis("G-D7FE", [0, 0, 5, 5]))
    groups = content("126010", "CONTAINER", length, both)
    return content(
        "126000", "CONTAINER", groups, Modality="SR", StudyInstanceUID=ct.dicom.study_uid
    )


@pytest.mark.parametrize("by_reference", [False, True])
def test_a_bidirectional_measurement_becomes_calipers(by_reference, slices, ct):
    sop = item(ReferencedSOPInstanceUID=slices[5].SOPInstanceUID)
    image = content("", "IMAGE", ReferencedSOPSequence=[sop])
    report = ohif_report(
        ct, item(ReferencedContentItemIdentifier=[1, 2]) if by_reference else image
    )
    report.ContentSequence.append(image)
    (axes,) = read_sr(report, ct)
    assert (axes.name, axes.tracking_uid, axes.measurement.slice) == ("Mass", "1.7", 5)
    assert axes.measurement.short_axis.length_mm == pytest.approx(9)
    ends_ijk = ct.geometry.mm_to_ijk(axes.measurement.long_axis.ends_mm)
    np.testing.assert_allclose(ends_ijk, [(2, 8, 5), (22, 8, 5)])
    sop.ReferencedSOPInstanceUID = "1.8"
    assert read_sr(report, ct) == []


def test_margins_and_organs_less_a_tumour_are_not_lesions():
    lesions = [
        "GTV",
        "GTV-1",
        "PET-GTV",
        "GTVp_7000",
        "Tumor_c40",
        "LN_c40",
        "liver mets",
        "Non-target lesion",
    ]
    others = ["Lungs-GTV", "Lung_L - IGTV", "PTV_nodes", "CTVn LN", "GTV+5mm", "Musc_Masseter"]
    others += ["non-tumour liver", "Liver minus GTV", "Carina"]
    assert list(filter(names_lesion, lesions + others)) == lesions


def test_a_segment_coded_as_anatomy_is_not_a_lesion(slices, ct, labels):
    seg = foreign_seg(slices, labels)
    seg.SegmentSequence[0].SegmentedPropertyCategoryCodeSequence = [item(CodeValue="123037004")]
    assert [outline.is_lesion for outline in read_seg(seg, ct)] == [False, True]
