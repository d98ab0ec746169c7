"""Every matcher by name, with one signature."""

from typing import Protocol

from meaformer.lib.tracking.baselines import match_by_distance, match_by_normalised_distance
from meaformer.lib.tracking.lesion_sets import NO_CUES, Cues, LesionSet
from meaformer.lib.tracking.links import Match
from meaformer.lib.tracking.matching import match
from meaformer.lib.tracking.paper import match_as_published


class Matcher(Protocol):
    def __call__(self, before: LesionSet, after: LesionSet, cues: Cues = ...) -> list[Match]: ...


MATCHERS: dict[str, Matcher] = {
    "distance": lambda before, after, cues=NO_CUES: match_by_distance(before, after),
    "normalised-distance": (
        lambda before, after, cues=NO_CUES: match_by_normalised_distance(before, after)
    ),
    "paper": match_as_published,
    "default": match,
}
