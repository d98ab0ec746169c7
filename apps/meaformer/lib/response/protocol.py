"""Which lesions may be targets (Eisenhauer et al. 2009, sections 3.1 and 4.2)."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meaformer.lib.core.evolution import Kind
from meaformer.lib.response.lineage import NORMAL_NODE_UNDER_MM, Counted
from meaformer.lib.response.words import names, number

MOST_TARGETS = 5
MOST_TARGETS_IN_AN_ORGAN = 2
MEASURABLE_MM = 10.0
MEASURABLE_NODE_MM = 15.0
NODES = "lymph node"
ORGANS = (
    *("lung", "liver", NODES, "adrenal gland", "bone", "brain", "breast", "bladder", "colon"),
    *("esophagus", "head and neck", "kidney", "ovary", "pancreas", "peritoneum", "pleura"),
    *("prostate", "skin", "soft tissue", "spleen", "stomach", "uterus"),
)
_SIDE = re.compile(r"\b(left|right|[lr]t?|upper|middle|lower|lobe|gland|seg(ment)?\b.*)\b")


class Check(NamedTuple):
    """A departure from the protocol, and the lesions that it concerns."""

    lesions: tuple[str, ...]
    words: str


def smallest_target_mm(node: bool, slice_thickness_mm: float | None) -> float:
    return max(MEASURABLE_NODE_MM if node else MEASURABLE_MM, 2 * (slice_thickness_mm or 0))


def organ_of(lesion: Counted) -> str:
    """All nodes are one organ, and so are both of a pair. Empty where nobody said."""
    if lesion.node:
        return NODES
    return " ".join(re.findall(r"\w+", _SIDE.sub("", lesion.organ.lower()))).removesuffix("s")


def check_baseline(lesions: Sequence[Counted], slice_thickness_mm: float | None) -> list[Check]:
    targets = [lesion for lesion in lesions if lesion.kind is Kind.TARGET]
    checks = []
    if len(targets) > MOST_TARGETS:
        words = (
            f"There are {len(targets)} targets; RECIST allows five. Make the others non-targets."
        )
        checks.append(Check(tuple(target.lesion for target in targets), words))
    by_organ = defaultdict(list)
    for target in targets:
        by_organ[organ_of(target)].append(target)
    for organ, group in by_organ.items():
        if organ and len(group) > MOST_TARGETS_IN_AN_ORGAN:
            ids = tuple(target.lesion for target in group)
            where = "nodes, which count as one organ" if organ == NODES else f"in {group[0].organ}"
            checks.append(Check(ids, f"{names(ids)} are all {where}; RECIST allows two targets."))
    for lesion in lesions:
        if problem := _size_problem(lesion, slice_thickness_mm):
            checks.append(Check((lesion.lesion,), f"{lesion.lesion} {problem}"))
    return checks


def _size_problem(lesion: Counted, slice_thickness_mm: float | None) -> str:
    size_mm, is_target = lesion.diameter_mm, lesion.kind is Kind.TARGET
    if size_mm is None:
        return "is a target with no measurement at baseline. Measure it." if is_target else ""
    if lesion.node and 0 < size_mm < NORMAL_NODE_UNDER_MM:
        size = number(size_mm, NORMAL_NODE_UNDER_MM)
        return f"is a node with a short axis of {size} mm, which is normal. Do not record it."
    least_mm = smallest_target_mm(lesion.node, slice_thickness_mm)
    if not is_target or size_mm >= least_mm:
        return ""
    needs = f"{'a short' if lesion.node else 'a long'} axis of {number(least_mm)} mm"
    if least_mm > smallest_target_mm(lesion.node, None):
        needs += f" on {number(least_mm / 2)} mm slices"
    return f"measures {number(size_mm, least_mm)} mm; a target needs {needs}. Make it a non-target."


def check_merges(targets: Sequence[Counted], before: Sequence[Counted]) -> Iterator[Check]:
    for target in (target for target in targets if target.parents):
        parts = (lesion for lesion in before if lesion.lesion in (target.lesion, *target.parents))
        if others := names(part.lesion for part in parts if part.kind is not Kind.TARGET):
            words = (
                f"The target {target.lesion} now includes {others}, which was no target, "
                "so the sum may rise without growth."
            )
            yield Check((target.lesion,), words)


def choose_targets(
    chosen: Sequence[Counted], candidates: Sequence[Counted], slice_thickness_mm: float | None
) -> list[Counted]:
    """`chosen`, then the largest measurable `candidates` that the limits leave room for."""
    targets = list(chosen)
    in_organ = Counter(map(organ_of, targets))
    for lesion in sorted(candidates, key=lambda lesion: -(lesion.diameter_mm or 0)):
        organ = organ_of(lesion)
        if (
            len(targets) < MOST_TARGETS
            and (lesion.diameter_mm or 0) >= smallest_target_mm(lesion.node, slice_thickness_mm)
            and not (organ and in_organ[organ] >= MOST_TARGETS_IN_AN_ORGAN)
        ):
            targets.append(lesion)
            in_organ[organ] += 1
    return targets
