from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from meaformer import Geometry, InputError, Measurer, Volume
from meaformer.lib.core.lesion import Flag
from meaformer.lib.evaluation.measuring import dice, score_case
from meaformer.lib.io.lesion_table import LesionTable
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.outline import CERTAIN, Outline
from meaformer.lib.measuring.runtimes import Answer, cuda_is_available
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.two_steps import settle
from meaformer.lib.network.presets import PRESETS

PLAIN_LESIONS = ["lung-grows", "liver-shrinks", "node"]


@pytest.mark.parametrize("name", PLAIN_LESIONS)
def test_one_click_gives_the_known_size(measurer, visit, name):
    truth = visit.lesions[name]
    lesion = measurer.measure(visit.volume, click=truth.click_ijk, node=truth.node)
    assert lesion.long_axis_mm == pytest.approx(truth.long_axis_mm, rel=0.12)
    assert lesion.short_axis_mm == pytest.approx(truth.short_axis_mm, rel=0.15)
    assert dice(lesion.region, truth.region) > 0.8
    assert lesion.mask().shape == visit.volume.hu.shape
    assert lesion.model_version == measurer.version
    low, high = lesion.measurement.long_axis.interval_mm
    assert low < lesion.long_axis_mm < high


def test_a_click_near_one_end_is_measured_on_the_widest_slice(measurer, visit):
    truth = visit.lesions["liver-shrinks"]
    i, j, k = truth.click_ijk
    lesion = measurer.measure(visit.volume, click=(i, j, k + 4))
    assert abs(lesion.slice - k) <= 2
    assert lesion.long_axis_mm == pytest.approx(truth.long_axis_mm, rel=0.12)


@pytest.mark.parametrize("name", PLAIN_LESIONS)
def test_the_place_of_the_click_hardly_matters(measurer, visit, name):
    clicks = np.add(visit.lesions[name].click_ijk, [(2, 0, 0), (-2, 1, 0), (0, -2, 1), (1, 1, -1)])
    long_mm = [measurer.measure(visit.volume, click).long_axis_mm for click in clicks]
    assert np.ptp(long_mm) <= max(1, 0.05 * np.median(long_mm))


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("flipped", [(), (0,), (1, 2), (0, 1, 2)])
def test_flips_and_axis_swaps_change_nothing(measurer, visit, order, flipped):
    volume, click = visit.volume, visit.lesions["lung-grows"].click_ijk
    affine, hu_ijk = volume.geometry.affine[:, [*order, 3]], volume.hu.T.transpose(order)
    for axis in flipped:
        affine[:, 3] += affine[:, axis] * (hu_ijk.shape[axis] - 1)
        affine[:, axis] *= -1
    hu = np.flip(hu_ijk, flipped).T
    stored = Volume(hu, Geometry.from_affine(hu.shape, affine))
    moved = np.rint(stored.geometry.mm_to_ijk(volume.geometry.ijk_to_mm(click)))

    plain, other = measurer.measure(volume, click), measurer.measure(stored, moved)
    assert other.long_axis_mm == pytest.approx(plain.long_axis_mm, abs=0.01)
    assert other.short_axis_mm == pytest.approx(plain.short_axis_mm, abs=0.01)
    assert other.center_mm == pytest.approx(plain.center_mm, abs=0.01)
    assert (other.mask() == np.flip(plain.mask().T.transpose(order), flipped).T).all()


def with_slices(volume, kept):
    geometry = volume.geometry
    origins, shape = geometry.slice_origins_mm[kept], (len(kept), *geometry.shape_kji[1:])
    return Volume(volume.hu[kept], replace(geometry, shape_kji=shape, slice_origins_mm=origins))


def test_missing_slices_are_flagged_and_not_averaged_over(measurer, visit):
    i, j, k = visit.lesions["liver-shrinks"].click_ijk
    gapped = with_slices(visit.volume, np.delete(np.arange(len(visit.volume.hu)), [k + 1, k + 2]))
    whole, holed = (measurer.measure(volume, (i, j, k)) for volume in (visit.volume, gapped))
    assert Flag.MISSING_SLICES in holed.flags
    assert Flag.MISSING_SLICES not in whole.flags
    assert holed.volume_mm3 < 0.9 * whole.volume_mm3


def test_a_lesion_cut_by_the_end_of_the_scan_is_flagged(measurer, visit):
    i, j, k = visit.lesions["liver-shrinks"].click_ijk
    cut = with_slices(visit.volume, np.arange(k + 2))
    assert Flag.TOUCHES_EDGE in measurer.measure(cut, (i, j, k)).flags


def test_a_lesion_cut_by_the_side_of_the_scan_is_measured_only_where_it_shows(measurer, visit):
    i, j, k = visit.lesions["liver-shrinks"].click_ijk
    hu = visit.volume.hu[:, : j + 3, : i + 3]
    cut = Volume(hu, replace(visit.volume.geometry, shape_kji=hu.shape))
    lesion = measurer.measure(cut, (i - 3, j - 3, k))
    ends_ijk = cut.geometry.mm_to_ijk(lesion.measurement.long_axis.ends_mm)
    assert (ends_ijk[:, :2] < [i + 4, j + 4]).all()
    assert Flag.TOUCHES_EDGE in lesion.flags


def test_one_slice_alone_says_so(measurer, visit):
    click = visit.lesions["lung-grows"].click_ijk
    lesion = measurer.measure(visit.volume, click, single_slice=True)
    assert np.flatnonzero(lesion.mask().any(axis=(1, 2))).tolist() == [click[2]]
    assert lesion.flags == (Flag.SINGLE_SLICE,)


def test_a_box_with_depth_bounds_the_mask(measurer, visit):
    truth = visit.lesions["liver-shrinks"].region
    low = np.array(truth.corner_kji[::-1])
    high = low + truth.voxels.shape[::-1] - [1, 1, 5]
    found = measurer.measure(visit.volume, box=[low, high]).region
    assert found.box[0].stop == high[2] + 1
    assert found.within(low[::-1], (high - low + 1)[::-1]).sum() == found.voxels.sum()
    assert dice(found, truth) > 0.7
    beyond = np.add(visit.lesions["liver-shrinks"].click_ijk, [0, 0, 1])
    high[2] = beyond[2] - 1
    assert dice(measurer.measure(visit.volume, beyond, box=[low, high]).region, truth) > 0.8


def test_a_box_or_a_line_stands_for_the_click(measurer, visit):
    truth = visit.lesions["liver-shrinks"]
    slices, rows, columns = truth.region.box
    k = truth.click_ijk[2]
    box = [(columns.start, rows.start, k), (columns.stop - 1, rows.stop - 1, k)]
    by_box = measurer.measure(visit.volume, box=box)
    line = visit.volume.geometry.mm_to_ijk(by_box.measurement.long_axis.ends_mm)
    by_line = measurer.measure(visit.volume, line=line)
    assert min(dice(lesion.region, truth.region) for lesion in (by_box, by_line)) > 0.8
    assert len(by_box.region.voxels) == pytest.approx(slices.stop - slices.start, abs=2)


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({"click": (999, 5, 5)}, "outside the image"),
        ({"click": (5, 5, -1)}, "outside the image"),
        ({"click": (float("nan"), 5, 5)}, "outside the image"),
        ({"click": (128, 8, 60)}, "in the air"),
        ({"click": (5, 5)}, "three numbers"),
        ({"click": "here"}, "three numbers"),
        ({}, "a click, a box or a line"),
        ({"box": [(99, 99, 60)]}, "two different points"),
        ({"line": [(99, 99, 60), (110, 99, 62)]}, "one axial slice"),
        ({"click": (99, 99, 60), "exclude": [(99, 99, 60)]}, "both included and excluded"),
        ({"click": (99, 99, 60), "include": [(99, 99, 60)] * 201}, "limit is 200"),
    ],
)
def test_a_bad_prompt_is_refused_with_its_cause(measurer, visit, prompt, cause):
    with pytest.raises(InputError, match=cause):
        measurer.measure(visit.volume, **prompt)


def test_threads_share_one_measurer(measurer, visit):
    clicks = [visit.lesions[name].click_ijk for name in PLAIN_LESIONS] * 2

    def record(click):
        return measurer.measure(visit.volume, click).record()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(record, clicks)) == list(map(record, clicks))


@pytest.mark.gpu
def test_cuda_is_chosen_and_gives_the_same_answers(measurer, visit):
    if not cuda_is_available():
        pytest.skip("needs CUDA")
    on_cuda = Measurer()
    assert type(on_cuda._runtime).__name__ == "CudaRuntime"
    for truth in visit.lesions.values():
        cpu, gpu = (one.measure(visit.volume, truth.click_ijk) for one in (measurer, on_cuda))
        assert gpu.long_axis_mm == pytest.approx(cpu.long_axis_mm, abs=0.1)
        assert gpu.short_axis_mm == pytest.approx(cpu.short_axis_mm, abs=0.1)
        assert dice(cpu.region, gpu.region) > 0.99


def test_a_speck_that_the_second_step_loses_settles_as_nothing(visit):
    def sees_nothing(step, queries):
        empty = np.full((5, 64, 64), -CERTAIN, np.float32)
        return [Answer(empty[0], empty[1:], np.zeros((4, 2), np.float32)) for _ in queries]

    scan = Scan(visit.volume.hu, visit.volume.geometry, PRESETS["compact"], sees_nothing)
    logits = np.full((64, 64), -CERTAIN, np.float32)
    logits[32, 32] = 0.01
    speck = Outline(Crop(np.array([128.0, 128.0]), 60, scan.spacing_mm), logits)
    assert settle(scan, 0, speck).outline.area_mm2 == 0


def test_the_interval_holds_the_long_axis_of_most_real_3d_masks(measurer, real_data):
    cases = LesionTable(real_data / "lesions/train.csv", with_truth=True)
    scores = [score_case(measurer, case) for case in cases if case.source == "msd-lung"]
    assert np.mean([score["interval_covers"] for score in scores]) >= 0.8
