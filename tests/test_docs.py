"""The demo runs, and the manual's Python examples run beside it."""

import json
import re
import runpy
from contextlib import chdir
from pathlib import Path

import pytest

from meaformer.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.fixture(scope="module")
def after_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with chdir(folder), pytest.raises(SystemExit) as stop:
        main(["demo"])
    assert not stop.value.code
    return folder


def test_the_demo_measures_tracks_and_reports(after_demo):
    tracked = json.loads((after_demo / "demo/tracked/tracking.json").read_text())
    assert len(tracked["visits"]) == 3
    assert {link["event"] for link in tracked["links"]} >= {"persistent", "merged", "disappeared"}
    assert tracked["visits"][-1]["overall"] in (after_demo / "demo/tracked/report.html").read_text()
    assert len(list(after_demo.glob("demo/measured/*.png"))) == len(tracked["visits"][0]["lesions"])


@pytest.mark.parametrize("page", [*filter(python_in, PAGES)], ids=lambda page: page.name)
def test_python_examples_run(after_demo, page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(python_in(page))
    with chdir(after_demo):
        runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
