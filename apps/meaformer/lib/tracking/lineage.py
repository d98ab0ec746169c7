"""Lesion ids, and how they pass from one visit to the next through merges and splits."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

from meaformer.lib.core.evolution import Event, Link
from meaformer.lib.tracking.links import events_of

_NUMBERED = re.compile(r"L([1-9]\d{0,4})")


def next_id(used_ids: Iterable[str]) -> str:
    """`L<n>`, past every number in use. An id is never used twice."""
    numbers = [int(found[1]) for name in used_ids if (found := _NUMBERED.match(name))]
    return f"L{max(numbers, default=0) + 1}"


def fragment_id(parent_id: str, used_ids: Collection[str]) -> str:
    """The largest fragment keeps `L1`; the others are `L1.2`, `L1.3` and so on."""
    return next(name for n in count(2) if (name := f"{parent_id}.{n}") not in used_ids)


def label_values(ids: Iterable[str]) -> dict[str, int]:
    """Each id's value in a mask: 7 for `L7`, and the lowest free values for other ids."""
    found = {name: _NUMBERED.fullmatch(name) for name in ids}
    taken = {int(number[1]) for number in found.values() if number}
    free = (value for value in count(1) if value not in taken)
    return {name: int(number[1]) if number else next(free) for name, number in found.items()}


def inherit_ids(
    parents: Sequence[Sequence[str]], sizes: Sequence[float], used_ids: Iterable[str]
) -> list[str]:
    """An id for each lesion of a visit, given the ids that it comes from, the foremost first."""
    used, passed_on = set(used_ids), set()
    ids = [""] * len(parents)
    linked = sorted((n for n in range(len(parents)) if parents[n]), key=lambda n: -sizes[n])
    for n in linked + [n for n in range(len(parents)) if not parents[n]]:
        if not parents[n]:
            ids[n] = next_id(used)
        else:
            unclaimed = (name for name in parents[n] if name not in passed_on)
            ids[n] = next(unclaimed, None) or fragment_id(parents[n][0], used)
        used.add(ids[n])
        passed_on.add(ids[n])
    return ids


def links_from_pairs(
    visit: int,
    pairs: Mapping[tuple[str, str], float],
    gone: Mapping[str, float] | Iterable[str] = (),
    new: Mapping[str, float] | Iterable[str] = (),
) -> tuple[Link, ...]:
    """Name each link's event. Ids without a confidence are a reader's, and so certain."""
    gone, new = (
        ids if isinstance(ids, Mapping) else dict.fromkeys(ids, 1.0) for ids in (gone, new)
    )
    events = events_of(pairs)
    return (
        *(Link(visit, *pair, events[pair], confidence) for pair, confidence in pairs.items()),
        *(Link(visit, name, None, Event.DISAPPEARED, sure) for name, sure in gone.items()),
        *(Link(visit, None, name, Event.NEW, sure) for name, sure in new.items()),
    )
