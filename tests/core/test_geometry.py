from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meaformer import Geometry, InputError
from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.region import Region


def stack_at(depths, tilt=0.0):
    row = np.array([0, np.cos(tilt), np.sin(tilt)]) * 0.7
    origins = np.outer(depths, [0, 0, 1.0]) + np.array([-100, 20, 900])
    return Geometry((len(depths), 30, 40), np.array([0.8, 0, 0]), row, origins, 2.0)


@given(
    st.lists(st.floats(0.5, 8), min_size=1, max_size=8),
    st.floats(-0.5, 0.5),
    st.tuples(*[st.floats(-20, 60)] * 3),
)
def test_indices_survive_the_round_trip_on_tilted_uneven_stacks(steps, tilt, point):
    geometry = stack_at(np.cumsum(steps), tilt)
    assert geometry.mm_to_ijk(geometry.ijk_to_mm(point)) == pytest.approx(point, abs=1e-6)


@pytest.mark.parametrize(
    ("depths", "gaps"),
    [
        ([0, 2, 4, 6, 8], []),
        ([0, 2, 4, 8, 10, 12], [2]),
        ([0, 4, 6, 8, 10], [0]),
        ([0, 2, 4, 8, 12, 14, 16], [2, 3]),
        ([0, 2, 4, 6, 11, 16, 21, 26], []),
    ],
)
def test_a_gap_is_told_from_a_change_of_protocol(depths, gaps):
    assert np.flatnonzero(stack_at(depths).gap_after).tolist() == gaps


def test_no_slice_stands_for_a_gap():
    geometry = stack_at([0, 2, 4, 10, 12, 14])
    region = Region.from_mask(geometry, np.ones(geometry.shape_kji, bool))
    assert region.volume_mm3 == pytest.approx(6 * 2 * 30 * 0.7 * 40 * 0.8)


def test_tilt_shortens_the_distance_between_slices():
    assert stack_at([0, 2, 4], tilt=0.4).slab_depths_mm == pytest.approx(2 * np.cos(0.4))


def test_repeated_positions_are_refused():
    with pytest.raises(InputError, match="repeat a position"):
        stack_at([0, 2, 2, 4])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_axial_view_keeps_every_voxel_in_its_place(order):
    for signs in product([1, -1], repeat=3):
        affine = np.eye(4)
        affine[:3, :3] = (np.diag([0.7, 0.8, 2.5]) * signs)[:, order]
        source = Geometry.from_affine((4, 5, 6), affine)
        view, numbers = AxialView(source), np.arange(120).reshape(4, 5, 6)
        assert view.geometry.affine[:3, :3] == pytest.approx(np.diag([0.7, 0.8, 2.5]))
        i, j, k = np.rint(source.mm_to_ijk(view.geometry.ijk_to_mm([1, 2, 3]))).astype(int)
        assert view.from_source(numbers)[3, 2, 1] == numbers[k, j, i]
        region = Region.from_mask(source, (numbers == 45) | (numbers == 82))
        assert (
            view.to_source_region(view.from_source_region(region)).mask() == region.mask()
        ).all()
