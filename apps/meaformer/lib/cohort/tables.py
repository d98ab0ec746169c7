"""The cohort's tables: a row for each patient, for each visit and for each lesion, and SDTM."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from meaformer.lib.cohort.patients import Patient
from meaformer.lib.cohort.receipts import Finished
from meaformer.lib.io.tables import write_table
from meaformer.lib.response.results_table import write_responses
from meaformer.lib.response.sdtm_writer import write_sdtm

SUMMARY, RESPONSES, LESIONS = "summary.csv", "responses.csv", "lesions.csv"
WITH_EVALUATOR = (RESPONSES, "tu.csv", "tr.csv", "rs.csv")
TABLES = (SUMMARY, LESIONS, *WITH_EVALUATOR)

_SUMMARY_COLUMNS = (
    *("patient", "status", "folder", "visits", "best_overall", "confirmed", "best_change_percent"),
    *("progression_date", "last_overall", "provisional", "review"),
)
_LESION_COLUMNS = (
    *("patient", "visit", "date", "lesion", "status", "kind", "organ", "diameter_mm"),
    *("long_axis_mm", "short_axis_mm", "volume_mm3", "confidence", "flags", "model_version"),
)


class Result(NamedTuple):
    patient: Patient
    finished: Finished | None
    problem: str
    """Why the patient failed; empty exactly when they finished."""

    @property
    def review(self) -> list[str]:
        """What makes this a case to look at first."""
        if not self.finished:
            return [self.problem]
        responses = self.finished.assessed.responses
        points = [] if responses[1:] else ["There is no follow-up scan, so the response is NE."]
        if responses[1:] and not all(response.date for response in responses):
            points.append("A scan has no date, so the visits are in the order of their rows.")
        for concern in self.finished.concerns:
            visits = (responses[visit].date or f"visit {visit}" for visit in concern.visits)
            points.append(f"{', '.join(filter(None, [concern.lesions, *visits]))}: {concern.words}")
        return points


def write_tables(out: Path, results: Sequence[Result], study: str) -> None:
    finished = [result.finished for result in results if result.finished]
    write_table(out / SUMMARY, _SUMMARY_COLUMNS, map(_summary, results))
    write_responses(out / RESPONSES, [one.assessed for one in finished])
    write_table(out / LESIONS, _LESION_COLUMNS, (row for one in finished for row in _lesions(one)))
    write_sdtm(out, [one.assessed for one in finished], study)


def _summary(result: Result) -> dict[str, Any]:
    row = {"patient": result.patient.id, "status": result.problem or "ok"}
    if not result.finished:
        return row
    _, responses, outcome = result.finished.assessed
    return row | {
        "folder": result.patient.folder_name,
        "visits": len(responses),
        "best_overall": outcome.best,
        "confirmed": "yes" if outcome.confirmed else "no",
        "best_change_percent": outcome.best_change_percent,
        "progression_date": outcome.progression_date,
        "last_overall": responses[-1].overall,
        "provisional": "yes" if outcome.provisional else "no",
        "review": " ".join(result.review),
    }


def _lesions(finished: Finished) -> Iterator[dict[str, Any]]:
    patient = finished.assessed.history.patient
    for index, visit in enumerate(finished.visits):
        counted = {lesion["lesion"]: lesion for lesion in visit["counted"]}
        for lesion in visit["lesions"]:
            place = {"patient": patient, "visit": index, "date": visit["date"]}
            yield lesion | counted.get(lesion["id"], {}) | place | {"lesion": lesion["id"]}
