"""A RESPONSES table: one row for each patient, reader and visit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.tables import write_table
from meaformer.lib.response.engine import assess
from meaformer.lib.response.history import (
    PROVISIONAL_EVALUATOR_ID,
    Criteria,
    History,
    Protocol,
    ReadError,
)
from meaformer.lib.response.outcome import Outcome, best_response
from meaformer.lib.response.result import SUMMARY_FIELDS, Response

COLUMNS = (
    *("patient", "date", *SUMMARY_FIELDS, "checks", "assumptions", "provisional", "outstanding"),
    *("best_overall", "best_reason", "progression_date", "evaluator", "evaluator_id", "visit"),
)
_UNREAD = ("No reader has checked these lesions or looked for new ones.",)


class Assessed(NamedTuple):
    history: History
    responses: tuple[Response, ...]
    outcome: Outcome


def assess_histories(
    histories: Iterable[History], source: str | Path, criteria: Criteria, protocol: Protocol
) -> Iterator[Assessed]:
    """`source` is the table that the reads came from, which a refusal names."""
    for history in histories:
        try:
            responses = assess(history.timepoints, criteria)
        except ReadError as error:
            raise InputError(f"{source}, line {error.line}: {error}") from None
        if history.evaluator_id == PROVISIONAL_EVALUATOR_ID:
            responses = (responses[0], *(replace(x, outstanding=_UNREAD) for x in responses[1:]))
        yield Assessed(history, responses, best_response(responses, protocol))


def write_responses(path: str | Path, patients: Iterable[Assessed]) -> None:
    write_table(path, COLUMNS, (row for patient in patients for row in _rows(patient)))


def _rows(patient: Assessed) -> Iterator[dict[str, Any]]:
    history, responses, outcome = patient
    for timepoint, response in zip(history.timepoints, responses, strict=True):
        row = response.summary() | {
            "patient": history.patient,
            "date": response.date,
            "checks": " ".join(check.words for check in response.checks),
            "assumptions": " ".join(response.assumptions),
            "provisional": "yes" if response.provisional else "no",
            "outstanding": " ".join(response.outstanding),
            "evaluator": history.evaluator,
            "evaluator_id": history.evaluator_id,
            "visit": timepoint.number,
        }
        if response is responses[-1]:
            row["best_overall"], row["best_reason"] = outcome.best, outcome.reason
            row["progression_date"] = outcome.progression_date
        yield row
