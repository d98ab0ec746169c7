import numpy as np
import pytest

from meaformer.server.viewer.view import color


@pytest.fixture
def panel(panel_of):
    """A feet-first series, with its liver lesion clicked."""
    panel = panel_of("unsaved")
    assert panel.prompt(panel.study.point("liver-shrinks")) == "L1"
    return panel


def ends(panel, lesion_id="L1"):
    outline = panel.entries[lesion_id]["outline"]
    return np.array([outline["long_axis"]["ends_mm"], outline["short_axis"]["ends_mm"]])


def test_a_click_gives_what_the_engine_gives(panel, measurer):
    from meaformer import read_image

    volume = read_image(panel.study.folder)
    click = np.rint(volume.geometry.mm_to_ijk(panel.study.point("liver-shrinks")))
    expected = measurer.measure(volume, click=click)
    assert np.array_equal(panel.lesion("L1").mask(), expected.mask())
    assert panel.rows["L1"]["measures"] == expected.record()
    assert panel.study.dice("liver-shrinks", expected.region) > 0.6
    assert panel.response["sum_mm"] == pytest.approx(expected.long_axis_mm, abs=0.01)


def test_a_click_on_a_measured_lesion_selects_it(panel):
    panel.prompt(panel.study.point("lung-grows"))
    sheet = panel.view["sheet"]
    assert panel.prompt(panel.study.point("liver-shrinks")) == "L1"
    assert panel.view["sheet"] == sheet


def test_clicks_remove_a_part_and_add_it_again(panel):
    spot = np.average(ends(panel)[0], axis=0, weights=[0.85, 0.15])
    ijk = panel.study.geometry.mm_to_ijk(spot)
    assert panel.lesion("L1").region.contains_ijk(ijk)
    panel.prompt(spot, tool="exclude", id="L1")
    assert not panel.lesion("L1").region.contains_ijk(ijk)
    panel.prompt(spot, tool="include", id="L1")
    assert panel.lesion("L1").region.contains_ijk(ijk)
    assert panel.entries["L1"]["origin"] == "edited"
    assert panel.entries["L1"]["prompt"]["exclude"] == []


@pytest.mark.parametrize("tool", ["box", "line"])
def test_a_box_or_line_redraws_the_lesion_under_it_or_makes_one(panel, tool):
    for name, expected in (("liver-shrinks", "L1"), ("lung-grows", "L2")):
        centre, half = np.array(panel.study.point(name)), panel.study[name].long_axis_mm / 2
        reach = half * np.array([1, 1, 0] if tool == "box" else [0.6, 0.6, 0])
        assert panel.prompt(centre - reach, centre + reach, tool=tool) == expected
        assert panel.entries[expected]["prompt"][tool]
        assert panel.study.dice(name, panel.lesion(expected).region) > 0.5


def test_a_dragged_caliper_counts_and_the_longer_axis_is_the_long_one(panel):
    volume_mm3 = panel.rows["L1"]["measures"]["volume_mm3"]
    centre = ends(panel)[0].mean(axis=0)
    drawn = centre + np.array([[-10, 0, 0], [10, 0, 0], [0, -25, 0], [0, 25, 0]])
    panel.do("caliper", id="L1", ends_mm=drawn.tolist())
    measures = panel.rows["L1"]["measures"]
    assert (measures["long_axis_mm"], measures["short_axis_mm"]) == (50, 20)
    assert (measures["volume_mm3"], measures["long_axis_interval_mm"]) == (volume_mm3, None)
    assert panel.response["sum_mm"] == 50
    panel.do("describe", id="L1", node=True)
    assert panel.response["sum_mm"] == 20
    assert panel.rows["L1"]["kind_words"] == "target, node"


def test_the_protocol_is_checked_as_one_reads(panel):
    for name in ("lung-grows", "node"):
        panel.prompt(panel.study.point(name))
    for name in panel.entries:
        panel.do("describe", id=name, organ="liver", kind="target")
    assert [check["lesions"] for check in panel.response["checks"]] == [["L1", "L2", "L3"]]
    panel.do("describe", id="L2", kind="non-target")
    assert panel.response["checks"] == []
    assert panel.rows["L2"]["counts_as"] == "non-target"


def test_two_outlines_of_one_lesion_are_pointed_out(panel):
    panel.put("L2", "liver-shrinks")
    assert "Overlaps L2" in panel.rows["L1"]["warnings"][0]


def test_a_doubtful_lesion_is_marked_until_a_reader_accepts_it(panel):
    panel.entries["L1"]["outline"]["flags"] = ["needs_review", "touches_edge"]
    panel.do("refresh")
    assert panel.rows["L1"]["needs_review"]
    panel.do("accept", id="L1")
    assert not panel.rows["L1"]["needs_review"]
    assert panel.entries["L1"]["outline"]["flags"] == ["touches_edge"]


def test_refusals_name_the_cause(panel):
    centre = ends(panel)[0].mean(axis=0)
    air = panel.study.geometry.ijk_to_mm([3, 3, 30]).tolist()
    across = [centre.tolist(), (centre + np.array([10, 0, 20])).tolist()]
    assert "air" in panel.refusal("prompt", tool="click", points_mm=[air])
    assert "outside" in panel.refusal("prompt", tool="click", points_mm=[[9e3, 0, 0]])
    assert "axial" in panel.refusal("prompt", tool="line", points_mm=across)
    assert "Select a lesion" in panel.refusal("prompt", tool="include", points_mm=[air])
    assert "no length" in panel.refusal("caliper", id="L1", ends_mm=[centre.tolist()] * 4)
    assert "64" in panel.refusal("describe", id="L1", name="x" * 65)
    assert "does not apply" in panel.refusal("mark", id="L1", verdict="gone")
    panel.entries["L1"]["outline"]["shape_kji"] = [600, 600, 600]
    assert "does not fit" in panel.refusal("refresh")


def test_no_two_lesions_share_a_colour():
    assert len({color(number) for number in range(1, 256)}) == 255
