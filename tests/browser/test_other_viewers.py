"""MONAI Label's own panel, our SR in plain OHIF, and our mode in a site's own OHIF."""

import json
import os
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from meaformer import read_image
from tests.browser.driver import StockPanel, lengths_mm, viewer_at
from tests.viewer.panel import Panel

pytestmark = pytest.mark.browser

GUIDE = Path(__file__).parents[2] / "docs/own-ohif.md"


class SinglePage(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        file = super().translate_path(path)
        return file if Path(file).is_file() else super().translate_path("/index.html")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def own_ohif(need, clinic, other_origin, tmp_path_factory):
    """The `@ohif/app` package, set up as docs/own-ohif.md says."""
    package = os.environ.get("MEAFORMER_TEST_OHIF")
    need(package, "`npm pack @ohif/app`, with the file's path in MEAFORMER_TEST_OHIF")
    folder, url = tmp_path_factory.mktemp("ohif"), clinic[0].url
    with tarfile.open(package) as archive:
        wanted = (
            one for one in archive if not one.name.endswith(".map") and "/ort/" not in one.name
        )
        archive.extractall(folder, wanted, filter="data")
    source = {
        "qidoRoot": f"{url}/dicomweb",
        "wadoRoot": f"{url}/dicomweb",
        "imageRendering": "wadors",
        "thumbnailRendering": "wadors",
        "enableStudyLazyLoad": True,
    }
    config = {
        "routerBasename": "/",
        "extensions": [],
        "modes": [],
        "investigationalUseDialog": {"option": "never"},
        "defaultDataSourceName": "archive",
        "dataSources": [
            {
                "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
                "sourceName": "archive",
                "configuration": source,
            }
        ],
    }
    pages = folder / "package/dist"
    lines = GUIDE.read_text("utf-8").split("```js")[1].split("```")[0]
    lines = lines.replace("http://localhost:8000", url)
    (pages / "app-config.js").write_text(f"window.config = {json.dumps(config)};{lines}")
    address = ("127.0.0.1", int(other_origin.rpartition(":")[2]))
    with ThreadingHTTPServer(address, partial(SinglePage, directory=pages)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield other_origin
        server.shutdown()


@pytest.fixture(scope="module")
def saved(clinic):
    panel = Panel(clinic[0], clinic[1]["SAVED"][0])
    panel.put("L1", "liver-shrinks")
    panel.put("L2", "lung-grows")
    panel.save()
    return panel


@pytest.mark.parametrize("build", ["bundled", "@ohif/app"])
def test_our_sr_opens_as_editable_calipers(browser, clinic, saved, build, request):
    url = clinic[0].url
    ohif = f"{url}/ohif" if build == "bundled" else request.getfixturevalue("own_ohif")
    with viewer_at(browser, ohif, url) as viewer:
        page = viewer.page
        viewer.open(saved.study.uid, "viewer")
        page.locator("[data-cy=study-browser-thumbnail-no-image]", has_text="SR").dblclick()
        page.get_by_role("button", name="Yes").click()
        page.wait_for_function("services.measurementService.getMeasurements().length === 2")

        axes = sorted(viewer.calipers("Bidirectional").values(), key=lambda x: -lengths_mm(x)[0])
        for ends, lesion_id in zip(axes, saved.entries, strict=True):
            measurement = saved.lesion(lesion_id).measurement
            assert np.allclose(ends[0], measurement.long_axis.ends_mm, atol=0.05)
            assert np.allclose(ends[1], measurement.short_axis.ends_mm, atol=0.05)

        start, end = axes[0][0]
        longer_mm = 1.3 * lengths_mm(axes[0])[0]
        viewer.scroll_to(end)
        expect(page.locator("svg.svg-layer")).to_contain_text("L:")
        viewer.drag(end, start + 1.3 * (end - start))
        now_mm = max(lengths_mm(ends)[0] for ends in viewer.calipers("Bidirectional").values())
        assert now_mm == pytest.approx(longer_mm, abs=1)


def test_our_mode_works_in_a_sites_own_ohif(browser, clinic, saved, own_ohif):
    with viewer_at(browser, own_ohif, clinic[0].url) as viewer:
        viewer.open(saved.study.uid, "meaformer")
        assert viewer.ids() == ["L1", "L2"]
        expect(viewer.panel).to_have_css("color", "rgb(255, 255, 255)")
        assert viewer.painted("L1", saved.study.point("liver-shrinks"))
        viewer.click(saved.study.point("node"))
        assert viewer.painted("L3", saved.study.point("node"))
        (start, end), _ = viewer.calipers()["L3"]
        viewer.drag(end, start + 1.5 * (end - start))
        expect(viewer.row("L3")).to_contain_text("Reader's calipers")
        shown_mm = float(viewer.row("L3").locator(".long b").inner_text())
        assert shown_mm == pytest.approx(1.5 * np.linalg.norm(end - start), abs=1)


def test_the_stock_panel_segments_a_click(viewer, clinic, measurer):
    (study,) = clinic[1]["OTHER"]
    stock = StockPanel(viewer, study.uid)
    stock.choose(label=1)
    clicked_mm = stock.place(study.point("lung-grows"))
    stock.run.click()
    expected = measurer.measure(
        read_image(study.folder), click=np.rint(study.geometry.mm_to_ijk(clicked_mm))
    )
    assert stock.voxels() == np.flatnonzero(expected.mask()).tolist()
