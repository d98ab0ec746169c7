"""A reader's changes to the links, on true outlines."""

import numpy as np
import pytest

BASELINE = {
    "L1": ("lung-grows", "target"),
    "L2": ("liver-merges-a", "non-target"),
    "L3": ("liver-merges-b", "target"),
    "L4": ("lung-splits", "target"),
    "L5": ("lung-goes", "non-target"),
}
PROPOSALS = {"L1": "lung-grows", "L2": "liver-merged", "L4": "lung-split-a"}


@pytest.fixture(scope="module")
def baseline(panel_of):
    panel = panel_of("eventful")
    for lesion_id, (name, kind) in BASELINE.items():
        panel.put(lesion_id, name, kind=kind, name=name)
    panel.save()
    return panel


@pytest.fixture
def panel(panel_of, baseline):
    panel = panel_of("eventful", 1, "blank")
    for lesion_id, name in PROPOSALS.items():
        panel.put(lesion_id, name, parents=[lesion_id], origin="proposed")
    return panel


def diameters(panel):
    return {one["lesion"]: one["diameter_mm"] for one in panel.response["counted"]}


def test_a_lesion_that_nothing_continues_is_never_taken_as_gone(panel):
    assert panel.entries["L3"]["status"] == "not_assessed"
    assert panel.rows["L3"]["needs_review"]
    assert panel.response["overall"] == "NE"
    panel.do("delete", id="L1")
    assert diameters(panel)["L1"] is None
    assert "Mark it gone" in panel.refusal("delete", id="L1")


def test_accepting_all_leaves_the_doubtful_and_they_block_the_sign_off(panel):
    panel.put("L4", "lung-split-a", parents=["L4"], origin="proposed", link_confidence=0.4)
    panel.do("accept_clear")
    assert {name for name, row in panel.rows.items() if row["pending"]} == {"L3", "L4", "L5"}
    assert "L4" in panel.refusal("sign_off")


def test_a_merge_is_measured_once_under_the_target_and_can_be_parted_again(panel):
    assert panel.do("link", id="L2", parents=["L2", "L3"]) == "L3"
    assert "L2" not in panel.entries
    assert panel.entries["L3"]["name"] == "liver-merges-b"
    lengths = [panel.lesion(name).long_axis_mm for name in ("L1", "L3", "L4")]
    assert panel.response["sum_mm"] == pytest.approx(sum(lengths), abs=0.02)
    assert panel.do("link", id="L3", parents=["L2"]) == "L2"
    assert panel.entries["L3"]["status"] == "not_assessed"


def test_merging_two_outlined_lesions_measures_the_whole(panel):
    whole_mm = panel.lesion("L2").long_axis_mm
    panel.put("L2", "liver-merged", np.s_[..., :9], parents=["L2"])
    panel.put("L3", "liver-merged", np.s_[..., 10:], parents=["L3"])
    assert "do not meet" in panel.refusal("link", id="L2", parents=["L2", "L3"])
    panel.put("L3", "liver-merged", np.s_[..., 9:], parents=["L3"])
    panel.do("link", id="L2", parents=["L2", "L3"])
    assert "L2" not in panel.entries
    assert panel.lesion("L3").long_axis_mm == pytest.approx(whole_mm)


def test_placing_a_missing_lesion_on_another_merges_them(panel):
    assert panel.prompt(panel.study.point("liver-merged"), tool="move", id="L3") == "L3"
    assert sorted(panel.entries["L3"]["parents"]) == ["L2", "L3"]


def test_fragments_are_summed_and_the_last_one_takes_the_id(panel):
    panel.do("mark", id="L3", verdict="gone")
    before = panel.response["sum_mm"]
    assert panel.prompt(panel.study.point("lung-split-b"), tool="split", id="L4") == "L4.2"
    second_mm = panel.lesion("L4.2").long_axis_mm
    assert panel.response["sum_mm"] == pytest.approx(before + second_mm, abs=0.02)
    assert panel.response["new_lesions"] == ""
    assert "fragment" in panel.refusal("mark", id="L4", verdict="not_evaluable")
    panel.do("delete", id="L4")
    assert panel.lesion("L4").long_axis_mm == second_mm
    assert "L4.2" not in panel.entries


def test_a_new_lesion_is_progression_unless_equivocal_or_relinked(panel):
    panel.do("mark", id="L3", verdict="gone")
    assert panel.prompt(panel.study.point("lung-new")) == "L6"
    assert panel.response["overall"] == "PD"
    panel.do("mark", id="L6", verdict="equivocal")
    assert panel.response["overall"] != "PD"
    outline = panel.entries["L6"]["outline"]
    assert panel.do("link", id="L6", parents=["L1"]) == "L1"
    assert panel.entries["L1"]["outline"] == outline
    assert sorted(panel.entries) == sorted(BASELINE)
    assert panel.response["new_lesions"] == ""
    assert panel.do("link", id="L1", parents=[]) == "L6"
    assert (panel.response["overall"], panel.entries["L6"]["name"]) == ("PD", None)


@pytest.mark.parametrize(
    ("verdict", "counted_mm"), [("gone", 0), ("too-small", 5), ("not_evaluable", None)]
)
def test_verdicts_on_a_target(panel, verdict, counted_mm):
    panel.do("mark", id="L1", verdict=verdict)
    assert diameters(panel)["L1"] == counted_mm
    assert panel.entries["L1"]["outline"] is None
    assert panel.prompt(panel.study.point("lung-grows"), tool="move", id="L1") == "L1"
    assert diameters(panel)["L1"] == pytest.approx(panel.study["lung-grows"].long_axis_mm, rel=0.25)


def test_a_non_target_can_progress_and_targets_are_fixed_at_baseline(panel):
    panel.do("mark", id="L2", verdict="progression")
    assert panel.response["overall"] == "PD"
    assert "baseline" in panel.refusal("describe", id="L2", kind="target")
    assert "does not apply" in panel.refusal("mark", id="L1", verdict="progression")


def test_a_signed_read_is_final_comes_back_whole_and_a_change_unsigns_it(panel, panel_of):
    panel.do("link", id="L2", parents=["L2", "L3"])
    panel.prompt(panel.study.point("lung-split-b"), tool="split", id="L4")
    panel.do("mark", id="L5", verdict="gone")
    for name in list(panel.entries):
        panel.do("accept", id=name)
    assert panel.response["provisional"]
    panel.do("sign_off")
    assert not panel.response["provisional"]
    panel.save()

    again = panel_of("eventful", 1)
    assert again.opened["as_saved"]
    assert (again.entries, again.response) == (panel.entries, panel.response)
    again.do("mark", id="L1", verdict="gone")
    assert again.response["provisional"]


def test_another_patient_cannot_be_the_prior(panel, panel_of):
    panel.view["sheet"]["prior"] = panel_of("unsaved").study.image
    assert "another patient" in panel.refusal("refresh")
