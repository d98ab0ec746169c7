"""What a reader should look at before relying on a patient's responses."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meaformer.lib.core.evolution import EvolutionGraph, Link, Status, Visit
from meaformer.lib.core.lesion import Flag
from meaformer.lib.response import Response

DOUBTFUL_LINK_UNDER = 0.5


class Concern(NamedTuple):
    visit: int
    lesions: str
    words: str


def concerns(graph: EvolutionGraph, responses: Sequence[Response]) -> list[Concern]:
    found = [
        Concern(link.visit, link.target or link.source or "", _link_words(link))
        for link in graph.links
        if is_doubtful(link)
    ]
    for index, response in enumerate(responses):
        found += [
            Concern(index, ", ".join(check.lesions), check.words) for check in response.checks
        ]
        found += _of_findings(graph.visits[index], index)
    versions = model_versions(graph)
    if len(versions) > 1:
        words = f"Measured with different models ({', '.join(versions)}), which can shift sizes."
        found.append(Concern(len(responses) - 1, "", words))
    return sorted(found, key=lambda concern: -concern.visit)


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


def _of_findings(visit: Visit, index: int) -> Iterator[Concern]:
    for finding in visit.findings:
        words = []
        if finding.status is Status.NOT_FOUND:
            words.append("Not found, and counted as gone.")
        elif finding.status is Status.NOT_ASSESSED:
            words.append("Not assessed.")
        elif finding.lesion:
            # A small size matters only for a target at baseline, which the protocol checks cover.
            flags = [flag.words for flag in finding.lesion.flags if flag is not Flag.UNDER_10_MM]
            words += [f"{text[0].upper()}{text[1:]}." for text in flags]
        if finding.state == "equivocal":
            words.append("Equivocal.")
        if text := " ".join(filter(None, [*words, finding.note])):
            yield Concern(index, finding.id, text)
