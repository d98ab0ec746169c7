"""From a click in OHIF to its result: our panel beside MONAI Label's own, in one Chromium.

Both call the same server and model on one series. The stock panel draws no caliper, so its clock
stops once the mask is in its labelmap, before it is drawn; its label is chosen beforehand, and Run
is pressed the moment that the click has registered. Ours stops with the caliper on the screen.
Chromium draws in software here, which costs the stock mode's three volume views more than our one.
"""

import statistics
import tempfile
from pathlib import Path

from meaformer.cli._printing import print_tables
from tests.browser.driver import StockPanel, Viewer, chromium, viewer_at
from tests.server.harness import running_server
from tests.viewer.patients import Study, write_studies

SHAPE_KJI = (64, 512, 512)

# Each sets `window.elapsed` to the milliseconds since the mouse button was released.
OURS = """() => {
    let start;
    const done = () => (window.elapsed ||= performance.now() - start);
    window.elapsed = 0;
    addEventListener('mouseup', event => (start = event.timeStamp), { capture: true, once: true });
    const layer = document.querySelector('svg.svg-layer');
    new MutationObserver((_, observer) => {
        if (!layer.textContent.includes(' mm')) return;
        done();
        observer.disconnect();
    }).observe(layer, { childList: true, subtree: true });
}"""
STOCK = """run => {
    let start;
    const done = () => (window.elapsed ||= performance.now() - start);
    window.elapsed = 0;
    addEventListener('mouseup', event => (start = event.timeStamp), { capture: true, once: true });
    const { ANNOTATION_ADDED, SEGMENTATION_DATA_MODIFIED } = cornerstoneTools.Enums.Events;
    const once = (name, act) => cornerstone.eventTarget.addEventListenerOnce(name, act);
    once(ANNOTATION_ADDED, () => setTimeout(() => run.click()));
    once(SEGMENTATION_DATA_MODIFIED, done);
}"""


def timed_click_ms(viewer: Viewer, point_mm: list[float], clock: str, *arguments: object) -> float:
    place = viewer.on_page(point_mm)
    viewer.page.wait_for_load_state("networkidle")
    viewer.page.evaluate(clock, *arguments)
    viewer.page.mouse.click(*place)
    return viewer.page.wait_for_function("window.elapsed", polling=100).json_value()


def ours_ms(viewer: Viewer, study: Study) -> list[float]:
    viewer.open(study.uid)
    times = []
    for name in study.truth.lesions:
        times.append(timed_click_ms(viewer, study.point(name), OURS))
        viewer.key("Control+z")
    return times


def stock_ms(viewer: Viewer, study: Study) -> list[float]:
    stock, times = StockPanel(viewer, study.uid), []
    for label, name in enumerate(study.truth.lesions, 1):
        stock.choose(label)
        times.append(timed_click_ms(viewer, study.point(name), STOCK, stock.run.element_handle()))
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (study,) = write_studies(folder / "ct", "TIMED", visits=1, shape_kji=SHAPE_KJI)
        with running_server(folder / "ct", folder / "workspace") as server, chromium() as browser:
            medians = []
            for times_ms in (ours_ms, stock_ms):
                with viewer_at(browser, server.url) as viewer:
                    medians.append(statistics.median(times_ms(viewer, study)))
    ours, stock = medians
    rows = [
        ["Panel", "Actions a lesion", "Click to result (median)", "Faster by"],
        ["Stock: mask", "3", f"{stock:,.0f} ms", ""],
        ["MeaFormer: mask and caliper", "1", f"{ours:,.0f} ms", f"{stock / ours:.1f}×"],
    ]
    print_tables({f"OHIF on {'×'.join(map(str, SHAPE_KJI[::-1]))}, drawn without a GPU": rows})


if __name__ == "__main__":
    main()
