"""Where things go in the report's two figures: the sum over time, and the evolution graph."""

from collections.abc import Sequence
from typing import Any

from meaformer.lib.core.evolution import EvolutionGraph
from meaformer.lib.report.attention import is_doubtful
from meaformer.lib.report.charts import Axis
from meaformer.lib.report.lesion_rows import Row
from meaformer.lib.response import Response
from meaformer.lib.response.targets import pd_limit_mm, pr_limit_mm

ROW_PIXELS = 26
_LABEL_PIXELS = 76


def sum_chart(graph: EvolutionGraph, responses: Sequence[Response]) -> dict[str, Any] | None:
    """None where there is no baseline sum to compare with."""
    baseline_mm = responses[0].sum_mm
    if not baseline_mm:
        return None
    dates = [visit.date.toordinal() for visit in graph.visits if visit.date]
    times = dates if len(set(dates)) == len(responses) else range(len(responses))
    x = Axis(min(times), max(times), 96, 700)
    # Each visit is judged against the nadir before it, so the PD line steps down after a low.
    limits_mm = [pd_limit_mm(response.nadir_mm or 0) for response in responses[1:]]
    limits_mm = limits_mm or [pd_limit_mm(baseline_mm)]
    sums_mm = [response.sum_mm or 0 for response in responses]
    y = Axis.around([1.08 * max(*sums_mm, *limits_mm)], 206, 14)
    xs = [x(time) for time in times]
    steps = [f"V{y(limit_mm)}H{end + 16}" for end, limit_mm in zip(xs[1:], limits_mm, strict=False)]
    return {
        "y": y,
        "xs": xs,
        "labelled": _spaced(xs),
        "points": [(at, r.sum_mm) for at, r in zip(xs, responses, strict=True)],
        "pr_mm": pr_limit_mm(baseline_mm),
        "pd_mm": limits_mm[-1],
        "pd_path": f"M56,{y(limits_mm[0])}{''.join(steps)}H740",
    }


def evolution_figure(graph: EvolutionGraph, rows: Sequence[Row]) -> dict[str, Any]:
    xs = [Axis(0, len(graph.visits) - 1, 130, 780)(index) for index in range(len(graph.visits))]
    ys = {row.id: 44 + ROW_PIXELS * index for index, row in enumerate(rows)}
    largest_mm = max((c.lesion.long_axis_mm for r in rows for c in r.cells if c.lesion), default=1)
    edges = [
        {
            "start": (xs[link.visit - 1], ys[link.source]),
            "end": (xs[link.visit], ys[link.target or link.source]),
            "link": link,
            "doubtful": is_doubtful(link),
        }
        for link in graph.links
        if link.source in ys and (link.target or link.source) in ys
    ]
    return {
        "xs": xs,
        "ys": ys,
        "labelled": _spaced(xs),
        "height": 34 + ROW_PIXELS * len(rows),
        "radius_per_mm": (ROW_PIXELS / 2 - 4) / largest_mm,
        "edges": edges,
    }


def _spaced(xs: Sequence[float]) -> list[int]:
    """The places, from the last backwards, whose labels do not collide."""
    kept = [len(xs) - 1]
    for index in reversed(range(len(xs) - 1)):
        if xs[kept[-1]] - xs[index] >= _LABEL_PIXELS:
            kept.append(index)
    return kept
