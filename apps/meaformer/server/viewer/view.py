"""What the panel shows of a sheet: its rows, the response so far, and the protocol's checks."""

import colorsys
import math
from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from meaformer.lib.core.evolution import Kind, Status
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.report.pictures import (
    SMALLEST_SIDE_MM,
    SOFT_TISSUE,
    Window,
    fitting_side_mm,
    fitting_window,
)
from meaformer.lib.response import ORGANS, Response, assess_graph
from meaformer.lib.response.lineage import Counted
from meaformer.lib.tracking.lineage import label_values
from meaformer.server.viewer.actions import verdicts
from meaformer.server.viewer.case import Case
from meaformer.server.viewer.doubts import fragments, link_doubts, needs_review
from meaformer.server.viewer.outlining import overlapping
from meaformer.server.viewer.sheet import Entry, Outline, Sheet

Json = dict[str, Any]

_STATUS_WORDS = {
    Status.NOT_FOUND: "Not found",
    Status.DISAPPEARED: "Gone",
    Status.NOT_ASSESSED: "Not evaluable",
}
_FIRST_COLORS = ("#ffd23f", "#4dd8ff", "#ff7ab8", "#7be07b", "#ff9f45", "#b79cff", "#ff6b5e")
_GOLDEN_TURN = 0.618034


def view_of(case: Case, sheet: Sheet, selected: str | None = None) -> Json:
    response = assess_graph(case.graph(case.read(sheet)))[-1]
    counted = {one.lesion: one for one in response.lesions}
    numbers = label_values(entry.id for entry in sheet.entries)
    overlaps = _overlaps(case, sheet)
    rows = {
        entry.id: {
            "color": color(numbers[entry.id]),
            **_description(case, sheet, entry, counted.get(entry.id)),
            **_display(case, entry),
            "warnings": [*overlaps[entry.id], *_warnings(case, sheet, entry)],
        }
        for entry in sheet.entries
    }
    return {
        "sheet": sheet.model_dump(mode="json"),
        "selected": selected,
        "rows": rows,
        "heading": f"{'Follow-up' if sheet.prior else 'Baseline'} {case.info.date or ''}".strip(),
        "links": [_link(case, sheet.prior)] if sheet.prior else [],
        "priors": [_prior(case, name) for name in case.priors],
        "response": response.record(),
        "sum_words": _sum_words(response),
        "organs": ORGANS,
        "model_version": case.measurer.version,
    }


def color(number: int) -> str:
    """A lesion's colour at every visit. No two numbers share one."""
    if number <= len(_FIRST_COLORS):
        return _FIRST_COLORS[number - 1]
    rgb = colorsys.hls_to_rgb(number * _GOLDEN_TURN % 1, 0.5 + number % 3 * 0.09, 0.9)
    return "#" + bytes(round(255 * part) for part in rgb).hex()


def _title(lesion_id: str, name: str | None) -> str:
    return f"{lesion_id} {name}" if name and name != lesion_id else lesion_id


def _prior(case: Case, name: str) -> Json:
    seen = case.last_seen.get(name)
    return {
        "id": name,
        "title": _title(name, case.priors[name].description.name),
        "outline": seen and Outline.of(seen.lesion).model_dump(mode="json"),
    }


def _link(case: Case, prior: str) -> Json:
    info = case.site.image(prior)
    return {
        "words": f"Prior {info.date or 'study'}",
        "study": info.study_uid,
        "series": info.series_uid,
    }


def _sum_words(response: Response) -> str:
    if response.sum_mm is None:
        return "A target is not measured" if response.baseline_mm else "No targets"
    changes = {"baseline": response.from_baseline_percent} if response.overall else {}
    if response.nadir_mm != response.baseline_mm:
        changes["nadir"] = response.from_nadir_percent
    parts = [f"{change:+.1f}% on {of}" for of, change in changes.items() if change is not None]
    return ", ".join([f"Sum {response.sum_mm:.1f} mm", *parts])


def _description(case: Case, sheet: Sheet, entry: Entry, counted: Counted | None) -> Json:
    choices = verdicts(case, sheet, entry)
    said = next((words for verdict, words in choices.items() if verdict == entry.state), None)
    doubtful = needs_review(sheet, entry)
    kind = counted.kind if counted else Kind.NON_TARGET
    place = counted and ("node" if counted.node else counted.organ)
    accept_words = "Accept" if entry.pending or doubtful else None
    if entry.pending and not entry.outline:
        accept_words = (
            f"Confirm: {'not evaluable' if entry.status is Status.NOT_ASSESSED else 'gone'}"
        )
    return {
        "title": _title(entry.id, entry.name),
        "counts_as": kind,
        "kind_words": f"{kind}, {place}" if place else kind,
        "counted_axis": "short" if counted and counted.node else "long",
        "status_words": said or _STATUS_WORDS.get(entry.status),
        "history": "; ".join(
            filter(None, [*_history(case, sheet, entry, counted), said if entry.outline else None])
        ),
        "pending": entry.pending,
        "needs_review": doubtful,
        "accept_words": accept_words,
        "verdicts": list(choices.items()),
    }


def _history(case: Case, sheet: Sheet, entry: Entry, counted: Counted | None) -> list[str]:
    parts = []
    if len(entry.parents) > 1:
        parts.append(f"Merged from {' and '.join(entry.parents)}")
    elif fragments(sheet, entry):
        parts.append(f"A fragment of {entry.parents[0]}")
    elif entry.parents and (was_mm := case.counted_before[entry.parents[0]].diameter_mm):
        now_mm = counted.diameter_mm if counted and entry.outline else None
        parts.append(f"Was {was_mm:.1f} mm" + (f" ({now_mm / was_mm - 1:+.0%})" if now_mm else ""))
    if entry.own_calipers:
        parts.append("Reader's calipers")
    return parts


def _warnings(case: Case, sheet: Sheet, entry: Entry) -> list[str]:
    flags = entry.outline.flags if entry.outline else ()
    worded = [
        flag.words.capitalize() for flag in flags if flag is not Flag.UNDER_10_MM or not sheet.prior
    ]
    unchecked = [
        f"{name} is still marked for review on {seen.visit.date or 'the prior study'}"
        for name in entry.parents
        if (seen := case.last_seen.get(name)) and Flag.NEEDS_REVIEW in seen.lesion.flags
    ]
    if entry.outline and entry.outline.model_version not in (None, case.measurer.version):
        unchecked.append("Measured by another model than this patient's: measure it again")
    return [*link_doubts(sheet, entry), *worded, *unchecked]


def _overlaps(case: Case, sheet: Sheet) -> defaultdict[str, list[str]]:
    regions = [(e.id, case.lesion(e.outline).region) for e in sheet.entries if e.outline]
    found = defaultdict(list)
    for (one, a), (other, b) in combinations(regions, 2):
        if overlapping(a, b):
            found[one].append(f"Overlaps {other}: one lesion may be counted twice")
            found[other].append(f"Overlaps {one}: one lesion may be counted twice")
    return found


def _display(case: Case, entry: Entry) -> Json:
    """Where and how to draw an entry, and its pictures before and now, at one scale."""
    lesion = case.lesion(entry.outline) if entry.outline else None
    before = [(name, case.last_seen[name]) for name in entry.parents if name in case.last_seen]
    lesions = [sighting.lesion for _, sighting in before] + ([lesion] if lesion else [])
    side_mm = 20 * math.ceil(max(map(fitting_side_mm, lesions), default=SMALLEST_SIDE_MM) / 20)
    window = SOFT_TISSUE
    if lesion:
        window = fitting_window(case.volume, lesion)
    elif before:
        last = before[0][1]
        window = fitting_window(case.site.volume_as_saved(last.visit.image), last.lesion)

    def picture(image: str, shown: Lesion | None) -> Json:
        center_mm = tuple(shown.center_mm.tolist()) if shown else entry.center_mm
        axes = shown and (shown.long_axis_mm, shown.short_axis_mm, shown.volume_mm3, shown.flags)
        request = {"image": image, "center_mm": center_mm, "side_mm": side_mm, "window": window}
        return {"key": repr([request, axes]), **request}

    in_scan = case.geometry.contains_ijk(case.geometry.mm_to_ijk(entry.center_mm))
    return {
        "measures": lesion and lesion.record(),
        "grid": lesion and _grid(lesion),
        "focus_mm": lesion.measurement.long_axis.ends_mm.mean(axis=0).tolist()
        if lesion
        else entry.center_mm,
        "window_hu": _limits_hu(window),
        "picture": picture(case.info.id, lesion) if lesion or in_scan else None,
        "before": [
            {
                "id": name,
                "caption": name if len(before) > 1 else str(visit.date or "Before"),
                "request": picture(visit.image, old) | {"is_prior": True},
            }
            for name, (visit, old) in before
        ],
    }


def _limits_hu(window: Window) -> tuple[float, float]:
    return window.level_hu - window.width_hu / 2, window.level_hu + window.width_hu / 2


def _grid(lesion: Lesion) -> Json:
    """Where the voxels of a lesion's box lie, and how near a plane must be to show a slice."""
    geometry, (slices, rows, columns) = lesion.region.geometry, lesion.region.box
    corners_ijk = [(columns.start, rows.start, k) for k in range(slices.start, slices.stop)]
    around_mm = geometry.slice_depths_mm[max(slices.start - 1, 0) : slices.stop + 1]
    step_mm = np.diff(around_mm).min() if around_mm.size > 1 else geometry.slice_thickness_mm
    return {
        "origins_mm": geometry.ijk_to_mm(corners_ijk).tolist(),
        "steps_mm": geometry.affine[:3, :3].T.tolist(),
        "reach_mm": float(step_mm / 2),
    }
