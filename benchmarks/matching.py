"""The matchers side by side: `python -m benchmarks.matching [speed|accuracy] [FOLDER]`.

FOLDER holds `good` and `poor` scenes as NAME-lesions.csv and NAME-links.csv.
"""

import sys
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from meaformer.cli._printing import print_tables
from meaformer.lib.core.evolution import Event
from meaformer.lib.evaluation.matching import (
    COMPARED,
    Pairs,
    Scene,
    linked_pairs,
    score_links,
    score_matcher,
)
from meaformer.lib.evaluation.matching_scenes import read_scenes, simulate_scene
from meaformer.lib.tracking.baselines import normalised_distances
from meaformer.lib.tracking.matching import match
from meaformer.lib.tracking.paper import PaperSettings, match_as_published

PAPER_FORMS = {
    "Paper's UOT": PaperSettings(),
    "… without the asymmetry": PaperSettings(asymmetry=False),
    "… without size normalisation": PaperSettings(size_normalised=False),
    "… without pruning": PaperSettings(pruning=0),
    "… pruned by row and column, as published": PaperSettings(prune_by_both=True),
    "… and with no gate, as published": PaperSettings(prune_by_both=True, gate=np.inf),
}
DISTANCES = {
    "Distance": (lambda a, b: cdist(a.centers_mm, b.centers_mm), np.arange(8, 31)),
    "Normalised distance": (normalised_distances, np.arange(0.8, 2.1, 0.1)),
}
STATES = [event for event in Event if event is not Event.COMPLEX]


def f1_cell(scenes: list[Scene], *predictions: Sequence[Pairs]) -> str:
    """The best edge F1 and the best component F1 among the predictions."""
    scores = [score_links(zip(scenes, pairs, strict=True)) for pairs in predictions]
    return f"{max(s.edge_f1 for s in scores):.3f} / {max(s.component_f1 for s in scores):.3f}"


def best_baseline(scenes: list[Scene], name: str, nearest_only: bool) -> str:
    measure, thresholds = DISTANCES[name]
    tables = [measure(scene.before, scene.after) for scene in scenes]
    for table in tables if nearest_only else ():
        rows, columns = (table.min(axis, keepdims=True, initial=np.inf) for axis in (1, 0))
        table[(table > rows) & (table > columns)] = np.inf
    predictions = (
        [frozenset(map(tuple, np.argwhere(table < threshold).tolist())) for table in tables]
        for threshold in thresholds
    )
    return f1_cell(scenes, *predictions)


def accuracy(folder: Path | None) -> None:
    sets = {
        name: read_scenes(folder / f"{name}-lesions.csv", folder / f"{name}-links.csv")
        for name in (("good", "poor") if folder else ())
    }
    synthetic = sets["Synthetic"] = [simulate_scene(seed) for seed in range(30)]
    sets["Synthetic, 4 mm error"] = [simulate_scene(seed, error_mm=4) for seed in range(30)]

    ours = [[match(s.before, s.after) for s in scenes] for scenes in sets.values()]
    cells = map(f1_cell, sets.values(), ([linked_pairs(m) for m in found] for found in ours))
    rows = [["MeaFormer's default", *cells]]
    for name, settings in PAPER_FORMS.items():
        matcher = partial(match_as_published, settings=settings)
        found = ([linked_pairs(matcher(s.before, s.after)) for s in ss] for ss in sets.values())
        rows.append([name, *map(f1_cell, sets.values(), found)])
    for nearest_only in (False, True):
        for name in DISTANCES:
            label = name + ", nearest only" * nearest_only
            rows.append([label, *(best_baseline(ss, name, nearest_only) for ss in sets.values())])
    print_tables({"Links": [["Edge F1 / component F1", *sets], *rows]})

    rows = []
    for name in ("MeaFormer", "UOT, full", "Distance", "Normalised distance"):
        counts = score_matcher(COMPARED[name], synthetic).confusion
        totals = (sum(counts[state, other] for other in Event) for state in STATES)
        rows.append([name, *map("{} of {}".format, (counts[s, s] for s in STATES), totals)])
    print_tables({"States": [["Synthetic: states called right", *STATES], *rows]})

    confidence, right = np.transpose(
        [
            (link.confidence, (link.source, link.target) in scene.links)
            for scenes, found in zip(sets.values(), ours, strict=True)
            for scene, matches in zip(scenes, found, strict=True)
            for link in matches
            if link.source is not None and link.target is not None
        ]
    )
    bands = np.digitize(confidence, [0.7, 0.9, 0.99])
    names = ("Under 0.7", "0.7 to 0.9", "0.9 to 0.99", "Over 0.99")
    rows = [
        [name, str(sum(bands == n)), f"{right[bands == n].mean():.1%}"]
        for n, name in enumerate(names)
    ]
    print_tables({"Confidence": [["Confidence", "Links", "Right"], *rows]})


def speed() -> None:
    rows = []
    for sites in (15, 470, 4500):
        scene = simulate_scene(0, sites, error_mm=4)
        ours, paper = (
            min(
                timeit.repeat(
                    partial(matcher, scene.before, scene.after),
                    number=1,
                    repeat=2 if sites > 1000 else 10,
                )
            )
            for matcher in (match, match_as_published)
        )
        size = f"{len(scene.before)} × {len(scene.after)}"
        rows.append([size, f"{ours * 1e3:.1f} ms", f"{paper * 1e3:.1f} ms", f"{paper / ours:.1f}×"])
    header = ["Lesions", "MeaFormer's default", "Paper's UOT on POT", "Ratio"]
    print_tables({"Matching two visits": [header, *rows]})


if __name__ == "__main__":
    if sys.argv[1:2] == ["accuracy"]:
        accuracy(Path(sys.argv[2]) if sys.argv[2:] else None)
    else:
        speed()
