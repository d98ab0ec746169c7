"""Track a patient and write the folder of results: the job of `track`, `cohort` and `demo`."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import EvolutionGraph, Finding, Visit
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.files import draft_folder, read_json
from meaformer.lib.io.labels import LabelledLesion, new_uid
from meaformer.lib.io.masks import write_regions
from meaformer.lib.report.page import write_report
from meaformer.lib.response import Criteria, Protocol, Response, assess_graph, best_response
from meaformer.lib.tracking.lineage import label_values
from meaformer.lib.tracking.studies import Study, Timeline

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer
    from meaformer.lib.tracking.tracker import Descriptions

FORMAT = 1
RESULTS, REPORT = "tracking.json", "report.html"
_VISIT_FILE = re.compile(r"visit-\d+-(mask\.nii\.gz|seg\.dcm|sr\.dcm)")


@dataclass(frozen=True, eq=False)
class Tracked:
    graph: EvolutionGraph
    responses: tuple[Response, ...]


def track_to_folder(
    studies: Sequence[Study],
    out: str | Path,
    measurer: "Measurer | None" = None,
    descriptions: "Descriptions | None" = None,
    *,
    criteria: Criteria | str = Criteria.RECIST,
    protocol: Protocol | None = None,
    patient: str | None = None,
    dicom: bool = False,
    allow_different_patients: bool = False,
    device: str | None = None,
) -> Tracked:
    """Write `tracking.json`, `report.html` and each visit's mask, or nothing if anything fails.

    `dicom` adds a SEG and an SR for each visit. `patient` heads the report, in place of the id.
    """
    out, timeline = Path(out), Timeline(studies, allow_different_patients)
    _check_inputs_survive(out, studies)
    if dicom and not timeline.all_dicom:
        raise InputError("A SEG and an SR refer to DICOM images. Give DICOM, or leave out --dicom.")
    from meaformer.lib.tracking.tracker import track  # This loads torch.

    with draft_folder(out, RESULTS) as draft:
        graph = track(timeline, measurer, descriptions, device=device)
        responses = assess_graph(graph, criteria)
        values = label_values(finding.id for visit in graph.visits for finding in visit.findings)
        uids = {name: new_uid() for name in values}

        def write_visit(index: int) -> Volume:
            """The report asks for each volume once, so the visit's files are written then."""
            volume = timeline.volume(index)
            lesions = [
                LabelledLesion(f.lesion, f.id, values[f.id], uids[f.id], f.description.organ)
                for f in graph.visits[index].findings
                if f.lesion
            ]
            regions = [(one.lesion.region, one.label_value) for one in lesions]
            write_regions(draft / _mask_name(index), regions, volume.geometry)
            if dicom:
                from meaformer.lib.io.dicom_results import write_dicom_results

                write_dicom_results(draft, volume, lesions, prefix=f"visit-{index}-")
            return volume

        title = timeline.patient_id if patient is None else patient
        write_report(draft / REPORT, graph, responses, write_visit, title, protocol)
        record = _record(graph, responses, values, protocol)
        (draft / RESULTS).write_text(json.dumps(record, indent=1), encoding="utf-8")
        for path in _earlier_files(out) if (out / RESULTS).exists() else ():
            path.unlink()
    return Tracked(graph, responses)


def holds_a_readers_work(out: Path) -> bool:
    """Whether the results there have a sign-off, a lesion's state, or SEG and SR files."""
    try:
        visits = read_json(out / RESULTS)["visits"]
        return (
            not all(visit["provisional"] for visit in visits[1:])
            or any(lesion["state"] for visit in visits for lesion in visit["lesions"])
            or any(path.suffix == ".dcm" for path in _earlier_files(out))
        )
    except (OSError, InputError, KeyError, TypeError):
        return False


def _mask_name(index: int) -> str:
    return f"visit-{index}-mask.nii.gz"


def _record(
    graph: EvolutionGraph,
    responses: Sequence[Response],
    values: Mapping[str, int],
    protocol: Protocol | None,
) -> dict[str, Any]:
    def lesion_record(finding: Finding) -> dict[str, Any]:
        unmeasured = dict.fromkeys(("long_axis_mm", "short_axis_mm", "volume_mm3"))
        return {
            "id": finding.id,
            "status": finding.status,
            **(finding.lesion.record() if finding.lesion else unmeasured),
            "center_mm": finding.center_mm.round(2).tolist(),
            "mask_value": values[finding.id] if finding.lesion else None,
            "given_value": finding.given_value,
            **vars(finding.description),
            "state": finding.state,
            "note": finding.note,
        }

    def visit_record(index: int, visit: Visit) -> dict[str, Any]:
        return {
            "image": visit.image,
            "mask": _mask_name(index),
            **responses[index].record(),
            "date": visit.date and visit.date.isoformat(),
            "lesions": [lesion_record(finding) for finding in visit.findings],
        }

    links = [
        {
            "visit": link.visit,
            "from": link.source,
            "to": link.target,
            "event": link.event,
            "confidence": round(link.confidence, 3),
        }
        for link in graph.links
    ]
    return {
        "format": FORMAT,
        "visits": [visit_record(index, visit) for index, visit in enumerate(graph.visits)],
        "links": links,
        "outcome": best_response(responses, protocol).record(),
    }


def _earlier_files(out: Path) -> list[Path]:
    return [path for path in out.glob("visit-*") if _VISIT_FILE.fullmatch(path.name)]


def _check_inputs_survive(out: Path, studies: Sequence[Study]) -> None:
    replaced = {path.resolve() for path in _earlier_files(out)}
    for study in studies:
        if isinstance(study.mask, str | Path) and Path(study.mask).resolve() in replaced:
            raise InputError(f"The results would replace {study.mask}. Name another folder.")
