"""What a matcher returns: links, each named for the event that its component shows."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from meaformer.lib.core.evolution import Event

Id = TypeVar("Id", bound=Hashable)


@dataclass(frozen=True)
class Match:
    source: int | None
    """The lesion's index before, or None for a new lesion."""
    target: int | None
    """Its index after, or None for one that disappeared."""
    event: Event
    confidence: float


def components_of(pairs: Iterable[tuple[Id, Id]]) -> list[list[tuple[Id, Id]]]:
    """The `(before, after)` pairs, gathered into groups that share lesions."""
    touching = defaultdict(list)
    for pair in pairs:
        for end in enumerate(pair):
            touching[end].append(pair)
    components = []
    while touching:
        found: dict[tuple[Id, Id], None] = {}
        pending = touching.popitem()[1]
        while pending:
            pair = pending.pop()
            found[pair] = None
            for end in enumerate(pair):
                pending += touching.pop(end, ())
        components.append(list(found))
    return components


def events_of(pairs: Iterable[tuple[Id, Id]]) -> dict[tuple[Id, Id], Event]:
    """Each `(before, after)` pair's event. Many lesions linked to many are `complex`."""
    events = {}
    for component in components_of(pairs):
        several_before, several_after = (len(set(ids)) > 1 for ids in zip(*component, strict=True))
        if several_before:
            event = Event.COMPLEX if several_after else Event.MERGED
        else:
            event = Event.SPLIT if several_after else Event.PERSISTENT
        events.update(dict.fromkeys(component, event))
    return events


def matches_from(
    linked: Mapping[tuple[int, int], float], gone: Sequence[float], new: Sequence[float]
) -> list[Match]:
    """The links with their confidence, then a match for each lesion that has none.

    `gone` and `new` hold, for every lesion before and after, the confidence that it has no link.
    """
    events = events_of(linked)
    sources, targets = {i for i, _ in linked}, {j for _, j in linked}
    return [
        *(Match(i, j, events[i, j], linked[i, j]) for i, j in sorted(linked)),
        *(Match(i, None, Event.DISAPPEARED, c) for i, c in enumerate(gone) if i not in sources),
        *(Match(None, j, Event.NEW, c) for j, c in enumerate(new) if j not in targets),
    ]
