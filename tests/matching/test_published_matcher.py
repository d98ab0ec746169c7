from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import kl_div

from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.evaluation.matching import Scene, linked_pairs, score_links
from meaformer.lib.evaluation.matching_scenes import simulate_scene
from meaformer.lib.tracking.baselines import match_by_distance, match_by_normalised_distance
from meaformer.lib.tracking.lesion_sets import NO_CUES, Cues
from meaformer.lib.tracking.paper import (
    TUNED,
    PaperSettings,
    match_as_published,
    pair_costs,
    penalties,
    transport_plan,
)
from tests.matching.spheres import spheres


def test_the_cost_is_the_papers_and_each_factor_turns_off():
    before, after = spheres(0, 0, 0, 2), spheres((12, 0, 0, 4), (0, 900, 0, 10))
    cues = Cues(trust=([0.4], [0.8, 1]), stability=([0.9], [0.7, 1]))

    def costs(**changes):
        settings = PaperSettings(**{"trust_weight": 0.5, "appearance_weight": 0.25, **changes})
        return pair_costs(before, after, cues, settings, cap=10)[0]

    assert costs() == pytest.approx([2 * 1.2 * 0.8, 10 * 1.15 * 0.7625])
    assert costs(trust_weight=0)[0] == pytest.approx(2 * 0.8)
    assert costs(appearance_weight=0)[0] == pytest.approx(2 * 1.2)
    assert costs(size_normalised=False)[0] == pytest.approx(12 / 8 * 1.2 * 0.8)


def test_the_burden_eases_one_side():
    small, large = spheres(0, 0, 0, 1), spheres(0, 0, 0, 4 ** (1 / 3))
    settings = PaperSettings(relaxation=1)
    assert penalties(small, large, settings) == pytest.approx((1, 0.5))
    assert penalties(large, small, settings) == pytest.approx((0.5, 1))
    assert penalties(small, large, replace(settings, asymmetry=False)) == (1, 1)


def test_a_lone_pair_has_its_closed_form():
    visits = spheres(0, 0, 0, 4), spheres(5, 0, 0, 6)
    weights = sum(penalties(*visits, TUNED)) + TUNED.entropy
    assert transport_plan(*visits)[0, 0] == pytest.approx(np.exp(-0.5 / weights), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_plan_is_the_one_that_a_general_optimiser_finds(seed):
    scene = simulate_scene(seed, sites=3, error_mm=2)
    before, after, settings = scene.before, scene.after, PaperSettings(entropy=0.5)
    costs = pair_costs(before, after, NO_CUES, settings, settings.cost_cap)
    losing, creating = penalties(before, after, settings)
    a, b = (side.volumes_mm3 / side.volumes_mm3.sum() for side in (before, after))

    def objective(logs):
        plan = np.exp(logs).reshape(costs.shape)
        return (
            (plan * costs).sum()
            + losing * kl_div(plan.sum(axis=1), a).sum()
            + creating * kl_div(plan.sum(axis=0), b).sum()
            + settings.entropy * kl_div(plan, 1).sum()
        )

    best = minimize(objective, -costs.ravel() - 1, method="BFGS", tol=1e-7).x
    plan = transport_plan(before, after, settings=settings)
    assert plan.ravel() == pytest.approx(np.exp(best), abs=1e-4)


def test_settings_that_cannot_be_solved_are_refused():
    with pytest.raises(InputError, match="entropy"):
        PaperSettings(entropy=0.001)
    scene = simulate_scene(0)
    with pytest.raises(MeaFormerError, match="did not converge"):
        transport_plan(scene.before, scene.after, settings=PaperSettings(relaxation=1e5))


def test_only_the_gate_keeps_far_lesions_apart():
    visits = spheres(0, 0, 0, 6), spheres(0, 0, 200, 6)
    assert not linked_pairs(match_as_published(*visits))
    assert linked_pairs(match_as_published(*visits, settings=PaperSettings(gate=np.inf)))


def test_pruning_by_both_tests_drops_a_small_parent():
    visits = spheres((0, 0, 0, 10), (15, 0, 0, 4)), spheres(1, 0, 0, 14)
    assert linked_pairs(match_as_published(*visits)) == {(0, 0), (1, 0)}
    strict = PaperSettings(prune_by_both=True)
    assert linked_pairs(match_as_published(*visits, settings=strict)) == {(0, 0)}


def test_the_baselines_differ_on_small_and_large_lesions():
    before = spheres((0, 0, 0, 2), (200, 0, 0, 20))
    after = spheres((10, 0, 0, 2), (220, 0, 0, 20))
    assert linked_pairs(match_by_distance(before, after)) == {(0, 0)}
    assert linked_pairs(match_by_normalised_distance(before, after)) == {(1, 1)}


def test_the_three_levels_of_scores():
    four, three = spheres(*[(0, 0, 0, 1)] * 4), spheres(*[(0, 0, 0, 1)] * 3)
    scene = Scene(four, three, frozenset({(0, 0), (1, 0), (2, 1)}))
    scores = score_links([(scene, frozenset({(0, 0), (2, 1)}))])
    assert (scores.edge_precision, scores.edge_recall) == (1, 2 / 3)
    assert scores.edge_f1 == pytest.approx(0.8)
    assert scores.confusion == {
        ("merged", "persistent"): 1,
        ("merged", "disappeared"): 1,
        ("persistent", "persistent"): 1,
        ("disappeared", "disappeared"): 1,
        ("new", "new"): 1,
    }
    assert scores.state_recall == pytest.approx(3 / 5)
    assert scores.state_precision == pytest.approx((2 * 0 + 0.5 + 0.5 + 1) / 5)
    assert scores.component_f1 == pytest.approx(2 * 3 / (4 + 5))
