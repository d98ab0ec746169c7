"""OHIF in Chromium, worked with the mouse and keyboard as a reader would."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MS = 120_000
FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    # No name resolves, so a request to another host is seen here and goes nowhere.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]

VIEWPORT = """services.cornerstoneViewportService.getCornerstoneViewport(
    services.viewportGridService.getState().activeViewportId)"""
RENDERED = f"""() => document.querySelector('[data-viewport-uid]')
    && {VIEWPORT}?.viewportStatus === 'rendered'"""
SCROLL = f"""point => {{
    const viewport = {VIEWPORT};
    if (viewport.type !== 'stack') return viewport.jumpToWorld(point);
    const normal = viewport.getCamera().viewPlaneNormal;
    const apart = viewport.getImageIds().map(id => Math.abs(
        cornerstone.metaData.get('imagePlaneModule', id).imagePositionPatient
            .reduce((sum, value, axis) => sum + (value - point[axis]) * normal[axis], 0)));
    const imageIndex = apart.indexOf(Math.min(...apart));
    const options = {{ imageIndex, debounceLoading: true }};
    return cornerstone.utilities.jumpToSlice(viewport.element, options);
}}"""
ON_SLICE = f"""point => {{
    const viewport = {VIEWPORT};
    const back = viewport.canvasToWorld(viewport.worldToCanvas(point));
    return viewport.viewportStatus === 'rendered'
        && Math.hypot(...point.map((value, axis) => value - back[axis])) < 0.2;
}}"""
TO_PAGE = f"""point => {{
    const viewport = {VIEWPORT};
    const {{ left, top }} = viewport.element.getBoundingClientRect();
    const [x, y] = viewport.worldToCanvas(point);
    return [left + x, top + y];
}}"""
PAINTED = f"""([id, points]) => {{
    const viewport = {VIEWPORT};
    const path = viewport.element.querySelector(`path[data-id="${{id}}-mask"]`);
    return points.map(p => !!path?.isPointInFill(new DOMPoint(...viewport.worldToCanvas(p))));
}}"""
CALIPERS = """tool => cornerstoneTools.annotation.state.getAllAnnotations()
    .filter(one => one.metadata.toolName === tool)
    .map(one => [one.data.label, one.data.handles.points.map(point => [...point])])"""
LABELLED = """() => {
    const { voxelManager } = services.segmentationService.getLabelmapVolume('1');
    const found = [];
    voxelManager.getCompleteScalarDataArray().forEach((value, at) => value && found.push(at));
    return found.length && found;
}"""
PROBED = """() => !cornerstoneTools.state.isInteractingWithTool
    && cornerstoneTools.annotation.state.getAllAnnotations()
        .find(one => one.metadata.toolName === 'ProbeMONAILabel')?.data.handles.points[0]"""
TWO_FRAMES = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def viewer_at(browser, url, *other_urls, size=(1280, 800)):
    """A fresh profile. It is a failure to ask any other host, or for our code to throw."""
    with browser.new_context(viewport=dict(zip(("width", "height"), size, strict=True))) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script("""localStorage.shownTours = '["basicViewerTour"]'""")
        viewer = Viewer(context.new_page(), url, *other_urls)
        yield viewer
        assert viewer.foreign == []
        assert [error for error in viewer.errors if "/reading/extension/" in error] == []


class Viewer:
    def __init__(self, page, url, *other_urls):
        self._hosts = {urlsplit(each).netloc for each in (url, *other_urls)}
        self.page, self.url = page, url
        self.panel = page.locator(".meaformer")
        self.foreign, self.errors = [], []
        page.context.on("request", self._note_request)
        page.on("console", self._note_refusal)
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))

    def _note_request(self, request):
        address = urlsplit(request.url)
        if address.scheme not in ("blob", "data") and address.netloc not in self._hosts:
            self.foreign.append(request.url)

    def _note_refusal(self, message):
        if "Content Security Policy" in message.text:
            self.foreign.append(message.text)

    def open(self, study_uid, mode="ohif/meaformer"):
        self.page.goto(f"{self.url}/{mode}?StudyInstanceUIDs={study_uid}")
        self.page.wait_for_function(RENDERED)
        if mode.endswith("meaformer"):
            self.ready()

    def pick(self, patient, date):
        """From the study list."""
        row = self.page.locator("[data-cy^=studyRow]").filter(has_text=patient)
        row = row.filter(has_text=date.strftime("%b-%d-%Y"))
        row.locator("tr").first.click()
        row.get_by_role("button", name="Read with MeaFormer").click()
        self.ready()

    def ready(self):
        self.page.wait_for_function(RENDERED)
        self.panel.locator("footer, .error").first.wait_for()
        self.idle()

    def idle(self):
        self.page.evaluate(TWO_FRAMES)
        expect(self.panel).to_have_attribute("aria-busy", "false")
        self.page.evaluate(TWO_FRAMES)

    def wait_for_slice(self, point_mm):
        self.page.wait_for_function(ON_SLICE, arg=_plain(point_mm))
        self.page.evaluate(TWO_FRAMES)

    def scroll_to(self, point_mm):
        self.page.evaluate(SCROLL, _plain(point_mm))
        self.wait_for_slice(point_mm)

    def on_page(self, point_mm):
        self.scroll_to(point_mm)
        return self.page.evaluate(TO_PAGE, _plain(point_mm))

    def click(self, point_mm, holding=None):
        place = self.on_page(point_mm)
        if holding:
            self.page.keyboard.down(holding)
        self.page.mouse.click(*place)
        if holding:
            self.page.keyboard.up(holding)
        self.idle()

    def drag(self, from_mm, to_mm):
        start, end = self.on_page(from_mm), self.on_page(to_mm)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def key(self, keys):
        self.page.keyboard.press(keys)
        self.idle()

    def press(self, name):
        self.panel.get_by_role("button", name=name, exact=isinstance(name, str)).click()
        self.idle()

    def choose(self, label, option):
        self.panel.get_by_label(label, exact=True).select_option(option)
        self.idle()

    def row(self, lesion_id):
        return self.panel.locator(f'.lesion[data-id="{lesion_id}"]')

    def select(self, lesion_id):
        self.row(lesion_id).locator(".title").click()
        self.idle()

    def ids(self):
        return self.panel.locator(".lesion").evaluate_all("rows => rows.map(r => r.dataset.id)")

    def sum_mm(self):
        return float(self.panel.locator(".sum").inner_text().split()[1])

    def calipers(self, tool="MeaFormerCaliper"):
        """By the first word of each label, the ends in mm as `[axis, end, xyz]`."""
        found = self.page.evaluate(CALIPERS, tool)
        return {
            label.split()[0] if label else n: np.reshape(ends, (2, 2, 3))
            for n, (label, ends) in enumerate(found)
        }

    def painted(self, lesion_id, points_mm):
        """Whether the lesion's colour covers each of these points, which lie on one slice."""
        points = np.reshape(points_mm, (-1, 3))
        self.scroll_to(points[0])
        covered = self.page.evaluate(PAINTED, [lesion_id, points.tolist()])
        return np.reshape(covered, np.shape(points_mm)[:-1])


class StockPanel:
    """MONAI Label's own panel, connected and on its Point Prompts tab."""

    def __init__(self, viewer, study_uid):
        self.page = page = viewer.page
        viewer.open(study_uid, "ohif/monai-label")
        page.locator(".settingsTable button").click()
        page.wait_for_function("!!services.segmentationService.getSegmentation('1')")
        page.get_by_text("Point Prompts", exact=True).click()
        self.tab = page.locator(".tab", has=page.get_by_text("Point Prompts", exact=True))
        self.run = self.tab.get_by_role("button", name="Run")
        self.viewer = viewer

    def choose(self, label):
        self.tab.locator(".clickable-row").nth(label).click()

    def place(self, point_mm):
        """Where the click landed, which is on a whole screen pixel."""
        self.page.mouse.click(*self.viewer.on_page(point_mm))
        return self.page.wait_for_function(PROBED).json_value()

    def voxels(self):
        """The places of the labelmap's set voxels in its flat `[k, j, i]` array."""
        return self.page.wait_for_function(LABELLED, polling=200).json_value()


def lengths_mm(ends_mm):
    return np.linalg.norm(ends_mm[:, 1] - ends_mm[:, 0], axis=-1)


def _plain(point_mm):
    return np.asarray(point_mm, float).tolist()
