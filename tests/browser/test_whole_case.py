"""From the first click of a baseline to the response at its follow-up."""

from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

from meaformer.lib.store.store import Store
from tests.browser.driver import lengths_mm, viewer_at
from tests.server.harness import HAS_ORTHANC, running_orthanc, running_server
from tests.viewer.patients import write_studies

pytestmark = pytest.mark.browser

LESIONS = {"L1": "lung-grows", "L2": "liver-shrinks", "L3": "node"}
NAME = '<img src=x onerror="window.ran=1">&amp;'


@pytest.fixture(params=["folder", "Orthanc: flipped, tilted, numbered backwards"])
def site(request, need, tmp_path):
    if request.param == "folder":
        yield request.getfixturevalue("clinic")
        return
    need(HAS_ORTHANC, "Orthanc with its DICOMweb plugin")
    studies = tmp_path / "studies"
    patients = {
        "ANNA": write_studies(studies, "ANNA", feet_first=True, descending=True, tilt_degrees=10),
        "OTHER": write_studies(studies, "OTHER", seed=1, visits=1),
    }
    with ExitStack() as running:
        orthanc = running.enter_context(running_orthanc(tmp_path / "orthanc"))
        orthanc.add(studies)
        yield running.enter_context(running_server(orthanc.url, tmp_path / "workspace")), patients


def saved_lesions(server, study):
    findings = Store(server.workspace).latest(study.image).read.visit.findings
    return {finding.id: finding.lesion for finding in findings}


def check_screen(viewer, study, lesions):
    """The screen shows the saved voxels and axes, and those are of the true lesions."""
    assert sorted(viewer.ids()) == sorted(lesions) == sorted(LESIONS)
    for lesion_id, lesion in lesions.items():
        true, region = study[LESIONS[lesion_id]], lesion.region
        assert study.dice(LESIONS[lesion_id], region) > 0.6
        drawn_mm = lengths_mm(viewer.calipers()[lesion_id])
        assert drawn_mm == pytest.approx([lesion.long_axis_mm, lesion.short_axis_mm], abs=0.01)
        assert drawn_mm[0] == pytest.approx(true.long_axis_mm, rel=0.25)

        viewer.select(lesion_id)
        viewer.wait_for_slice(lesion.measurement.long_axis.ends_mm[0])
        shown = viewer.row(lesion_id).locator(".long b").inner_text()
        assert float(shown) == pytest.approx(drawn_mm[0], abs=0.06)
        expect(viewer.page.locator("svg.svg-layer")).to_contain_text(f"{shown} × ")

        slices, rows, columns = region.box
        j, i = np.mgrid[rows.start - 2 : rows.stop + 2, columns.start - 2 : columns.stop + 2]
        for k in (lesion.slice, slices.stop - 1, slices.stop):
            places_mm = region.geometry.ijk_to_mm(np.stack([i, j, np.full_like(i, k)], axis=-1))
            assert np.array_equal(viewer.painted(lesion_id, places_mm), region.mask()[k, j, i])


def test_a_baseline_and_its_follow_up(browser, site):
    server, patients = site
    baseline, follow_up = patients["ANNA"]
    with viewer_at(browser, server.url) as viewer:
        page, panel = viewer.page, viewer.panel
        page.goto(server.url)
        viewer.pick("ANNA", baseline.truth.date)

        # Three clicks and Save.
        for name in LESIONS.values():
            viewer.click(baseline.point(name))
            expect(page.locator("svg.svg-layer")).to_contain_text("mm")
        viewer.press("Save")
        expect(panel.get_by_role("status")).to_have_text("Saved as version 1, with SEG and SR")

        panel.get_by_label("Name").fill(NAME)
        viewer.press("Save")
        page.reload()
        viewer.ready()
        expect(viewer.row("L3").locator(".title")).to_have_text(f"L3 {NAME}")
        before = saved_lesions(server, baseline)
        viewer.wait_for_slice(before["L1"].measurement.long_axis.ends_mm[0])
        check_screen(viewer, baseline, before)
        assert page.evaluate("window.ran") is None

        # Another patient, in the same tab.
        page.locator("[data-cy=return-to-work-list]").click()
        viewer.pick("OTHER", baseline.truth.date)
        expect(panel.locator(".heading")).to_contain_text("Baseline")
        assert (viewer.ids(), viewer.calipers()) == ([], {})
        expect(page.get_by_text(baseline.truth.date.strftime("%d-%b-%Y"))).to_have_count(1)
        expect(page.get_by_text(follow_up.truth.date.strftime("%d-%b-%Y"))).to_have_count(0)

        # Two actions, and one more for each proposal that is marked for review.
        page.locator("[data-cy=return-to-work-list]").click()
        viewer.pick("ANNA", follow_up.truth.date)
        expect(panel.locator(".response")).to_contain_text("provisional")
        expect(panel.locator("figure img")).to_have_count(6)
        doubtful = panel.locator(".tag.review").count()
        assert doubtful < len(LESIONS)
        for _ in range(doubtful):
            viewer.key("Enter")
        viewer.press("Accept all")
        viewer.press("Sign off and save")
        expect(panel.locator(".response .head")).to_contain_text(["SD"])
        expect(panel.locator(".tag.final")).to_be_visible()
        after = saved_lesions(server, follow_up)
        check_screen(viewer, follow_up, after)
        sum_mm = sum(round(lesion.long_axis_mm, 2) for lesion in after.values())
        shown_mm = viewer.sum_mm()
        assert shown_mm == pytest.approx(sum_mm, abs=0.06)

        with page.expect_popup() as popup:
            panel.get_by_role("button", name="Report").click()
        expect(popup.value.locator("body")).to_contain_text("Stable disease")
        expect(popup.value.locator("body")).to_contain_text(NAME)
        assert popup.value.evaluate("window.ran") is None
