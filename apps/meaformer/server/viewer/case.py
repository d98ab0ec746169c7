"""The image being read, with what is saved of the patient before it."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import EvolutionGraph, Finding, Link, Visit
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.response import assess_graph
from meaformer.lib.response.lineage import Counted
from meaformer.lib.store.reads import Provenance, Read
from meaformer.lib.tracking.lineage import links_from_pairs
from meaformer.server.courses import course_to
from meaformer.server.label_maps import check_boxes
from meaformer.server.site import Site
from meaformer.server.stock_reads import GONE
from meaformer.server.viewer.sheet import Entry, Outline, Sheet

# What the store keeps for us beside each finding.
EXTRA = {"prompt", "own_calipers", "link_confidence"}


class Sighting(NamedTuple):
    visit: Visit
    lesion: Lesion


class Case:
    def __init__(self, site: Site, sheet: Sheet) -> None:
        image, prior = sheet.image, sheet.prior
        check_boxes(entry.outline.shape_kji for entry in sheet.entries if entry.outline)
        self.site, self.info = site, site.image(image)
        if prior and site.image(prior).patient != self.info.patient:
            raise InputError("The prior study is another patient's. Revert, and read it again.")
        self.volume = site.volume(image)
        self.geometry = self.volume.geometry
        graph, self.basis = course_to(site.store, Read(site.blank_visit(image), {}, prior=prior))
        self._blank, self._prior = graph.visits[-1], prior
        self.past = EvolutionGraph(graph.visits[:-1], graph.links)
        models = (entry.outline.model_version for entry in sheet.entries if entry.outline)
        self._model_in_use = next(filter(None, models), None)
        self._lesions: dict[int, tuple[Outline, Lesion]] = {}

    @cached_property
    def measurer(self) -> Measurer:
        return self.site.measurer(self.info.id, self._prior, self._model_in_use)

    @cached_property
    def used_ids(self) -> set[str]:
        """Those of all the patient's visits, later ones too. A new lesion takes none of them."""
        return self.site.store.lesion_ids(self.site.patient_of(self.info.id, self._prior))

    @cached_property
    def priors(self) -> dict[str, Finding]:
        """The lesions that this visit must account for."""
        return {
            finding.id: finding for visit in self.past.visits[-1:] for finding in visit.findings
        }

    @cached_property
    def last_seen(self) -> dict[str, Sighting]:
        return {
            finding.id: Sighting(visit, finding.lesion)
            for visit in self.past.visits
            for finding in visit.findings
            if finding.lesion
        }

    @cached_property
    def counted_before(self) -> dict[str, Counted]:
        return _counted(self.past.visits, self.past.links)

    def lesion(self, outline: Outline) -> Lesion:
        if id(outline) not in self._lesions:
            self._lesions[id(outline)] = outline, outline.lesion(self.geometry)
        return self._lesions[id(outline)][1]

    def read(self, sheet: Sheet, reader: str = "") -> Read:
        entries = sheet.entries
        visit = replace(
            self._blank,
            findings=tuple(
                e.finding(self.lesion(e.outline) if e.outline else None) for e in entries
            ),
            new_lesions_searched=sheet.signed_off,
            non_targets_assessed=sheet.signed_off,
        )
        provenance = {
            entry.id: Provenance(entry.origin, extra=entry.model_dump(mode="json", include=EXTRA))
            for entry in entries
        }
        if not sheet.prior:
            return Read(visit, provenance, reader=reader)
        measured = [entry for entry in entries if entry.outline]
        present = {name for name, before in self.priors.items() if before.status not in GONE}
        links = links_from_pairs(
            len(self.past.visits),
            {(parent, e.id): e.link_confidence for e in measured for parent in e.parents},
            gone=[e.id for e in entries if e.status in GONE and e.id in present],
            new=[entry.id for entry in measured if not entry.parents],
        )
        return Read(visit, provenance, links, sheet.prior, reader)

    def graph(self, read: Read) -> EvolutionGraph:
        return EvolutionGraph((*self.past.visits, read.visit), (*self.past.links, *read.links))


@lru_cache(8)
def _counted(visits: tuple[Visit, ...], links: tuple[Link, ...]) -> dict[str, Counted]:
    """The store hands out the same visits until one of them is saved again."""
    responses = assess_graph(EvolutionGraph(visits, links)) if visits else ()
    return {one.lesion: one for response in responses for one in response.lesions}


def sheet_of(read: Read) -> Sheet:
    sources = defaultdict(list)
    for link in read.links:
        if link.source and link.target:
            sources[link.target].append(link)
    entries = []
    for finding in read.visit.findings:
        provenance, links = read.provenance[finding.id], sources[finding.id]
        more = {name: value for name, value in provenance.extra.items() if name in EXTRA}
        if links:
            more["link_confidence"] = min(link.confidence for link in links)
        parents = [link.source for link in links]
        if read.prior and not finding.lesion and not parents:
            parents = [finding.id]
        entries.append(Entry.of(finding, origin=provenance.origin, parents=parents, **more))
    signed_off = read.visit.new_lesions_searched and read.visit.non_targets_assessed
    return Sheet(
        image=read.visit.image, prior=read.prior, signed_off=signed_off, entries=tuple(entries)
    )
