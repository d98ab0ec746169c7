"""The file that marks a patient's folder as finished, and holds what the cohort's tables need."""

import datetime
import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind
from meaformer.lib.io.files import atomic_write
from meaformer.lib.report.attention import Concern, concerns
from meaformer.lib.report.folder import REPORT, RESULTS, Tracked
from meaformer.lib.response import Criteria, Protocol, assess, best_response
from meaformer.lib.response.graphs import timepoints_of
from meaformer.lib.response.history import (
    PROVISIONAL_EVALUATOR_ID,
    History,
    Read,
    State,
    Timepoint,
    When,
)
from meaformer.lib.response.results_table import Assessed

FORMAT = 1
RECEIPT = "receipt.json"


@dataclass(frozen=True, eq=False)
class Finished:
    assessed: Assessed
    concerns: list[Concern]
    visits: list[dict[str, Any]]
    """As in `tracking.json`."""


def write_receipt(folder: Path, fingerprint: str, tracked: Tracked) -> None:
    receipt = {
        "format": FORMAT,
        "fingerprint": fingerprint,
        "timepoints": [
            {
                "reads": [read._asdict() for read in timepoint.reads],
                "slice_thickness_mm": timepoint.slice_thickness_mm,
            }
            for timepoint in timepoints_of(tracked.graph)
        ],
        "concerns": concerns(tracked.graph, tracked.responses),
    }
    receipt["sha256"] = _checksum(receipt, (folder / RESULTS).read_bytes())
    with atomic_write(folder / RECEIPT) as draft:
        draft.write_text(json.dumps(receipt), encoding="utf-8")


def read_finished(
    folder: Path, fingerprint: str, patient: str, criteria: Criteria, protocol: Protocol
) -> Finished | None:
    """None unless the folder holds whole and unedited results of exactly this input."""
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        is_newer = receipt["format"] > FORMAT
        results = (folder / RESULTS).read_bytes()
        found = receipt.get("fingerprint"), receipt.pop("sha256", None)
        is_intact = found == (fingerprint, _checksum(receipt, results))
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
    if is_newer:
        raise InputError(f"A newer MeaFormer wrote {folder}. Upgrade, or name another folder.")
    if not is_intact:
        return None
    visits = json.loads(results)["visits"]
    files = [folder / name for name in (REPORT, *(visit["mask"] for visit in visits))]
    if not all(path.is_file() and path.stat().st_size for path in files):
        return None
    timepoints = tuple(map(_timepoint, receipt["timepoints"], visits))
    responses = tuple(
        replace(
            one, outstanding=tuple(visit["outstanding"]), assumptions=tuple(visit["assumptions"])
        )
        for one, visit in zip(assess(timepoints, criteria), visits, strict=True)
    )
    history = History(patient, timepoints, "ALGORITHM", PROVISIONAL_EVALUATOR_ID)
    assessed = Assessed(history, responses, best_response(responses, protocol))
    return Finished(assessed, [Concern(*fields) for fields in receipt["concerns"]], visits)


def _checksum(receipt: dict[str, Any], results: bytes) -> str:
    return hashlib.sha256(json.dumps(receipt).encode() + results).hexdigest()


def _timepoint(stored: dict[str, Any], visit: dict[str, Any]) -> Timepoint:
    reads = tuple(
        Read(**read)._replace(
            kind=read["kind"] and Kind(read["kind"]),
            state=read["state"] and State(read["state"]),
            parents=tuple(read["parents"]),
        )
        for read in stored["reads"]
    )
    when = When.on(datetime.date.fromisoformat(visit["date"])) if visit["date"] else None
    return Timepoint(when, reads, stored["slice_thickness_mm"])
