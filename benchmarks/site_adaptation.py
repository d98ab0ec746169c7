"""What fine-tuning on 70 labels gains at a site that differs, and what it costs elsewhere.

python -m benchmarks.site_adaptation LESIONS_FOLDER [--site NAME ...] [--updates N]

The folder holds train.csv and dev.csv. Each site trains as `train --from shipped --minutes 3` does.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.other_sites import fine_tuned, real_cases, scores, with_habit, with_kernel
from meaformer import Measurer, generate_patient
from meaformer.cli._printing import print_tables
from meaformer.lib.core.clicks import click_in
from meaformer.lib.io.lesion_table import Case
from meaformer.lib.training.run import Settings

LABELS = 70
SITES: dict[str, Callable[[Case], Case]] = {
    "habit": with_habit,
    "kernel": with_kernel,
    "habit-3d": with_habit,
}


def generated_cases(seeds: range) -> list[Case]:
    return [
        Case(name, str(seed), visit.volume, click_in(lesion.region, 0.7), masks=(lesion.region,))
        for seed in seeds
        for visit in generate_patient(seed).visits
        for name, lesion in visit.lesions.items()
    ]


def on_dev(measurer: Measurer, dev: list[Case]) -> list[str]:
    means = scores(measurer, dev).groupby("source")[["dice", "fused_long_error"]].mean()
    return [
        f"{means.dice['lidc']:.3f}",
        f"{means.fused_long_error['deeplesion']:.2f}",
        f"{means.dice['msd-lung']:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesions", type=Path)
    parser.add_argument("--site", choices=SITES, nargs="+", default=list(SITES))
    parser.add_argument("--updates", type=int, help="in place of 3 minutes")
    parser.add_argument("--model", type=Path, help="in place of the shipped model")
    given = parser.parse_args()
    shipped, dev = Measurer(given.model), real_cases(given.lesions / "dev.csv")
    length = {"updates": given.updates} if given.updates else {"minutes": 3}
    settings = Settings(start=shipped.checkpoint, **length)
    rows = [["shipped", "", "", "", *on_dev(shipped, dev)]]
    nodules = real_cases(given.lesions / "train.csv", lambda case: case.source == "lidc")
    for site in given.site:
        if site == "habit-3d":
            labels, others = generated_cases(range(LABELS // 7)), generated_cases(range(100, 103))
        else:
            labels = random.Random(0).sample(nodules, LABELS)
            others = [case for case in dev if case.source == "lidc"]
        labels, others = (list(map(SITES[site], cases)) for cases in (labels, others))
        with tempfile.TemporaryDirectory() as out:
            started = time.process_time()
            tuned = fine_tuned(labels, Path(out), settings)
            spent = time.process_time() - started
        before, after = (scores(model, others).dice.mean() for model in (shipped, tuned))
        left = f"{(1 - after) / (1 - before):.0%}"
        rows.append([site, f"{spent:.0f}", f"{before:.3f} to {after:.3f}", left])
        rows[-1] += on_dev(tuned, dev)
        print(*rows[-1], sep=" | ", file=sys.stderr)
    header = ["Site", "CPU s", "Dice on its other patients", "Of 1 − Dice, left"]
    header += ["dev: LIDC Dice", "DeepLesion long axis, mm", "MSD 3D Dice"]
    print_tables({f"Fine-tuning {shipped.version} on {LABELS} labels": [header, *rows]})


if __name__ == "__main__":
    main()
