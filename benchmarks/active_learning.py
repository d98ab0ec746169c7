"""Choosing labels by uncertainty against choosing them at random, over three seeds.

python -m benchmarks.active_learning LESIONS_FOLDER [--updates N]

The shipped model has learnt train.csv as it is, so the site is its lung nodules as another kernel
shows them. Each choice of labels fine-tunes the shipped model, which is scored on dev.csv's nodules
under that kernel.
"""

import argparse
import random
import tempfile
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.other_sites import fine_tuned, real_cases, scores, with_kernel
from meaformer import InputError, Measurer
from meaformer.cli._printing import print_tables
from meaformer.lib.io.lesion_table import Case
from meaformer.lib.training.choosing import Uncertainty, next_choice, uncertainty
from meaformer.lib.training.run import Settings

POOL, BUDGETS, SEEDS = 100, (10, 20), range(3)


def by_uncertainty(measurer: Measurer, pool: list[Case]) -> list[Case]:
    offered: dict[Case, Uncertainty] = {}
    for case in pool:
        with suppress(InputError):
            offered[case] = uncertainty(measurer, case.volume, case.click_ijk)
    taken: dict[Case, Uncertainty] = {}
    while len(taken) < max(BUDGETS):
        case = list(offered)[next_choice(list(offered.values()), list(taken.values()))]
        taken[case] = offered.pop(case)
    return list(taken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesions", type=Path)
    parser.add_argument("--updates", type=int, default=40)
    parser.add_argument("--model", type=Path, help="in place of the shipped model")
    given = parser.parse_args()
    nodules, others = (
        list(map(with_kernel, real_cases(given.lesions / name, lambda x: x.source == "lidc")))
        for name in ("train.csv", "dev.csv")
    )
    shipped, errors = Measurer(given.model), {}
    for seed in SEEDS:
        pool = random.Random(seed).sample(nodules, POOL)
        orders = {"random": pool, "uncertainty": by_uncertainty(shipped, pool)}
        settings = Settings(start=shipped.checkpoint, updates=given.updates, seed=seed)
        for strategy, budget in product(orders, BUDGETS):
            with tempfile.TemporaryDirectory() as out:
                tuned = fine_tuned(orders[strategy][:budget], Path(out), settings)
            errors.setdefault((strategy, budget), []).append(1 - scores(tuned, others).dice.mean())
    rows = [
        [strategy, str(budget), f"{np.mean(own):.3f}", ", ".join(f"{x:.3f}" for x in own)]
        for (strategy, budget), own in errors.items()
    ]
    before = ["none", "0", f"{1 - scores(shipped, others).dice.mean():.3f}", ""]
    header = ["Strategy", "Labels", "1 − Dice", "Each seed"]
    print_tables({f"Active learning from {shipped.version}": [header, before, *rows]})


if __name__ == "__main__":
    main()
