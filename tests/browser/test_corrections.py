"""Mending what the model or the tracker gave."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.driver import lengths_mm
from tests.viewer.panel import Panel

pytestmark = pytest.mark.browser


def test_correcting_an_outline(viewer, clinic):
    (study,), page, panel = clinic[1]["OTHER"], viewer.page, viewer.panel
    viewer.open(study.uid)
    viewer.click(study.geometry.ijk_to_mm([3, 3, 30]))
    expect(panel.get_by_role("alert")).to_contain_text("air")

    viewer.click(study.point("liver-shrinks"))
    first = viewer.calipers()["L1"]
    rim_ijk = study.geometry.mm_to_ijk(np.average(first[0], axis=0, weights=[0.8, 0.2]))
    rim = study.geometry.ijk_to_mm(np.rint(rim_ijk))
    assert viewer.painted("L1", rim)
    viewer.click(rim, holding="Alt")
    assert not viewer.painted("L1", rim)
    viewer.key("a")
    viewer.click(rim)
    assert viewer.painted("L1", rim)
    viewer.key("Control+z")
    assert not viewer.painted("L1", rim)
    viewer.key("Control+z")
    assert np.allclose(viewer.calipers()["L1"], first)

    # The reader's caliper counts. One that the server never got goes back.
    start, end = first[0]
    further = end + 12 * (end - start) / lengths_mm(first)[0]
    page.route("**/reading/edit", lambda route: route.abort(), times=1)
    viewer.drag(end, further)
    expect(panel.get_by_role("alert")).to_contain_text("Your work is still here")
    assert np.allclose(viewer.calipers()["L1"], first)
    viewer.drag(end, further)
    expect(viewer.row("L1")).to_contain_text("Reader's calipers")
    dragged_mm = lengths_mm(viewer.calipers()["L1"])[0]
    assert dragged_mm == pytest.approx(lengths_mm(first)[0] + 12, abs=1)
    assert viewer.sum_mm() == pytest.approx(dragged_mm, abs=0.06)

    for key, name, reach in (("b", "lung-grows", [11, 11, 0]), ("d", "node", [-6, 9, 0])):
        viewer.key(key)
        viewer.drag(np.subtract(study.point(name), reach), np.add(study.point(name), reach))
        viewer.idle()
        assert viewer.painted(viewer.ids()[-1], study.point(name))
    assert viewer.ids() == ["L1", "L2", "L3"]

    for _ in range(3):
        viewer.key("n")
        viewer.choose("Organ", "liver")
        viewer.choose("Kind", "target")
    expect(panel.locator(".checks")).to_contain_text("RECIST allows two")
    viewer.key("t")
    expect(panel.locator(".checks")).to_have_count(0)
    viewer.key("Delete")
    assert viewer.ids() == sorted(viewer.calipers()) == ["L1", "L2"]

    # Unsaved work outlives the study list, and leaving the page asks first.
    page.locator("[data-cy=return-to-work-list]").click()
    expect(page.get_by_text("Your reading is not saved")).to_be_visible()
    viewer.pick("OTHER", study.truth.date)
    assert lengths_mm(viewer.calipers()["L1"])[0] == pytest.approx(dragged_mm)
    with page.expect_event("dialog") as prompt:
        page.close(run_before_unload=True)
    assert prompt.value.type == "beforeunload"
    prompt.value.dismiss()


def test_correcting_a_follow_up(viewer, clinic):
    server, patients = clinic
    (baseline, study), page, panel = patients["EVENTS"], viewer.page, viewer.panel
    earlier = Panel(server, baseline)
    names = ("lung-grows", "liver-merges-a", "liver-merges-b", "lung-splits", "lung-goes")
    for number, name in enumerate(names, 1):
        earlier.put(f"L{number}", name, kind="target")
    earlier.save()

    viewer.open(study.uid)
    marked = [viewer.row(name).locator(".tag.review").count() for name in viewer.ids()]
    assert marked == sorted(marked, reverse=True)
    expect(viewer.row("L5").locator(".tag.review")).to_be_visible()

    # Whatever was proposed is cleared, so that each link below is the reader's.
    while measured := list(viewer.calipers()):
        viewer.select(measured[0])
        viewer.key("Delete")
    expect(panel.locator(".overall")).to_have_text("NE")

    for lesion_id, name in (("L2", "liver-merged"), ("L4", "lung-split-a")):
        viewer.select(lesion_id)
        viewer.click(study.point(name))
    viewer.press("Split")
    viewer.click(study.point("lung-split-b"))
    viewer.select("L2")
    viewer.choose("Merge", "L3")
    viewer.click(study.point("lung-grows"))
    expect(panel.locator(".overall")).to_have_text("PD")
    viewer.choose("Relink", "L1")
    viewer.select("L5")
    viewer.choose("Finding", "not_evaluable")
    expect(panel.locator(".overall")).to_have_text("NE")
    viewer.select("L5")
    viewer.key("g")

    assert sorted(viewer.ids()) == ["L1", "L2", "L4", "L4.2", "L5"]
    expect(viewer.row("L2")).to_contain_text("Merged from L2 and L3")
    assert viewer.painted("L4.2", study.point("lung-split-b"))
    sum_mm = sum(lengths_mm(ends)[0] for ends in viewer.calipers().values())
    assert viewer.sum_mm() == pytest.approx(sum_mm, abs=0.1)
    ratio = sum_mm / earlier.response["sum_mm"]
    expect(panel.locator(".overall")).to_have_text("PR" if ratio <= 0.7 else "SD")

    viewer.click(study.point("lung-new"))
    for _ in range(panel.locator(".tag.review").count()):
        viewer.press(re.compile("left to review"))
        viewer.key("Enter")
    viewer.press("Sign off and save")
    expect(panel.locator(".overall")).to_have_text("PD")
    expect(panel.locator(".tag.final")).to_be_visible()
    expect(panel.locator(".model")).to_contain_text(earlier.view["model_version"])

    with page.expect_request("**/ohif/meaformer?*") as opening:
        panel.get_by_role("button", name="Next case").click()
    unread = [one for visits in patients.values() for one in visits if one not in (baseline, study)]
    assert any(one.uid in opening.value.url for one in unread)
    # Chromium can hang if a profile is closed while its page is changing.
    page.wait_for_url(opening.value.url)
    viewer.ready()
