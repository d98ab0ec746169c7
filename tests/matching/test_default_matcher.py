import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meaformer.lib.core.errors import InputError
from meaformer.lib.evaluation.matching import Scene, linked_pairs, score_matcher
from meaformer.lib.evaluation.matching_scenes import read_scenes, simulate_scene
from meaformer.lib.tracking.lesion_sets import Cues, LesionSet
from meaformer.lib.tracking.links import events_of
from meaformer.lib.tracking.matching import match
from meaformer.lib.tracking.methods import MATCHERS
from meaformer.lib.tracking.routes import Groups
from tests.matching.spheres import events, spheres

GONE_AND_NEW = {(0, None): "disappeared", (None, 0): "new"}


def test_each_event_is_named():
    before = spheres((0, 0, 0, 8), (100, 0, 0, 10), (116, 0, 0, 4), (0, 100, 0, 12), (0, 0, 100, 5))
    after = spheres(
        (1, 1, 0, 10), (102, 0, 1, 13), (-7, 100, 0, 7), (9, 101, 0, 6), (100, 100, 100, 5)
    )
    assert events(match(before, after)) == {
        (0, 0): "persistent",
        (1, 1): "merged",
        (2, 1): "merged",
        (3, 2): "split",
        (3, 3): "split",
        (4, None): "disappeared",
        (None, 4): "new",
    }
    assert set(events_of([("a", "a"), ("a", "b"), ("b", "b")]).values()) == {"complex"}


@pytest.mark.parametrize("apart_mm", [40, 200])
def test_a_lone_lesion_is_not_linked_to_a_far_one(apart_mm):
    assert events(match(spheres(0, 0, 0, 6), spheres(0, 0, apart_mm, 6))) == GONE_AND_NEW


@pytest.mark.parametrize("radius_mm", [1.5, 4, 45])
def test_a_lesion_that_stays_put_is_linked_whatever_its_size(radius_mm):
    assert linked_pairs(match(spheres(0, 0, 0, 15), spheres(2, 0, 1, radius_mm))) == {(0, 0)}


def test_a_neighbour_that_goes_is_not_a_merge():
    matches = match(spheres((0, 0, 0, 10), (21, 0, 0, 8)), spheres(0, 0, 0, 9))
    assert events(matches) == {(0, 0): "persistent", (1, None): "disappeared"}


def test_many_lesions_can_become_one():
    ring = [(14 * np.cos(turn), 14 * np.sin(turn), 0, 5) for turn in np.arange(7) * 2 * np.pi / 7]
    assert events(match(spheres(*ring), spheres(0, 0, 0, 23))) == {
        (i, 0): "merged" for i in range(7)
    }


def test_a_shared_shift_is_found_although_it_puts_the_wrong_lesion_nearest():
    rows = np.array([(0, 0, 0, 4), (0, 0, 40, 5), (0, 0, 80, 4), (50, 0, 0, 9), (0, 60, 30, 6)])
    matches = match(spheres(*rows), spheres(*(rows + np.array([3, 0, 38, 0]))))
    assert linked_pairs(matches) == {(i, i) for i in range(5)}


def test_confidence_falls_to_a_half_between_two_equal_candidates():
    before, after = spheres(0, 0, 0, 3), spheres((0, 0, 9, 3), (0, 0, -9, 3))
    assert match(before, after)[0].confidence == pytest.approx(0.5, abs=0.1)
    assert match(before, spheres(0, 0, 1, 3))[0].confidence > 0.99


@pytest.mark.parametrize("winner", [0, 1])
def test_appearance_decides_between_equal_candidates(winner):
    cues = Cues(similarity=np.where(np.arange(2) == winner, 0.95, np.nan)[None])
    matches = match(spheres(0, 0, 0, 3), spheres((0, 0, 9, 3), (0, 0, -9, 3)), cues)
    assert linked_pairs(matches) == {(0, winner)}


def test_an_untrusted_registration_is_allowed_more_error():
    def linked(trust):
        cues = Cues(trust=(np.array([trust]),) * 2, overlap=np.zeros((1, 1)))
        return linked_pairs(match(spheres(0, 0, 0, 4), spheres(0, 0, 20, 4), cues))

    assert (linked(1.0), linked(0.2)) == (set(), {(0, 0)})


def test_mask_overlap_decides_a_merge():
    before, after = spheres((0, 0, 0, 10), (17, 0, 0, 5)), spheres(2, 0, 0, 13)
    assert linked_pairs(match(before, after)) == {(0, 0), (1, 0)}
    assert linked_pairs(match(before, after, Cues(overlap=np.array([[1], [0]])))) == {(0, 0)}
    shrunk, inside = spheres(8, 0, 0, 4), Cues(overlap=np.array([[0.5], [0.35]]))
    assert linked_pairs(match(before, shrunk, inside)) == {(0, 0), (1, 0)}


def test_small_fragments_inside_the_old_mask_are_a_split():
    after = spheres((-22, 0, 0, 3), (20, 0, 0, 4))
    matches = match(spheres(0, 0, 0, 18), after, Cues(overlap=np.ones((1, 2))))
    assert events(matches) == {(0, 0): "split", (0, 1): "split"}


SPHERES = st.lists(st.tuples(*[st.floats(-40, 40)] * 3, st.floats(0.1, 50)), max_size=7)


@pytest.mark.filterwarnings("error")
@given(SPHERES, SPHERES, st.sampled_from(list(MATCHERS)))
def test_every_lesion_is_accounted_for_once(before, after, method):
    matches = MATCHERS[method](spheres(*before), spheres(*after))
    pairs = linked_pairs(matches)
    gone = [m.source for m in matches if m.target is None]
    new = [m.target for m in matches if m.source is None]
    assert sorted([*{i for i, _ in pairs}, *gone]) == list(range(len(before)))
    assert sorted([*{j for _, j in pairs}, *new]) == list(range(len(after)))
    assert all(0 <= m.confidence <= 1 for m in matches)


@pytest.mark.parametrize("seed", range(8))
def test_order_origin_and_axes_change_no_link(seed):
    scene = simulate_scene(seed, error_mm=4)
    before, after = (
        LesionSet(side.centers_mm[::-1, ::-1] + 900, side.volumes_mm3[::-1])
        for side in (scene.before, scene.after)
    )
    n, m = len(before) - 1, len(after) - 1
    turned = {(n - i, m - j) for i, j in linked_pairs(match(before, after))}
    assert turned == linked_pairs(match(scene.before, scene.after))


@pytest.mark.parametrize(
    ("centers", "volumes"), [([[0, 0, np.nan]], [1]), ([[0, 0, 0]], [0]), ([[0, 0]], [1])]
)
def test_impossible_lesions_are_refused(centers, volumes):
    with pytest.raises(InputError, match="centre"):
        LesionSet(centers, volumes)


def test_five_hundred_lesions_are_matched_and_a_heap_makes_few_groups():
    assert score_matcher(match, [simulate_scene(0, sites=470, error_mm=4)]).edge_f1 > 0.99
    assert len(Groups.of(spheres(*[(0, 0, 0, 5)] * 500)).members) < 2500


def test_a_patient_whose_lesions_all_halve_keeps_the_links():
    scenes = [simulate_scene(seed, error_mm=3) for seed in range(20)]
    halved = [
        Scene(s.before, LesionSet(s.after.centers_mm, s.after.volumes_mm3 / 8), s.links)
        for s in scenes
    ]
    assert score_matcher(match, halved).edge_f1 > 0.97


@pytest.mark.parametrize(
    ("name", "baseline_edge_f1", "baseline_component_f1"),
    [("good", 0.951, 0.884), ("poor", 0.882, 0.764)],
)
def test_errors_are_under_a_quarter_of_the_best_baseline(
    real_data, name, baseline_edge_f1, baseline_component_f1
):
    scenes = read_scenes(*(real_data / f"matching/{name}-{of}.csv" for of in ("lesions", "links")))
    scores = score_matcher(match, scenes)
    assert 1 - scores.edge_f1 <= (1 - baseline_edge_f1) / 4
    assert 1 - scores.component_f1 <= (1 - baseline_component_f1) / 4
