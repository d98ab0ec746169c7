"""The patient report: one HTML file that needs no network and no script, and prints well."""

from collections.abc import Callable, Sequence
from pathlib import Path

from meaformer.lib.core.evolution import EvolutionGraph
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.files import atomic_write
from meaformer.lib.report.attention import concerns, model_versions
from meaformer.lib.report.figures import evolution_figure, sum_chart
from meaformer.lib.report.lesion_rows import add_pictures, lesion_rows
from meaformer.lib.report.templating import templates
from meaformer.lib.response import Protocol, Response, best_response


def render_report(
    graph: EvolutionGraph,
    responses: Sequence[Response],
    volume_of: Callable[[int], Volume],
    patient: str = "",
    protocol: Protocol | None = None,
) -> str:
    """`volume_of` is called once with each visit's index, in order, and its result is not kept."""
    rows = lesion_rows(graph, responses)
    add_pictures(rows, len(graph.visits), volume_of)
    labels = [
        response.date or (f"Follow-up {index}" if index else "Baseline")
        for index, response in enumerate(responses)
    ]
    page = templates().get_template("report.html")
    return page.render(
        patient=patient,
        labels=labels,
        responses=responses,
        outcome=best_response(responses, protocol),
        rows=rows,
        concerns=concerns(graph, responses),
        versions=model_versions(graph),
        chart=sum_chart(graph, responses),
        evolution=evolution_figure(graph, rows),
    )


def write_report(
    path: str | Path,
    graph: EvolutionGraph,
    responses: Sequence[Response],
    volume_of: Callable[[int], Volume],
    patient: str = "",
    protocol: Protocol | None = None,
) -> None:
    page = render_report(graph, responses, volume_of, patient, protocol)
    with atomic_write(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
