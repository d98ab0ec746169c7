"""Follow a patient's lesions over any number of visits."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import (
    Description,
    EvolutionGraph,
    Finding,
    Kind,
    Link,
    Status,
    Visit,
)
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.pieces import separate_lesions
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import is_voxel_file
from meaformer.lib.io.masks import read_mask
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.response.history import State
from meaformer.lib.response.lineage import is_node
from meaformer.lib.tracking.followup import SAME_LESION_OVERLAP, Prior, follow_up
from meaformer.lib.tracking.instances import MOST_LESIONS, lesions_in_mask
from meaformer.lib.tracking.lineage import next_id
from meaformer.lib.tracking.regions import shared_fraction
from meaformer.lib.tracking.studies import Study, Timeline
from meaformer.lib.tracking.trails import Trail

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer

IN_PIECES = "Its value in the mask covers {} separate pieces, which are measured as one lesion."
LEFT_OUT = "These structures of its file were not taken for lesions: {}."

Descriptions = Mapping[str, Description] | Sequence[Description]
"""By lesion id, or one for each of the baseline's `L1`, `L2` and so on."""


@dataclass(frozen=True, eq=False)
class _Marked:
    """A lesion that the user marked, by a click or by a value in a mask."""

    lesion: Lesion
    click: tuple[int, ...] | None = None
    value: int | None = None
    is_piece: bool = False
    """Of a binary mask, so that its value is of our choosing."""
    note: str = ""


def track(
    studies: Sequence[Study] | Timeline,
    measurer: "Measurer | None" = None,
    descriptions: Descriptions | None = None,
    *,
    allow_different_patients: bool = False,
    device: str | None = None,
) -> EvolutionGraph:
    """Measure the baseline's lesions, then find, measure and link them at each later visit.

    Clicked lesions are `L1`, `L2`... in order, and a mask's are `L<value>`. The shipped model is
    loaded if one is needed and `measurer` is None.
    """
    if not isinstance(studies, Timeline):
        studies = Timeline(studies, allow_different_patients)
    timeline, said = studies, dict[str, Description]()
    _check_states(timeline.studies)

    @cache
    def model() -> "Measurer":
        from meaformer.lib.measuring.measurer import Measurer

        return measurer or Measurer(device=device)

    visits: list[Visit] = []
    links: list[Link] = []
    used_ids: set[str] = set()
    trails: Mapping[str, Trail] = {}
    for index, study in enumerate(timeline.studies):
        volume = timeline.volume(index)
        with _naming(timeline.names[index]):
            marked = _marked_lesions(study, volume, model)
            if index:
                step = follow_up(
                    _priors(timeline, visits, trails),
                    volume,
                    model() if study.mask is None else None,
                    added=[one.lesion for one in marked],
                    visit=index,
                    used_ids=used_ids,
                    trails=trails,
                    device=device,
                )
                if not timeline.is_one_patient:
                    for registration in filter(None, step.registrations):
                        registration.check_one_patient()
                findings, trails = list(step.findings), step.trails
                links += step.links
            else:
                said = _by_id(descriptions or {}, marked)
                findings = _baseline_findings(marked, said)
            marks = {one.lesion: one for one in marked}
            findings = [
                _as_told(finding, said, study, marks.get(finding.lesion), volume, model)  # type: ignore[arg-type]
                for finding in findings
            ]
            _check_known("--state", study.states, {finding.id for finding in findings})
        used_ids |= {finding.id for finding in findings}
        visits.append(
            Visit(
                timeline.names[index],
                timeline.dates[index],
                volume.geometry.slice_thickness_mm,
                tuple(findings),
                new_lesions_searched=study.signed_off,
                non_targets_assessed=study.signed_off,
            )
        )
    _check_known("A kind, organ or node flag", said, used_ids)
    return EvolutionGraph(tuple(visits), tuple(links))


def _priors(timeline: Timeline, visits: list[Visit], trailed: Collection[str]) -> Iterator[Prior]:
    """The latest visit, then each that last measured one of its findings that left no trail."""
    waiting = {finding.id for finding in visits[-1].findings}.difference(trailed)
    for index in reversed(range(len(visits))):
        measured = {finding.id for finding in visits[index].findings if finding.lesion}
        if index == len(visits) - 1 or measured & waiting:
            yield Prior(timeline.volume(index), visits[index].findings)
        waiting -= measured


def _marked_lesions(study: Study, volume: Volume, model: "Callable[[], Measurer]") -> list[_Marked]:
    if len(study.clicks) > MOST_LESIONS:
        raise InputError(f"There are {len(study.clicks):,} clicks; the limit is {MOST_LESIONS:,}.")
    masked = _in_mask(study.mask, volume) if study.mask is not None else []
    clicked = [
        _Marked(model().measure(volume, click=click), tuple(np.rint(click).astype(int).tolist()))
        for click in study.clicks
    ]
    pairs = [*combinations(clicked, 2), *((a, b) for a in clicked for b in masked)]
    for first, second in pairs:
        if shared_fraction(first.lesion.region, second.lesion.region) > SAME_LESION_OVERLAP:
            other = f"the click at {second.click}" if second.click else "the mask"
            raise InputError(
                f"The click at {first.click} outlines the same lesion as {other}, so it would be "
                "counted twice. Mark each lesion once."
            )
    return masked + clicked


def _in_mask(mask: str | Path | NDArray[Any], volume: Volume) -> list[_Marked]:
    if isinstance(mask, str | Path):
        if not is_voxel_file(Path(mask)):
            return _in_dicom(Path(mask), volume)
        mask = read_mask(mask, volume.geometry)
    return [
        _Marked(lesion, value=value, is_piece=value not in mask[lesion.region.box])
        for value, lesion in lesions_in_mask(mask, volume.geometry).items()
    ]


def _in_dicom(path: Path, volume: Volume) -> list[_Marked]:
    """Beside lesions, a treatment plan holds organs and margins, which would become targets."""
    from meaformer.lib.io.dicom_results import read_outlines

    outlines = read_outlines(path, volume)
    values = [outline.label_value for outline in outlines]
    if len(set(values)) < len(values) or min(values, default=1) < 1:
        values = list(range(1, len(values) + 1))
    lesions = [one for one in outlines if one.is_lesion] or outlines
    others = ", ".join(one.name for one in outlines if one not in lesions)
    return [
        _Marked(measure_region(one.region), value=value, note=others and LEFT_OUT.format(others))
        for value, one in zip(values, outlines, strict=True)
        if one in lesions
    ]


def _by_id(descriptions: Descriptions, marked: list[_Marked]) -> dict[str, Description]:
    if isinstance(descriptions, Mapping):
        return dict(descriptions)
    values = [one.value for one in marked if one.value]
    last = max(values, default=0) + len(marked) - len(values)
    if len(descriptions) != last:
        raise InputError(
            f"Its lesions run up to L{last}, but kind, organ and node have {len(descriptions)} "
            "parts. Give one for each number from 1, which may be empty."
        )
    if any(one.is_piece for one in marked) and len(set(descriptions[: len(values)])) > 1:
        raise InputError(
            "Its mask is binary, so nothing says which lesion each kind, organ or node is of. "
            "Give the lesions the values 1, 2 and so on."
        )
    return {f"L{n}": said for n, said in enumerate(descriptions, 1) if said != Description()}


def _baseline_findings(marked: list[_Marked], said: Mapping[str, Description]) -> list[Finding]:
    findings: list[Finding] = []
    for one in marked:
        name = f"L{one.value}" if one.value else next_id(finding.id for finding in findings)
        if said.get(name, Description()).kind == Kind.NEW:
            raise InputError(f"{name} is at the baseline, so it is a target or a non-target.")
        findings.append(Finding(name, Status.MEASURED, one.lesion.center_mm, one.lesion))
    return findings


def _as_told(
    finding: Finding,
    said: Mapping[str, Description],
    study: Study,
    mark: _Marked | None,
    volume: Volume,
    model: "Callable[[], Measurer]",
) -> Finding:
    """The finding with what the user said of the lesion and of this visit."""
    told = vars(said.get(finding.id, Description()))
    description = replace(finding.description, **{k: v for k, v in told.items() if v is not None})
    finding = replace(finding, description=description, state=study.states.get(finding.id))
    if (
        study.signed_off
        and finding.status is Status.NOT_FOUND
        and finding.state in (None, "absent")
    ):
        return replace(finding, status=Status.DISAPPEARED)
    if mark is None:
        return finding
    lesion = mark.lesion
    # Which lesion a mark is, and so whether it is a node, is known only after matching.
    node = is_node(description.node, description.organ)
    if node and mark.click:
        lesion = model().measure(volume, click=mark.click, node=True)
    elif node:
        lesion = measure_region(lesion.region, node=True)
    notes = [finding.note, mark.note]
    if mark.value and (count := len(separate_lesions(lesion.region))) > 1:
        notes.append(IN_PIECES.format(count))
    finding = replace(finding, note=" ".join(filter(None, notes)) or None)
    return replace(finding, lesion=lesion, center_mm=lesion.center_mm, given_value=mark.value)


def _check_states(studies: Sequence[Study]) -> None:
    allowed = [state.value for state in State]
    for state in {state for study in studies for state in study.states.values()} - set(allowed):
        raise InputError(f"{state!r} is not a lesion's state. Use one of {', '.join(allowed)}.")


def _check_known(what: str, by_id: Mapping[str, object], ids: set[str]) -> None:
    if unknown := sorted(set(by_id) - ids):
        known = ", ".join(sorted(ids)) or "none"
        raise InputError(f"{what} names {', '.join(unknown)}, but the lesions are: {known}.")


@contextmanager
def _naming(image: str) -> Iterator[None]:
    """Say which of the visits a refusal is about."""
    try:
        yield
    except InputError as error:
        error.args = (f"{image}: {error}",)
        raise
