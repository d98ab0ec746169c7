"""Choosing labels by uncertainty against choosing them at random, over three seeds.

python -m benchmarks.active_learning LESIONS_FOLDER WORK_FOLDER

The shipped model has learnt all of train.csv, so the learner here is a novice that has seen only
generated lesions, at a site that outlines lung nodules with a margin. In each round a strategy adds
nodules from train.csv, and the novice is fine-tuned on all that it has chosen and scored on those
of dev.csv. Models stay in the work folder, so a stopped run resumes.
"""

import argparse
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.other_sites import SITES, real_cases, scores
from meaformer import InputError, Measurer
from meaformer.cli._printing import print_tables
from meaformer.lib.io.lesion_table import Case
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE
from meaformer.lib.network.presets import Step
from meaformer.lib.training import run
from meaformer.lib.training.choosing import Uncertainty, next_choice, uncertainty
from meaformer.lib.training.samples import samples_of
from meaformer.lib.training.schedule import Schedule

BUDGETS, SEEDS = (4, 8, 16), range(3)
POOL, BACKGROUNDS = 60, 300
NOVICE_UPDATES, UPDATES, RATE = 500, 60, 0.0012

Strategy = Callable[[Measurer, list[Case], list[Case], int], list[Case]]


@dataclass(frozen=True)
class Settings(run.Settings):
    generated_share: float = 0
    """At 1 the scans serve as backgrounds, and their labels are not learnt."""

    def schedule(self, step: Step, samples: int) -> Schedule:
        return replace(super().schedule(step, samples), generated_share=self.generated_share)


def trained(cases: Sequence[Case], out: Path, settings: run.Settings) -> Measurer:
    if not (out / DESCRIPTION_FILE).exists():
        samples = (sample for case in cases for sample in samples_of(case))
        run.train(samples, out, settings, lambda *told: None)
    return Measurer(out)


def at_random(model: Measurer, pool: list[Case], taken: list[Case], count: int) -> list[Case]:
    return pool[:count]


def by_uncertainty(model: Measurer, pool: list[Case], taken: list[Case], count: int) -> list[Case]:
    known: dict[Case, Uncertainty] = {}
    for case in pool:
        with suppress(InputError):
            known[case] = uncertainty(model, case.volume, case.click_ijk)
    taken = list(taken)
    while len(taken) < count:
        offered = [case for case in known if case not in taken]
        like = [known[case] for case in taken if case in known]
        taken.append(offered[next_choice([known[case] for case in offered], like)])
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesions", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    dev = real_cases(given.lesions / "dev.csv", lambda case: case.source == "lidc")
    dev = list(map(SITES["wide"], dev))
    known = real_cases(given.lesions / "train.csv", lambda case: case.source != "msd-lung")
    nodules = [case for case in known if case.source == "lidc"]
    pools = [list(map(SITES["wide"], random.Random(seed).sample(nodules, POOL))) for seed in SEEDS]
    novice = trained(
        random.Random(0).sample(known, BACKGROUNDS),
        given.work / "novice",
        Settings(updates=NOVICE_UPDATES, generated_share=1),
    )

    strategies: dict[str, Strategy] = {"random": at_random, "uncertainty": by_uncertainty}
    errors = defaultdict(list)
    before = 1 - scores(novice, dev).dice.mean()
    print(f"No labels: {before:.4f}", file=sys.stderr)
    last: dict[tuple[int, str], tuple[Measurer, list[Case]]] = {}
    for budget, seed, name in product(BUDGETS, SEEDS, strategies):
        model, taken = last.get((seed, name), (novice, []))
        taken = strategies[name](model, pools[seed], taken, budget)
        settings = Settings(start=novice.checkpoint, updates=UPDATES, learning_rate=RATE, seed=seed)
        model = trained(taken, given.work / f"{name}-{budget}-seed-{seed}", settings)
        last[seed, name] = model, taken
        errors[name, budget].append(1 - scores(model, dev).dice.mean())
        print(f"{name}, {budget} labels: {errors[name, budget][-1]:.4f}", file=sys.stderr)

    def cell(own: list[float]) -> str:
        return f"{np.mean(own):.3f} ({', '.join(f'{error:.3f}' for error in own)})"

    header = ["Strategy", "No labels", *(f"{budget} labels" for budget in BUDGETS)]
    rows = [
        [f"`{name}`", f"{before:.3f}", *(cell(errors[name, n]) for n in BUDGETS)]
        for name in strategies
    ]
    print_tables({"1 − Dice on the nodules of dev.csv: mean (each seed)": [header, *rows]})


if __name__ == "__main__":
    main()
