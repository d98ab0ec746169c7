import numpy as np
import pytest
import torch

from meaformer import Geometry, InputError, Volume, read_image
from meaformer.lib.io.images import write_image
from meaformer.lib.phantoms.patient import COARSE, generate_patient
from meaformer.lib.tracking.cues import jacobian_trust, rescaled_zncc
from meaformer.lib.tracking.registration import RegistrationError, register
from meaformer.lib.tracking.registration.grid import Grid
from meaformer.lib.tracking.registration.transform import Transform
from meaformer.lib.tracking.surroundings import align_around
from tests.tracking.scenes import slices_of, stored_sagittally


def errors_mm(patient, registration, followup):
    """At points all through the body that both scans show."""
    baseline = patient.visits[0].volume
    kji = np.argwhere(baseline.hu[::4, ::8, ::8] > -300) * (4, 8, 8)
    points = baseline.geometry.ijk_to_mm(kji[:, ::-1])
    truth = patient.move_mm(points, 0, 1)
    shown = followup.geometry.contains_ijk(followup.geometry.mm_to_ijk(truth))
    return np.linalg.norm(registration.to_followup(points) - truth, axis=1)[shown]


@pytest.fixture(scope="module")
def registration(patient):
    return register(patient.visits[0].volume, patient.visits[1].volume, "cpu")


def test_recovers_the_true_deformation(patient, registration):
    assert errors_mm(patient, registration, patient.visits[1].volume).mean() < 1.6
    assert registration.warning is None


def test_maps_points_both_ways(patient, registration):
    points = np.array([lesion.center_mm for lesion in patient.visits[0].lesions.values()])
    assert registration.to_baseline(registration.to_followup(points)) == pytest.approx(
        points, abs=0.05
    )
    assert registration.to_followup(points[0]).shape == (3,)
    assert registration.to_followup(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    "change",
    [
        lambda volume: slices_of(volume, slice(6, 26)),
        lambda volume: slices_of(volume, np.r_[0:30, 30:64:2]),
        stored_sagittally,
    ],
    ids=["a third of the body", "uneven slices", "stored sagittally"],
)
def test_any_coverage_and_grid(patient, change):
    followup = change(patient.visits[1].volume)
    assert errors_mm(patient, register(patient.visits[0].volume, followup), followup).mean() < 2.2


def test_gantry_tilt_and_a_change_of_contrast(patient):
    tilted = generate_patient(visits=2, shape_kji=COARSE, tilt_degrees=15).visits[1].volume
    plain = Volume(np.where(tilted.hu > 50, 25 + tilted.hu // 2, tilted.hu), tilted.geometry)
    assert errors_mm(patient, register(patient.visits[0].volume, plain), plain).mean() < 2.2


def test_refines_around_a_lesion_without_shrinking_it(patient, registration):
    before, after = patient.visits[:2]
    lesion = before.lesions["liver-shrinks"]
    around = align_around(lesion.region, [], before.volume, after.volume, registration)
    moved = around.transform.to_followup(lesion.center_mm)
    assert np.linalg.norm(moved - after.lesions["liver-shrinks"].center_mm) < 2.5
    assert around.transform.jacobian(lesion.center_mm) > 0.7  # The lesion itself is at 0.34.


def test_refuses_scans_that_share_no_anatomy(patient):
    chest = slices_of(patient.visits[0].volume, slice(42, 64))
    abdomen = slices_of(patient.visits[1].volume, slice(0, 18))
    with pytest.raises(RegistrationError, match="share no anatomy"):
        register(chest, abdomen)


def test_refuses_what_is_not_a_body(patient):
    volume = patient.visits[0].volume
    with pytest.raises(InputError, match="only air"):
        register(volume, Volume(np.full_like(volume.hu, -1000), volume.geometry))
    with pytest.raises(InputError, match="covers only 0 mm"):
        register(slices_of(volume, slice(30, 31)), volume)
    with pytest.raises(InputError, match="voxel spacing"):
        register(volume, Volume(volume.hu, Geometry.from_spacing(volume.hu.shape, (16, 16, 50))))


def test_a_plain_test_object_is_not_taken_for_two_patients():
    y, x = np.mgrid[-48:48, -48:48]
    rod = np.where(np.hypot(x / 40, y / 32) < 1, 40, -1000)
    noises = np.random.default_rng(0).normal(0, 10, (2, 48, *rod.shape))
    geometry = Geometry.from_spacing(noises[0].shape, (2, 2, 2.5))
    registration = register(*(Volume((rod + x).astype(np.int16), geometry) for x in noises))
    assert registration.warning
    registration.check_one_patient()


def test_refuses_real_scans_of_different_levels(real_data):
    volume = read_image(real_data / "series/4d-lung-113")
    with pytest.raises(RegistrationError):
        register(slices_of(volume, slice(55, 99)), slices_of(volume, slice(0, 40)))


def test_trust_falls_with_distortion_and_is_zero_in_a_fold():
    nodes = Grid.covering([-50] * 3, [50] * 3, 10)
    x_mm = torch.tensor(nodes.points_mm()[..., 0]).float()

    def trust(stretch):
        field = torch.stack([(stretch - 1) * x_mm, 0 * x_mm, 0 * x_mm])
        return jacobian_trust(Transform(np.eye(3), np.zeros(3), nodes, field), np.zeros((1, 3)))

    assert [trust(1), trust(2), trust(0.5), trust(-1)] == pytest.approx([1, 0.5, 0.5, 0], abs=1e-4)


def test_zncc_ignores_brightness_and_scores_a_flat_patch_a_half():
    patch = np.random.default_rng(0).normal(0, 50, 500)
    scores = rescaled_zncc([patch], [2 * patch + 70, -patch, np.full(500, 40), patch * np.nan])
    assert scores[0] == pytest.approx([1, 0, 0.5, 0.5])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu(patient, registration):
    before, after = patient.visits[:2]
    on_gpu = register(before.volume, after.volume)
    assert on_gpu.field_mm.is_cuda
    lesion = before.lesions["lung-grows"]
    moved = [
        align_around(lesion.region, [], before.volume, after.volume, start).moved_mm
        for start in (registration, on_gpu)
    ]
    assert np.abs(moved[0] - moved[1]).max() < 0.3
    assert on_gpu.similarity == pytest.approx(registration.similarity, abs=0.01)


def test_the_command_on_the_real_lung_pair(cli, real_data, tmp_path):
    pair, out = real_data / "lung-pair", tmp_path / "moved.csv"
    images = pair / "baseline.mha", pair / "followup.mha"
    assert cli("register", *images, "--points", pair / "landmarks.csv", "--out", out).status == 0
    moved = np.loadtxt(out, delimiter=",", skiprows=1, usecols=(0, 1, 2))
    truth = np.loadtxt(pair / "landmarks.csv", delimiter=",", skiprows=1)[:, 3:]
    errors = np.linalg.norm(moved - truth, axis=1)
    assert errors.mean() < 1.8
    assert np.median(errors) < 1.25


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("x,y,z\n1,2,inf\n", "line 2"),
        ("x,y\n1,2\n", "z"),
        ("x,y,z\n1,2,9000\n", "outside the baseline"),
    ],
)
def test_the_command_refuses_bad_points(cli, patient, tmp_path, table, cause):
    image, points, out = tmp_path / "scan.nii", tmp_path / "points.csv", tmp_path / "moved.csv"
    write_image(patient.visits[0].volume, image)
    points.write_text(table)
    outcome = cli("register", image, image, "--points", points, "--out", out)
    assert (outcome.status, out.exists()) == (2, False)
    assert cause in outcome.err
