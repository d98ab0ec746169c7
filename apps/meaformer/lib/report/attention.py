"""What a reader should look at before relying on a patient's responses."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from meaformer.lib.core.evolution import EvolutionGraph, Finding, Kind, Link, Status
from meaformer.lib.core.lesion import Flag
from meaformer.lib.response import Response

DOUBTFUL_LINK_UNDER = 0.5


class Concern(NamedTuple):
    visits: tuple[int, ...]
    lesions: str
    words: str


def concerns(graph: EvolutionGraph, responses: Sequence[Response]) -> list[Concern]:
    """Each point once, with the visits that it holds for; the latest first."""
    visits: dict[tuple[str, str], list[int]] = defaultdict(list)
    for link in filter(is_doubtful, graph.links):
        visits[link.target or link.source or "", _link_words(link)].append(link.visit)
    for index, (visit, response) in enumerate(zip(graph.visits, responses, strict=True)):
        for check in response.checks:
            visits[", ".join(check.lesions), check.words].append(index)
        targets = {lesion.lesion for lesion in response.lesions if lesion.kind is Kind.TARGET}
        for finding in visit.findings:
            if words := _finding_words(finding, finding.id in targets):
                visits[finding.id, words].append(index)
    for index, (before, visit) in enumerate(pairwise(graph.visits), 1):
        if visit.image == before.image or (visit.date and visit.date == before.date):
            visits["", "It has the same scan or date as the visit before."].append(index)
    if not graph.visits[0].findings:
        visits["", "No lesion is marked at the baseline."].append(0)
    if len(versions := model_versions(graph)) > 1:
        words = f"Measured with different models ({', '.join(versions)}), which can shift sizes."
        visits["", words].append(len(responses) - 1)
    found = [Concern(tuple(indices), *point) for point, indices in visits.items()]
    return sorted(found, key=lambda concern: -max(concern.visits))


def is_doubtful(link: Link) -> bool:
    return link.confidence < DOUBTFUL_LINK_UNDER


def model_versions(graph: EvolutionGraph) -> list[str]:
    lesions = (finding.lesion for visit in graph.visits for finding in visit.findings)
    return list(dict.fromkeys(one.model_version for one in lesions if one and one.model_version))


def _link_words(link: Link) -> str:
    claim = f"that it comes from {link.source} at the visit before"
    if link.source is None or link.target is None:
        claim = "that it is new" if link.source is None else "that it is gone"
    return f"It is uncertain {claim} (confidence {link.confidence:.2f})."


def _finding_words(finding: Finding, is_target: bool) -> str:
    words = []
    if finding.status is Status.NOT_FOUND and not finding.state:
        words.append("Not found, and counted as gone.")
    elif finding.status is Status.NOT_ASSESSED and not finding.state:
        words.append("Not assessed.")
    elif finding.lesion:
        # A small size matters only for a target at baseline, which the protocol checks cover.
        flags = [flag.words for flag in finding.lesion.flags if flag is not Flag.UNDER_10_MM]
        words += [f"{text[0].upper()}{text[1:]}." for text in flags]
    if is_target and not finding.lesion and finding.state == "present":
        words.append("Marked as present, but a target needs a diameter. Outline it.")
    elif is_target and finding.state in ("progression", "equivocal"):
        words.append(f"Marked {finding.state}, which is not used: a target counts by its diameter.")
    elif finding.state == "equivocal":
        words.append("Equivocal.")
    return " ".join(filter(None, [*words, finding.note]))
