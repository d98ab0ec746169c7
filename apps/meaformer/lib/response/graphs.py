"""Responses from images: an evolution graph as reads, and what a reader must still do."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from meaformer.lib.core.evolution import Description, EvolutionGraph, Finding, Kind, Status, Visit
from meaformer.lib.core.lesion import Flag
from meaformer.lib.response.codes import CR, plain
from meaformer.lib.response.engine import assess
from meaformer.lib.response.history import Criteria, Read, State, Timepoint, When
from meaformer.lib.response.lineage import TOO_SMALL_MM, Counted, Lineage
from meaformer.lib.response.protocol import choose_targets
from meaformer.lib.response.result import Response
from meaformer.lib.response.targets import has_progressed, sum_nm
from meaformer.lib.response.words import names, number

_STATES = {state.value: state for state in State}


def assess_graph(
    graph: EvolutionGraph, criteria: Criteria | str = Criteria.RECIST
) -> tuple[Response, ...]:
    """One response for each visit, provisional until a reader has done what is outstanding."""
    responses = assess(timepoints_of(graph), criteria)
    said, unchecked, smallest = _descriptions(graph), list[str](), dict[str, Counted]()
    finished = []
    for index, (visit, response) in enumerate(zip(graph.visits, responses, strict=True)):
        outstanding = []
        unchecked += visit.to_settle
        if index:
            outstanding = [*_outstanding(visit, response, smallest), *unchecked]
            # A non-target's absence bears on later visits only by way of a complete response.
            kinds = Kind if plain(response.overall) == CR else (Kind.TARGET, Kind.NEW)
            if missed := _not_found(visit, response, *kinds):
                where = response.date or f"follow-up {index}"
                unchecked.append(f"Check {where} too, which counts {names(missed)} as gone.")
        for lesion in response.lesions:
            if lesion.diameter_mm is not None:
                known = smallest.get(lesion.lesion, lesion)
                smallest[lesion.lesion] = min(lesion, known, key=lambda one: one.diameter_mm or 0)
        assumptions = (*_assumed_kinds(said, responses[0]), *response.assumptions)
        finished.append(replace(response, outstanding=tuple(outstanding), assumptions=assumptions))
    return tuple(finished)


def counts_as_gone(finding: Finding) -> bool:
    """A reader's word wins over the search's and the mask's."""
    if finding.state:
        return finding.state == State.ABSENT
    return finding.status in (Status.NOT_FOUND, Status.DISAPPEARED)


def timepoints_of(graph: EvolutionGraph) -> tuple[Timepoint, ...]:
    said, lineage = _descriptions(graph), Lineage()
    sources, ended = defaultdict(list), defaultdict(set)
    for link in graph.links:
        if link.source is not None and link.target is not None:
            sources[link.visit, link.target].append(link.source)
        elif link.source is not None:
            ended[link.visit].add(link.source)
    timepoints, gone = [], set[str]()
    for index, visit in enumerate(graph.visits):
        targets = () if index else _propose(visit, said)
        reads = []
        for finding in visit.findings:
            name, known = finding.id, lineage.known
            parents = [source for source in sources[index, name] if source in known]
            if name in known and (finding.lesion or finding.state):
                parents.append(name)
            if parents or name in known:
                is_target = any(known[one].kind is Kind.TARGET for one in parents or [name])
                read = _read(finding, is_target)._replace(parents=tuple(parents))
            else:
                read = _first_read(finding, said[name], index, name in targets)
            reads.append(read)
        listed = {finding.id for finding in visit.findings}
        gone = (gone | ended[index]) - listed
        reads += [Read(name, diameter_mm=0.0) for name in sorted(gone) if name in lineage.known]
        gone |= {finding.id for finding in visit.findings if finding.status is Status.DISAPPEARED}
        lineage.advance(reads)
        when = When.on(visit.date) if visit.date else None
        timepoints.append(Timepoint(when, tuple(reads), visit.slice_thickness_mm))
    return tuple(timepoints)


def _descriptions(graph: EvolutionGraph) -> dict[str, Description]:
    """Each lesion's first description, with the gaps that later visits fill."""
    said: dict[str, Description] = {}
    for visit in graph.visits:
        for finding in visit.findings:
            now, first = finding.description, said.setdefault(finding.id, finding.description)
            if (now.organ, now.node) != (first.organ, first.node):
                node = now.node if first.node is None else first.node
                said[finding.id] = replace(first, organ=first.organ or now.organ, node=node)
    return said


def _propose(visit: Visit, said: dict[str, Description]) -> tuple[str, ...]:
    """The user's targets, and after them the largest measurable lesions that RECIST allows."""
    reads = [_first_read(finding, said[finding.id], 0, False) for finding in visit.findings]
    lesions = Lineage().advance(reads)
    chosen = [lesion for lesion in lesions if said[lesion.lesion].kind is Kind.TARGET]
    free = [lesion for lesion in lesions if said[lesion.lesion].kind in (None, Kind.NEW)]
    return tuple(one.lesion for one in choose_targets(chosen, free, visit.slice_thickness_mm))


def _first_read(finding: Finding, said: Description, visit: int, is_target: bool) -> Read:
    kind = Kind.NEW if visit else Kind.TARGET if is_target else Kind.NON_TARGET
    read = _read(finding, is_target)._replace(kind=kind, organ=said.organ or "", node=said.node)
    return read._replace(diameter_mm=None) if is_target and read.diameter_mm == 0 else read


def _read(finding: Finding, is_target: bool) -> Read:
    state = _STATES.get(finding.state or "")
    is_tiny = finding.lesion and finding.lesion.long_axis_mm < TOO_SMALL_MM
    if state is State.TOO_SMALL and not is_tiny:
        return Read(finding.id, state=state)
    if counts_as_gone(finding):
        return Read(finding.id, diameter_mm=0.0)
    if is_target or state is State.TOO_SMALL:
        state = None
    if finding.lesion is None:
        return Read(finding.id, state=state)
    # As written in the results, so that anyone can redo the sum; never so small as to be gone.
    long_mm, short_mm = (
        max(round(length_mm, 2), 0.01)
        for length_mm in (finding.lesion.long_axis_mm, finding.lesion.short_axis_mm)
    )
    return Read(finding.id, diameter_mm=long_mm, state=state, short_axis_mm=short_mm)


def _not_found(visit: Visit, response: Response, *kinds: Kind) -> list[str]:
    gone = {one.lesion for one in response.lesions if one.kind in kinds and one.diameter_mm == 0}
    return [
        finding.id
        for finding in visit.findings
        if finding.status is Status.NOT_FOUND and finding.id in gone and not finding.state
    ]


def _outstanding(visit: Visit, response: Response, smallest: dict[str, Counted]) -> Iterator[str]:
    if not visit.new_lesions_searched:
        yield "Look through the whole scan for new lesions."
    if not visit.non_targets_assessed:
        yield "Assess the non-target disease."
        for lesion in response.lesions:
            least = smallest.get(lesion.lesion, lesion)
            if lesion.kind is Kind.NON_TARGET and has_progressed(sum_nm([lesion]), sum_nm([least])):
                yield (
                    f"Decide whether the growth of non-target {lesion.lesion}, from "
                    f"{number(least.diameter_mm or 0)} to {number(lesion.diameter_mm or 0)} mm, "
                    "is unequivocal progression."
                )
    doubtful = [f.id for f in visit.findings if f.lesion and Flag.NEEDS_REVIEW in f.lesion.flags]
    if doubtful and not (visit.new_lesions_searched and visit.non_targets_assessed):
        yield f"Check the doubtful outline of {names(doubtful)}."
    if missed := _not_found(visit, response, *Kind):
        yield f"Check what was looked for and not found, and is counted as gone: {names(missed)}."


def _assumed_kinds(said: dict[str, Description], baseline: Response) -> Iterator[str]:
    for kind in (Kind.TARGET, Kind.NON_TARGET):
        given = [one.lesion for one in baseline.lesions if one.kind is kind]
        if assumed := [name for name in given if said[name].kind is not kind]:
            yield f"Taken as {kind}s, by size and RECIST's limits: {names(assumed)}."
