"""The follow-up search, from baseline clicks alone.

python -m benchmarks.followup            time and memory of `meaformer track` on a full-size pair
python -m benchmarks.followup accuracy   50 follow-ups simulated from two real series (minutes)
"""

import argparse
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import simulated_visits as simulated
from meaformer import Measurer, read_image
from meaformer.cli._printing import print_tables
from meaformer.lib.core.evolution import Finding, Status
from meaformer.lib.io.tables import read_table
from meaformer.lib.phantoms.dicom import write_patient
from meaformer.lib.phantoms.patient import FULL_SIZE, generate_patient
from meaformer.lib.tracking.followup import Prior, follow_up
from tests.conftest import REAL_DATA

SERIES = ("4d-lung-113", "hcc-006")
FOLLOWUPS_PER_BASELINE = 5
INSERTED = 8
WITHIN_MM = 3
SMALLEST_RADIUS_MM = 3
GROWTH = {"removed": (0, 0), "shrunk": (0.5, 0.85), "stable": (0.95, 1.05), "grown": (1.15, 1.6)}
GONE = (Status.NOT_FOUND, Status.DISAPPEARED)


def real_clicks_mm(name, volume):
    rows = read_table(REAL_DATA / "lesions/dev-series.csv", ("patient", "click")).frame
    clicks = rows.click[rows.patient == name]
    return [volume.geometry.ijk_to_mm(np.array(click.split(), int)) for click in clicks]


def outcomes(count, seed):
    """For each lesion of each follow-up: its kind, its finding, and the truth."""
    measurer, sources = Measurer(), []
    for name in SERIES:
        whole = read_image(REAL_DATA / "series" / name)
        body = simulated.cropped_to_body(whole)
        sources.append((body, simulated.organ_depths_mm(body), real_clicks_mm(name, whole)))
    for first in range(0, count, FOLLOWUPS_PER_BASELINE):
        rng = np.random.default_rng([seed, first])
        body, depths_mm, real_mm = sources[first // FOLLOWUPS_PER_BASELINE % len(sources)]
        blobs = simulated.draw_blobs(rng, body, depths_mm, INSERTED, real_mm)
        baseline = simulated.with_blobs(body, blobs)
        findings = []
        for n, point_mm in enumerate([blob.center_mm for blob in blobs] + real_mm):
            click = np.rint(body.geometry.mm_to_ijk(point_mm)).astype(int)
            lesion = measurer.measure(baseline, click=tuple(click))
            findings.append(Finding(f"L{n + 1}", Status.MEASURED, lesion.center_mm, lesion))
        for _ in range(min(FOLLOWUPS_PER_BASELINE, count - first)):
            yield from _one_followup(rng, body, blobs, Prior(baseline, findings), measurer)


def _one_followup(rng, body, blobs, prior, measurer):
    changes = rng.choice(list(GROWTH), len(blobs))
    later = [
        blob.scaled(max(rng.uniform(*GROWTH[change]), SMALLEST_RADIUS_MM / blob.radius_mm))
        for blob, change in zip(blobs, changes, strict=True)
    ]
    present = [blob for blob, change in zip(later, changes, strict=True) if change != "removed"]
    volume, motion = simulated.follow_up_of(rng, simulated.with_blobs(body, present))
    step = follow_up([prior], volume, measurer)
    found = {finding.id: finding for finding in step.findings}
    for n, earlier in enumerate(prior.findings):
        if n < len(blobs):
            change, organ, center_mm = changes[n], blobs[n].organ, blobs[n].center_mm
            reach_mm = 1.2 * max(blobs[n].radius_mm, later[n].radius_mm)
        else:
            change, organ, center_mm = "stable", "real", earlier.center_mm
            reach_mm = earlier.lesion.long_axis_mm / 2
        true_mm = motion.move_mm(center_mm)
        ends = true_mm + np.outer([-1, 1], [0, 0, reach_mm + simulated.SLICE_MM / 2])
        place = ("outside", "edge", "inside")[
            volume.geometry.contains_ijk(volume.geometry.mm_to_ijk(ends)).sum()
        ]
        heirs = [link.target for link in step.links if link.source == earlier.id and link.target]
        finding = found.get(earlier.id) or found[heirs[0]]
        growth = later[n].radius_mm / blobs[n].radius_mm if n < len(blobs) else 1
        yield place, change, organ, earlier, finding, len(heirs), true_mm, growth


def accuracy(count, seed):
    tally, size_errors = defaultdict(Counter), []
    for place, change, organ, earlier, finding, heirs, true_mm, growth in outcomes(count, seed):
        if place == "inside" and change == "removed":
            tally["Removed, and reported as not found"][finding.status is Status.NOT_FOUND] += 1
        elif place == "inside":
            hit = heirs == 1 and bool(np.linalg.norm(finding.center_mm - true_mm) <= WITHIN_MM)
            for row in ("", f": {change}", f": {organ}"):
                tally[f"Present, and found within {WITHIN_MM} mm{row}"][hit] += 1
            if hit:
                size_errors.append(
                    finding.lesion.long_axis_mm / earlier.lesion.long_axis_mm / growth
                )
        elif place == "outside":
            tally["Outside the scan, and reported gone"][finding.status in GONE] += 1
        elif change != "removed":
            tally["Present at the scan's edge, and reported gone"][finding.status in GONE] += 1
    rows = [
        (row, f"{counts[True]} of {counts.total()}", f"{counts[True] / counts.total():.1%}")
        for row, counts in sorted(tally.items())
    ]
    print_tables({f"{count} follow-ups": [("Lesions", "Count", "Share"), *rows]})
    low, middle, high = 100 * (np.percentile(size_errors, (5, 50, 95)) - 1)
    print(f"\nError in the long axis's change: median {middle:+.0f}%, ", end="")
    print(f"and {low:+.0f}% to {high:+.0f}% for nine lesions in ten.")


def _write_pair(folder):
    patient = generate_patient(visits=2, shape_kji=FULL_SIZE)
    clicks = [lesion.click_ijk for lesion in patient.visits[0].lesions.values()]
    return write_patient(patient, folder), clicks[:5]


# A child's peak memory includes its parent's at the fork, so the command reports its own.
_TRACK = """
import atexit, pathlib
from meaformer.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0]))
main()
"""


def speed():
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        images, clicks = pool.submit(_write_pair, Path(folder)).result()
        options = [f"--click={i},{j},{k}" for i, j, k in clicks]
        command = [
            sys.executable,
            "-c",
            _TRACK,
            "track",
            *images,
            *options,
            "--out",
            f"{folder}/out",
        ]
        start = time.perf_counter()
        peak_kb = int(subprocess.check_output(command, text=True).split()[-1])
        seconds = time.perf_counter() - start
    row = "512×512×300 DICOM pair, five clicks", f"{seconds:.1f} s", f"{peak_kb / 1e6:.2f} GB"
    print_tables({"`meaformer track`, from cold": [("Input", "Time", "Peak memory"), row]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=("speed", "accuracy"), default="speed")
    parser.add_argument("--follow-ups", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.check == "speed":
        speed()
    else:
        accuracy(arguments.follow_ups, arguments.seed)
