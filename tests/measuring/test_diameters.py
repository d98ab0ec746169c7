import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meaformer import Geometry
from meaformer.lib.core.lesion import Flag
from meaformer.lib.core.region import Region
from meaformer.lib.measuring.diameters import lengths, mask_axes, outlines, recist_axes
from meaformer.lib.measuring.fusion import Estimates, at_lengths, peaks
from meaformer.lib.measuring.masks import measure_region


def ellipse(long, short, angle, size=64):
    y, x = np.mgrid[:size, :size] - size / 2 + 0.3
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return (1 - np.hypot(2 * u / long, 2 * v / short)).astype(np.float32)


@given(st.floats(12, 50), st.floats(0.4, 0.9), st.floats(0, np.pi))
def test_an_ellipse_gives_its_own_axes_between_pixels(long, ratio, angle):
    axes = recist_axes(outlines(ellipse(long, long * ratio, angle))[0])
    assert lengths(axes) == pytest.approx([long, long * ratio], abs=0.3)
    assert np.diff(axes[0], axis=0)[0] @ np.diff(axes[1], axis=0)[0] == pytest.approx(0, abs=1e-6)


def test_separate_parts_of_a_slice_are_not_spanned():
    mask = np.zeros((20, 60), bool)
    mask[10, 2:12] = mask[10, 40:55] = True
    assert lengths(mask_axes(mask, [1, 1]))[0] == pytest.approx(15)


def test_a_node_is_measured_where_its_short_axis_is_largest():
    mask = np.zeros((4, 64, 64), bool)
    mask[1], mask[2] = ellipse(40, 8, 0) > 0, ellipse(24, 18, 0) > 0
    region = Region.from_mask(Geometry.from_spacing(mask.shape, (1, 1, 3)), mask)
    tumour, node = measure_region(region), measure_region(region, node=True)
    assert (tumour.slice, node.slice) == (1, 2)
    assert (tumour.long_axis_mm, node.short_axis_mm) == pytest.approx((40, 18), abs=0.7)
    assert tumour.flags == node.flags == ()


def test_a_small_mask_on_the_last_slice_is_flagged():
    mask = np.zeros((3, 64, 64), bool)
    mask[2] = ellipse(8, 6, 0) > 0
    lesion = measure_region(Region.from_mask(Geometry.from_spacing(mask.shape, (1, 1, 3)), mask))
    assert set(lesion.flags) == {Flag.TOUCHES_EDGE, Flag.UNDER_10_MM}


def test_fusion_averages_the_mask_with_the_nearer_head_unless_both_are_far():
    near = Estimates(np.array([20, 10.0]), np.array([21, 14.0]), np.array([17, 9.0]))
    far = Estimates(np.array([20, 10.0]), np.array([9, 2.0]), np.array([35, 20.0]))
    assert near.fused == pytest.approx([20.5, 9.5])
    assert far.fused == pytest.approx([20, 10])


def test_calipers_are_drawn_at_the_fused_lengths():
    axes, spacing = np.array([[[0, 0], [10, 0]], [[5, -2], [5, 3.0]]]), np.array([0.5, 2])
    assert lengths(at_lengths(axes, spacing, np.array([8, 6])) * spacing) == pytest.approx([8, 6])


def test_a_heatmap_peak_is_found_between_pixels():
    y, x = np.mgrid[:32, :32]
    heatmap = np.exp(-((x - 10.3) ** 2 + (y - 20.8) ** 2) / 8)
    assert peaks(heatmap[None])[0] * 32 - 0.5 == pytest.approx([10.3, 20.8], abs=0.03)
