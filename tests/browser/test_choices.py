"""One reader's day: a series of two phases, a colleague who saves first, and a new model."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.driver import TO_PAGE, VIEWPORT, viewer_at
from tests.server.cases import add_second_phase, promote
from tests.server.harness import running_server
from tests.viewer.panel import Panel
from tests.viewer.patients import write_studies

pytestmark = pytest.mark.browser

SHOW = f"""imageIndex => cornerstone.utilities.jumpToSlice(
    {VIEWPORT}.element, {{ imageIndex, debounceLoading: true }})"""
ACQUISITION = (
    f"() => cornerstone.metaData.get('instance', {VIEWPORT}.getCurrentImageId()).AcquisitionNumber"
)


def test_choosing_a_phase_saving_after_a_colleague_and_remeasuring(browser, tmp_path):
    (study,) = write_studies(tmp_path / "ct", "PHASES", visits=1)
    point = study.point("lung-grows")
    add_second_phase(study.folder)
    with (
        running_server(tmp_path / "ct", tmp_path / "workspace") as server,
        viewer_at(browser, server.url) as viewer,
    ):
        page, panel = viewer.page, viewer.panel
        page.on("dialog", lambda dialog: dialog.accept())
        viewer.open(study.uid)
        page.evaluate(SHOW, 30)
        viewer.press(re.compile("Scan 2"))
        page.wait_for_function(f"({ACQUISITION})() == 2")
        viewer.click(point)  # The first image at that place is of the other phase.
        expect(panel.get_by_role("alert")).to_contain_text("another scan in the series")
        page.evaluate(SHOW, page.evaluate(f"{VIEWPORT}.getCurrentImageIdIndex()") + 64)
        page.wait_for_function(f"({ACQUISITION})() == 2")
        viewer.wait_for_slice(point)
        page.mouse.click(*page.evaluate(TO_PAGE, point))
        viewer.idle()
        assert (viewer.ids(), page.evaluate(ACQUISITION)) == (["L1"], 2)

        study.image += ":2"
        colleague = Panel(server, study)
        colleague.prompt(study.point("node"))
        colleague.save()
        viewer.press("Save")
        expect(panel.get_by_role("alert")).to_contain_text("saved version 1")
        viewer.press("Save mine as the newest version")
        expect(panel.get_by_role("status")).to_contain_text("Saved as version 2")

        colleague = Panel(server, study)
        colleague.prompt(study.point("liver-shrinks"))
        colleague.save()
        viewer.key("t")
        viewer.press("Save")
        viewer.press("Open their version")
        assert viewer.ids() == ["L1", "L2"]

        promote(server, "compact-newer")
        page.evaluate("dispatchEvent(new Event('focus'))")
        panel.get_by_text("Keys, and starting again").click()
        viewer.press("Remeasure all visits")
        expect(panel.locator(".model")).to_contain_text("Model compact-newer.")
        expect(viewer.row("L2")).to_contain_text("Remeasured")
        expect(panel.get_by_role("status")).to_contain_text("Saved as version 4")
        expect(page.get_by_text("Loading...")).to_have_count(0)
