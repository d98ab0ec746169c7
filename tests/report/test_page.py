import html
import re
from dataclasses import replace

import numpy as np
import pytest

from meaformer import Volume
from meaformer.lib.core.evolution import Event, EvolutionGraph, Status
from meaformer.lib.core.lesion import Flag
from meaformer.lib.report.page import render_report, write_report
from meaformer.lib.response import assess_graph
from tests.report.chromium import opened
from tests.response.graphs import GEOMETRY, finding, link, visit

VOLUME = Volume(np.zeros(GEOMETRY.shape_kji, np.int16), GEOMETRY)
MARKUP = '<img src=x onerror="alert(1)">'


def report(*visits, links=(), criteria="recist", patient=""):
    graph = EvolutionGraph(visits, tuple(links))
    return render_report(graph, assess_graph(graph, criteria), lambda _: VOLUME, patient)


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.split("<main>")[1])).split())


def test_it_opens_with_the_response_and_says_what_to_check():
    doubtful = replace(finding("L1", 21, flags=(Flag.NEEDS_REVIEW,)), note="Beside a vessel.")
    text = text_of(
        report(
            visit(0, finding("L1", 30), finding("L2", 20)),
            visit(1, doubtful, finding("L2", Status.NOT_FOUND)),
            links=[link(1, "L1", "L1", confidence=0.3), link(1, "L2", None, Event.DISAPPEARED)],
        )
    )
    opening, attention = text[:260], text.split("Needs attention")[1]
    for part in ("model model-7", "PR Partial response", "Provisional", "58% (29 mm) below"):
        assert part in opening
    for part in ("PD ≥ 60.0 mm", "PR ≤ 35.0 mm", "Long 21.0 mm (19.0–24.0)", "Confidence 0.87"):
        assert part in text
    for part in ("check the outline. Beside a vessel.", "Not found", "confidence 0.30", "no organ"):
        assert part in attention


def test_a_state_that_a_target_cannot_have_is_pointed_out():
    page = report(visit(0, finding("L1", 30)), visit(1, finding("L1", 30, state="progression")))
    assert "Marked progression, which is not used" in text_of(page)


def test_doubling_time_is_of_the_whole_family_and_never_of_one_slice():
    text = text_of(
        report(
            visit(0, finding("L1", 20), finding("L2", 20), finding("L3", 20, slices=4)),
            visit(1, finding("L1", 40, slices=4), finding("L3", 20, slices=1)),
            visit(2, finding("L1", 40, flags=(Flag.SINGLE_SLICE,)), finding("L3", 20)),
            links=[
                *(link(1, source, "L1", Event.MERGED) for source in ("L1", "L2")),
                *(link(1, "L3", "L3"), link(2, "L1", "L1"), link(2, "L3", "L3")),
            ],
        )
    )
    assert re.findall(r"\S+%, \w+ time \d+ days", text) == [
        *("+100%, doubling time 56 days", "−75%, halving time 28 days")
    ]
    assert "merged into L1" in text


@pytest.mark.parametrize("criteria", ["recist", "irecist"])
@pytest.mark.parametrize(
    "sizes",
    [[[]], [[20]], [[], [20]], [[6], [7]], [[20], [Status.NOT_ASSESSED], [30]], [[20], []]],
    ids=["empty", "baseline", "only new", "no targets", "not assessed", "unlisted"],
)
def test_any_history_has_a_report_even_without_dates(sizes, criteria):
    visits = [
        replace(visit(index, *(finding("L1", size) for size in some)), date=None)
        for index, some in enumerate(sizes)
    ]
    last = assess_graph(EvolutionGraph(tuple(visits), ()), criteria)[-1]
    assert last.reason in text_of(report(*visits, criteria=criteria))


@pytest.mark.browser
@pytest.mark.parametrize(("lesions", "visits"), [(1, 12), (30, 2)])
def test_in_chromium_on_screen_and_printed(lesions, visits, tmp_path, need):
    names = [MARKUP, *(f"L{index}" for index in range(1, lesions))]
    findings = [finding(name, 20, organ=MARKUP) for name in names]
    graph = EvolutionGraph(
        tuple(visit(index, *findings) for index in range(visits)),
        tuple(link(index, name, name) for index in range(1, visits) for name in names),
    )
    asked = []
    path = tmp_path / "report.html"
    write_report(path, graph, assess_graph(graph), lambda n: asked.append(n) or VOLUME, MARKUP)
    assert asked == list(range(visits))
    with opened(path, need) as page:
        assert page.title() == f"Tumour response: {MARKUP}"
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert widths == [320] * lesions * visits
        assert page.locator("#evolution path").count() == lesions * (visits - 1)
        assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 8
