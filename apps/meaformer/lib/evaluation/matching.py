"""Scores a matcher at the paper's three levels: links, lesion states and components."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from meaformer.lib.core.evolution import Event
from meaformer.lib.tracking.lesion_sets import NO_CUES, Cues, LesionSet
from meaformer.lib.tracking.links import Match, components_of, events_of
from meaformer.lib.tracking.methods import MATCHERS, Matcher
from meaformer.lib.tracking.paper import PaperSettings, match_as_published

Pairs = frozenset[tuple[int, int]]

_Lesion = tuple[int, int]  # its visit, 0 or 1, and its index there

_ABLATIONS = {
    "UOT alone": PaperSettings(asymmetry=False, trust_weight=0, appearance_weight=0),
    "UOT + asymmetry": PaperSettings(trust_weight=0, appearance_weight=0),
    "UOT + Jacobian trust": PaperSettings(asymmetry=False, appearance_weight=0),
    "UOT + appearance": PaperSettings(asymmetry=False, trust_weight=0),
}
COMPARED: dict[str, Matcher] = {
    "Distance": MATCHERS["distance"],
    "Normalised distance": MATCHERS["normalised-distance"],
    **{name: partial(match_as_published, settings=parts) for name, parts in _ABLATIONS.items()},
    "UOT, full": MATCHERS["paper"],
    "MeaFormer": MATCHERS["default"],
}
"""The rows of the paper's table and ablation study, and then ours."""


@dataclass(frozen=True, eq=False)
class Scene:
    """Two visits' lesions, with the true `(before, after)` links."""

    before: LesionSet
    after: LesionSet
    links: Pairs
    cues: Cues = NO_CUES


@dataclass(frozen=True)
class Scores:
    """Pooled over all the lesions of all scenes."""

    edge_precision: float
    edge_recall: float
    edge_f1: float
    state_precision: float
    """This and the next are weighted by how often each state is true."""
    state_recall: float
    component_f1: float
    confusion: Counter[tuple[Event, Event]]
    """Counts of `(true, predicted)` states."""


def score_matcher(matcher: Matcher, scenes: Iterable[Scene]) -> Scores:
    return score_links(
        (scene, linked_pairs(matcher(scene.before, scene.after, scene.cues))) for scene in scenes
    )


def linked_pairs(matches: Iterable[Match]) -> Pairs:
    return frozenset(
        (m.source, m.target) for m in matches if m.source is not None and m.target is not None
    )


def score_links(predictions: Iterable[tuple[Scene, Pairs]]) -> Scores:
    edges, components = Counter[str](), Counter[str]()
    confusion = Counter[tuple[Event, Event]]()
    for scene, pairs in predictions:
        edges.update(right=len(pairs & scene.links), predicted=len(pairs), true=len(scene.links))
        true, predicted = _components(scene, scene.links), _components(scene, pairs)
        components.update(right=len(true & predicted), predicted=len(predicted), true=len(true))
        true_states, states = _states(scene, scene.links), _states(scene, pairs)
        # A link would count twice, so a later lesion counts only where either side calls it new.
        confusion.update(
            (state, states[lesion])
            for lesion, state in true_states.items()
            if lesion[0] == 0 or Event.NEW in (state, states[lesion])
        )
    weighted_precision = sum(
        sum(confusion[state, other] for other in Event)
        * _ratio(confusion[state, state], sum(confusion[other, state] for other in Event), empty=0)
        for state in Event
    )
    return Scores(
        edge_precision=_ratio(edges["right"], edges["predicted"]),
        edge_recall=_ratio(edges["right"], edges["true"]),
        edge_f1=_f1(edges),
        state_precision=_ratio(weighted_precision, confusion.total()),
        state_recall=_ratio(sum(confusion[state, state] for state in Event), confusion.total()),
        component_f1=_f1(components),
        confusion=confusion,
    )


def _ratio(part: float, whole: float, empty: float = 1) -> float:
    return part / whole if whole else empty


def _f1(counts: Counter[str]) -> float:
    return _ratio(2 * counts["right"], counts["predicted"] + counts["true"])


def _states(scene: Scene, pairs: Pairs) -> dict[_Lesion, Event]:
    states = {(0, i): Event.DISAPPEARED for i in range(len(scene.before))}
    states |= {(1, j): Event.NEW for j in range(len(scene.after))}
    return states | {
        end: event for pair, event in events_of(pairs).items() for end in enumerate(pair)
    }


def _components(scene: Scene, pairs: Pairs) -> set[frozenset[_Lesion]]:
    """Each set of linked lesions. A lesion that is new or has gone is one by itself."""
    linked = {
        frozenset(end for pair in component for end in enumerate(pair))
        for component in components_of(pairs)
    }
    alone = _states(scene, frozenset()).keys() - frozenset().union(*linked)
    return linked | {frozenset([lesion]) for lesion in alone}
