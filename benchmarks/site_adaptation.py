"""What three minutes on 70 labels gain at a site that differs, and what they cost elsewhere.

python -m benchmarks.site_adaptation LESIONS_FOLDER [--site NAME ...] [--updates N]

The folder holds train.csv and dev.csv. A site's labels are lung nodules of train.csv, and its other
patients those of dev.csv, all altered in the same way.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from scipy import stats

from benchmarks.other_sites import SITES, real_cases, scores
from meaformer import Measurer
from meaformer.cli._printing import print_tables
from meaformer.lib.io.images import write_image
from meaformer.lib.io.lesion_table import Case
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.tables import write_table

LABELS = 70


def write_labels(cases: list[Case], folder: Path) -> Path:
    rows = []
    for case in cases:
        image, masks = f"{case.name}.nii", [f"{case.name}-{n}.nii" for n in range(len(case.masks))]
        write_image(case.volume, folder / image)
        for name, region in zip(masks, case.masks, strict=True):
            write_mask(folder / name, region.mask(), region.geometry)
        click = " ".join(map(str, case.click_ijk))
        rows.append([case.name, case.patient, image, click, ";".join(masks)])
    write_table(folder / "labels.csv", ["case", "patient", "image", "click", "mask"], rows)
    return folder / "labels.csv"


def adapted(labels: list[Case], options: list[str]) -> Measurer:
    with tempfile.TemporaryDirectory() as name:
        table, out = write_labels(labels, Path(name)), Path(name, "model")
        command = [sys.executable, "-m", "meaformer", "train", "--table", table, "--out", out]
        subprocess.run([*command, *options], stdout=subprocess.DEVNULL, check=True)
        return Measurer(out)


def on_site(before: pd.DataFrame, after: pd.DataFrame) -> list[str]:
    """The interval is from resampling patients."""
    gains = (after.dice - before.dice).groupby(before.patient)
    low, high = stats.bootstrap(
        (gains.sum(), gains.count()),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        random_state=0,
    ).confidence_interval
    old, new = before.dice.mean(), after.dice.mean()
    gain = f"{new - old:+.3f} ({low:+.3f} to {high:+.3f})"
    return [f"{old:.3f} to {new:.3f}", gain, f"{(1 - new) / (1 - old):.0%}"]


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
    parser.add_argument("--site", choices=SITES, nargs="+", default=["wide", "sharp"])
    parser.add_argument("--updates", help="in place of 3 minutes")
    given = parser.parse_args()
    length = ["--updates", given.updates] if given.updates else ["--minutes", "3"]
    shipped, dev = Measurer(), real_cases(given.lesions / "dev.csv")
    nodules = real_cases(given.lesions / "train.csv", lambda case: case.source == "lidc")
    labels = random.Random(0).sample(nodules, LABELS)
    rows = [["shipped model", "", "", "", "", *on_dev(shipped, dev)]]
    for site in given.site:
        tuned = adapted(list(map(SITES[site], labels)), ["--from", "shipped", *length])
        others = [SITES[site](case) for case in dev if case.source == "lidc"]
        gained = on_site(scores(shipped, others), scores(tuned, others))
        batches = sum(tuned.checkpoint.training["updates"].values())
        rows.append([f"`{site}`", str(batches), *gained, *on_dev(tuned, dev)])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    header = ["Site", "Batches", "Dice on its other patients", "Gain (95%)", "Of 1 − Dice, left"]
    header += ["dev: LIDC Dice", "DeepLesion long axis, mm", "MSD 3D Dice"]
    print_tables({f"Fine-tuning {shipped.version} on {LABELS} labels": [header, *rows]})


if __name__ == "__main__":
    main()
