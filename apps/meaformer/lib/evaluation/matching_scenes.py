"""Scenes to score a matcher on: simulated ones, and lists with their true links."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from meaformer.lib.core.evolution import Event
from meaformer.lib.core.geometry import Floats
from meaformer.lib.evaluation.matching import Scene
from meaformer.lib.io.tables import read_table
from meaformer.lib.tracking.lesion_lists import read_lesion_list
from meaformer.lib.tracking.lesion_sets import LesionSet

_SHARE_OF_SITES = {
    Event.PERSISTENT: 0.55,
    Event.DISAPPEARED: 0.1,
    Event.NEW: 0.1,
    Event.MERGED: 0.15,
    Event.SPLIT: 0.1,
}
_ROOM_PER_SITE_MM = 55.0
_Sphere = Floats  # x, y, z and radius


def simulate_scene(seed: int, sites: int = 10, error_mm: float = 0) -> Scene:
    """The paper's synthetic experiment: spheres that grow, shrink, merge, split, go and appear.

    One event happens at each site. Later positions carry a smooth error of about `error_mm` along
    each axis, and a quarter as much that is each lesion's own.
    """
    random = np.random.default_rng(seed)
    side_mm = _ROOM_PER_SITE_MM * sites ** (1 / 3)
    response = random.normal(0, 0.15)
    visits: tuple[list[_Sphere], list[_Sphere]] = ([], [])
    links: set[tuple[int, int]] = set()
    events = list(_SHARE_OF_SITES)
    for choice in random.choice(len(events), sites, p=list(_SHARE_OF_SITES.values())):
        shapes = _spheres_of(events[choice], random, np.exp(random.normal(response, 0.18)))
        while True:
            site = np.append(random.uniform(0, side_mm, 3), 0)
            placed = [spheres + site for spheres in shapes]
            if not any(map(_touch, placed, visits)):
                break
        before, after = (
            range(len(v), len(v) + len(p)) for v, p in zip(visits, placed, strict=True)
        )
        links.update((i, j) for i in before for j in after)
        for visit, spheres in zip(visits, placed, strict=True):
            visit.extend(spheres)
    earlier, later = (np.reshape(visit, (-1, 4)) for visit in visits)
    phases = later[:, :3] @ random.normal(0, 1 / 100, (3, 8)) + random.uniform(0, 2 * np.pi, 8)
    later[:, :3] += np.sin(phases) @ random.normal(0, error_mm / 2, (8, 3))
    later[:, :3] += random.normal(0, error_mm / 4, (len(later), 3))
    return Scene(_lesions(earlier), _lesions(later), frozenset(links))


def _spheres_of(event: Event, random: np.random.Generator, growth: float) -> tuple[Floats, Floats]:
    """`[n, 4]` spheres before and after, near the origin."""
    radius_mm = np.clip(random.lognormal(np.log(6), 0.45), 2, 16)
    one, none = np.array([[0, 0, 0, radius_mm]]), np.empty((0, 4))
    if event in (Event.NEW, Event.DISAPPEARED):
        return (none, one) if event is Event.NEW else (one, none)
    if event is Event.PERSISTENT:
        return one, np.array([[*random.normal(0, 0.08 * radius_mm, 3), radius_mm * growth]])
    parts, count, widest_gap_mm = one, random.choice([2, 2, 2, 3]), 0.0
    while len(parts) < count:
        part_mm, gap_mm = radius_mm * random.uniform(0.45, 1), random.uniform(1, 5)
        direction = random.normal(size=3)
        center_mm = direction / np.linalg.norm(direction) * (radius_mm + gap_mm + part_mm)
        if not _touch(part := np.array([[*center_mm, part_mm]]), list(parts)):
            parts, widest_gap_mm = np.vstack([parts, part]), max(widest_gap_mm, gap_mm)
    # The parts each grow by one margin, until they meet.
    cubes = (parts[:, 3] + widest_gap_mm * random.uniform(0.5, 0.9)) ** 3
    whole = np.array([[*np.average(parts[:, :3], axis=0, weights=cubes), np.cbrt(cubes.sum())]])
    return (parts, whole) if event is Event.MERGED else (whole, parts)


def _touch(spheres: Floats, others: list[_Sphere]) -> bool:
    known = np.reshape(others, (-1, 4))
    apart_mm = np.linalg.norm(spheres[:, None, :3] - known[:, :3], axis=2)
    return bool((apart_mm < spheres[:, 3:] + known[:, 3] + 0.5).any())


def _lesions(spheres: Floats) -> LesionSet:
    return LesionSet(spheres[:, :3], 4 / 3 * np.pi * spheres[:, 3] ** 3)


def read_scenes(lesion_list: Path, true_links: Path) -> list[Scene]:
    """One scene for each step between visits, from tables as `meaformer match` reads and writes."""
    links = defaultdict(list)
    table = read_table(true_links, ("patient", "visit", "from", "to"))
    for line, patient, visit, source, target in zip(
        table.frame.index,
        table.frame["patient"],
        table.numbers("visit", allow_empty=False),
        table.frame["from"],
        table.frame["to"],
        strict=True,
    ):
        if source and target:
            links[patient, visit].append((line, source, target))
    scenes = []
    for patient, visits in read_lesion_list(lesion_list).items():
        for number in range(1, len(visits)):
            before, after = visits[number - 1 : number + 1]
            pairs = set()
            for line, source, target in links[patient, number]:
                if source not in before.names or target not in after.names:
                    raise table.error(line, f"it links a lesion that {lesion_list.name} lacks.")
                pairs.add((before.names.index(source), after.names.index(target)))
            scenes.append(Scene(before.lesions, after.lesions, frozenset(pairs)))
    return scenes
