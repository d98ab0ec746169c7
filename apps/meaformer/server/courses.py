"""A patient's saved reads as one course, though any of them may be changed after the next."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from meaformer.lib.core.evolution import EvolutionGraph, Visit
from meaformer.lib.store.reads import FINAL, Read, SavedRead, Version
from meaformer.lib.store.store import Store


class Course(NamedTuple):
    graph: EvolutionGraph
    basis: str
    """Of the visits before the last."""


def saves_from(store: Store, image: str | None) -> list[SavedRead]:
    """An image's save, then its prior's, and so on back to the baseline."""
    saves = []
    while image and (saved := store.latest(image)):
        saves.append(saved)
        image = saved.read.prior
    return saves


def basis_of(history: Sequence[Read]) -> str:
    """A sign-off holds only while this, of the visits before it, stays the same."""
    return hashlib.sha256("".join(read.digest for read in history).encode()).hexdigest()


def course_to(store: Store, read: Read, version: Version | None = None) -> Course:
    """The visits up to `read`, with what must be settled at each. `version` is its save, if any."""
    saves = saves_from(store, read.prior)
    reads = [read, *(saved.read for saved in saves)]
    versions = [version, *(saved.version for saved in saves)]
    others = store.current(saves[0].version.patient) if saves else []
    visits = []
    for n, (one, own) in enumerate(zip(reads, versions, strict=True)):
        to_settle = list(_skipped(saves[n].read.visit, one.visit, others)) if saves[n:] else []
        if own and own.prior and _is_outdated(store, own, saves[n:]):
            to_settle.append(
                f"Open the study of {own.date or own.image} and save it again: an earlier one has "
                "changed since."
            )
        # A visit that stays the same object keeps what is cached for it.
        changed = tuple(to_settle) != one.visit.to_settle
        visits.append(replace(one.visit, to_settle=tuple(to_settle)) if changed else one.visit)
    links, known = [], {None, *reads[-1].provenance}
    for visit, later in enumerate(reads[-2::-1], 1):
        links += [replace(link, visit=visit) for link in later.links if link.source in known]
        known.update(later.provenance)
    return Course(EvolutionGraph(tuple(visits[::-1]), tuple(links)), basis_of(reads[1:]))


def _is_outdated(store: Store, version: Version, earlier: Sequence[SavedRead]) -> bool:
    if earlier and all(saved.version.saved_at < version.saved_at for saved in earlier):
        return False
    return basis_of(store.before(version)) != basis_of([saved.read for saved in earlier])


def _skipped(prior: Visit, visit: Visit, versions: Sequence[Version]) -> Iterator[str]:
    """A visit that is left out may hold the nadir."""
    dates = {version.date for version in versions if version.tag == FINAL and version.date}
    for date in sorted(dates):
        if prior.date and visit.date and prior.date < date < visit.date:
            yield f"Open the study of {visit.date} and track again: that of {date} is left out."
