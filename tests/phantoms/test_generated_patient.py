import subprocess
from shutil import which

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.ndimage import binary_dilation, binary_erosion, label, map_coordinates

from meaformer import read_image
from meaformer.lib.core.evolution import Event
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.dicom import write_patient, write_series
from meaformer.lib.phantoms.patient import COARSE, generate_patient

TINY = (20, 48, 48)


@pytest.fixture(scope="module")
def patient():
    return generate_patient(seed=5, visits=2)


def test_masks_and_voxels_show_the_stated_sizes(patient):
    for visit in patient.visits:
        for true in visit.lesions.values():
            measured = measure_region(true.region, node=true.node)
            assert measured.long_axis_mm == pytest.approx(true.long_axis_mm, abs=1.2)
            assert measured.short_axis_mm == pytest.approx(true.short_axis_mm, abs=1.2)
            assert true.region.center_mm == pytest.approx(true.center_mm, abs=0.7)
            assert true.region.contains_ijk(true.click_ijk)
            k = true.click_ijk[2]
            image, mask = visit.volume.hu[k], true.region.mask()[k]
            ring = binary_dilation(mask, iterations=2) & ~binary_dilation(mask)
            around_hu = {"lung": -840, "liver": 112, "lymph node": -100}[true.organ]
            assert 20 < np.median(image[binary_erosion(mask)]) < 75
            assert np.median(image[ring]) == pytest.approx(around_hu, abs=45)


def test_every_event_happens_between_lesions_that_do_not_touch(patient):
    assert {link.event for link in patient.links} == set(Event) - {Event.COMPLEX}
    before, after = patient.visits
    assert {link.source for link in patient.links} - {None} == set(before.lesions)
    assert {link.target for link in patient.links} - {None} == set(after.lesions)
    for visit in patient.visits:
        assert label(visit.label_map(), np.ones((3, 3, 3)))[1] == len(visit.lesions)


def test_the_true_deformation_carries_the_anatomy_and_is_no_affine_map(patient):
    before, after = (visit.volume for visit in patient.visits)
    ijk = np.random.default_rng(0).integers((40, 70, 20), (216, 186, 108), (3000, 3))
    start_mm = before.geometry.ijk_to_mm(ijk)
    end_mm = patient.move_mm(start_mm, 0, 1)
    there = map_coordinates(after.hu, after.geometry.mm_to_ijk(end_mm).T[::-1], float, order=1)
    assert np.corrcoef(before.hu[*ijk.T[::-1]], there)[0, 1] > 0.98
    assert patient.move_mm(end_mm, 1, 0) == pytest.approx(start_mm, abs=0.01)
    assert np.abs(end_mm - start_mm)[:, 2].min() > 100
    design = np.column_stack([start_mm, np.ones(len(ijk))])
    affine_mm = design @ np.linalg.lstsq(design, end_mm, rcond=None)[0]
    assert np.linalg.norm(end_mm - affine_mm, axis=1).mean() > 1.5


def test_the_seed_alone_decides_the_patient():
    first, again, other = (
        generate_patient(seed, visits, shape_kji=TINY) for seed, visits in ((1, 1), (1, 3), (2, 1))
    )
    assert np.array_equal(first.visits[0].volume.hu, again.visits[0].volume.hu)
    assert np.abs(first.visits[0].volume.hu - other.visits[0].volume.hu).mean() > 20
    assert first.id != other.id
    assert {link.event for link in again.links if link.visit == 2} == {Event.PERSISTENT}


@pytest.mark.parametrize(
    ("tilt_degrees", "options"),
    [(0, {}), (0, {"descending": True}), (0, {"feet_first": True}), (18, {})],
)
def test_a_series_is_valid_and_keeps_each_voxel_in_place(tmp_path, need, tilt_degrees, options):
    need(which("dciodvfy"), "dicom3tools")
    volume = generate_patient(shape_kji=TINY, tilt_degrees=tilt_degrees).visits[0].volume
    read = read_image(write_series(volume, tmp_path, **options))
    ijk = np.random.default_rng(0).integers(0, TINY[::-1], (500, 3))
    found = read.geometry.mm_to_ijk(volume.geometry.ijk_to_mm(ijk))
    assert found == pytest.approx(np.rint(found), abs=1e-3)
    assert np.array_equal(read.hu[*np.rint(found).astype(int).T[::-1]], volume.hu[*ijk.T[::-1]])
    checked = subprocess.run(["dciodvfy", next(tmp_path.iterdir())], capture_output=True, text=True)
    assert checked.stderr.split() == ["CTImage"]


def test_another_reader_sees_the_same_visits_and_their_files_repeat(tmp_path):
    patient = generate_patient(3, visits=2, shape_kji=COARSE)
    folders = write_patient(patient, tmp_path / "first")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folders[1])))
    later = patient.visits[1].volume
    assert np.array_equal(sitk.GetArrayViewFromImage(image), later.hu)
    assert image.TransformIndexToPhysicalPoint((9, 8, 7)) == pytest.approx(
        later.geometry.ijk_to_mm((9, 8, 7))
    )
    one, two = (pydicom.dcmread(min(folder.iterdir())) for folder in folders)
    assert (one.PatientID, one.PatientName) == (two.PatientID, "SYNTHETIC^PHANTOM")
    assert one.StudyDate < two.StudyDate
    assert one.StudyInstanceUID != two.StudyInstanceUID
    repeat = write_patient(patient, tmp_path / "second")[0]
    assert min(repeat.iterdir()).read_bytes() == min(folders[0].iterdir()).read_bytes()
