import numpy as np
import pytest
from scipy import ndimage

from meaformer import Geometry, InputError, Volume


@pytest.fixture(scope="module")
def liver(measurer, visit):
    click = visit.lesions["liver-shrinks"].click_ijk
    return click, measurer.measure(visit.volume, click).mask()


def row_ends(mask, j, k):
    return np.flatnonzero(mask[k, j])[[0, -1]]


def test_an_excluding_click_only_removes_and_reaches_neighbouring_slices(measurer, visit, liver):
    (i, j, k), before = liver
    point = (row_ends(before, j, k)[1] - 2, j, k)
    after = measurer.measure(visit.volume, (i, j, k), exclude=[point]).mask()
    assert before[point[::-1]] and not after[point[::-1]]
    assert after[k, j, i]
    assert not (after & ~before).any()
    assert (before & ~after)[[k - 1, k + 1]].any()


def test_an_including_click_only_adds_and_joins_the_lesion(measurer, visit, liver):
    (i, j, k), before = liver
    point = (row_ends(before, j, k)[0] - 3, j, k)
    after = measurer.measure(visit.volume, (i, j, k), include=[point]).mask()
    assert after[k, j, point[0] : i].all()
    assert not (before & ~after).any()


def test_including_a_slice_past_the_end_leaves_no_hole(measurer, visit, liver):
    (i, j, k), before = liver
    top = np.flatnonzero(before.any(axis=(1, 2)))[-1]
    after = measurer.measure(visit.volume, (i, j, k), include=[(i, j, top + 2)]).mask()
    assert after[top + 2, j, i]
    assert after[k : top + 3].any(axis=(1, 2)).all()


def test_a_correction_on_a_single_slice_stays_on_it(measurer, visit, liver):
    (i, j, k), before = liver
    point = (row_ends(before, j, k)[0] - 4, j, k)
    after = measurer.measure(visit.volume, (i, j, k), [point], single_slice=True).mask()
    assert after[point[::-1]]
    assert np.flatnonzero(after.any(axis=(1, 2))).tolist() == [k]


def test_one_click_removes_a_touching_structure_from_all_its_slices(measurer):
    k, j, i = np.ogrid[:40, :96, :96]
    mass = (k - 20) ** 2 + (j - 48) ** 2 + (i - 38) ** 2 < 15**2
    neighbour = ~mass & ((k - 20) ** 2 + (j - 48) ** 2 + (i - 60) ** 2 < 12**2)
    hu = np.where(mass | neighbour, 60, -100) + np.random.default_rng(0).normal(0, 10, mass.shape)
    volume = Volume(hu.astype(np.int16), Geometry.from_affine(mass.shape, np.eye(4)))
    prompt = {"click": (38, 48, 20), "box": [(23, 33, 20), (72, 63, 20)]}
    before = measurer.measure(volume, **prompt).mask()
    after = measurer.measure(volume, **prompt, exclude=[(61, 48, 20)]).mask()
    assert before[neighbour].mean() > 0.3
    assert after[neighbour].sum() < 0.25 * before[neighbour].sum()
    assert after[mass].sum() > 0.85 * before[mass].sum()


def test_a_lesion_that_corrections_have_torn_is_marked_for_review(measurer, visit, liver):
    (i, j, k), before = liver
    assert "needs_review" not in measurer.measure(visit.volume, (i, j, k)).flags
    edge = (row_ends(before, j, k)[1] - 1, j, k)
    lesion = measurer.measure(visit.volume, edge, exclude=[(i, j, k)])
    assert lesion.mask().sum() < before.sum() / 2
    assert "needs_review" in lesion.flags


def test_corrections_that_already_hold_change_nothing(measurer, visit, liver):
    (i, j, k), before = liver
    lesion = measurer.measure(visit.volume, (i, j, k), [(i + 1, j, k + 1)], [(i, j + 40, k)])
    assert (lesion.mask() == before).all()


def test_nor_do_they_at_the_masks_very_edge(measurer, visit, liver):
    (i, j, k), before = liver
    long_mm = measurer.measure(visit.volume, (i, j, k)).long_axis_mm
    rims = {
        "include": before & ~ndimage.binary_erosion(before),
        "exclude": ndimage.binary_dilation(before) & ~before,
    }
    for name, rim in rims.items():
        points = np.random.default_rng(0).choice(np.argwhere(rim)[:, ::-1], 200)
        lesion = measurer.measure(visit.volume, (i, j, k), **{name: points})
        assert (lesion.mask() == before).all()
        assert lesion.long_axis_mm == long_mm


def test_a_point_in_another_part_of_the_body_is_not_included(measurer, visit, liver):
    (i, j, k), _ = liver
    with pytest.raises(InputError, match="lesion of its own"):
        measurer.measure(visit.volume, (i, j, k), include=[(190, 130, len(visit.volume.hu) - 2)])
