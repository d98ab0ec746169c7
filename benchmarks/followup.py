"""The follow-up search.

python -m benchmarks.followup            time and memory of `meaformer track` on a full-size pair
python -m benchmarks.followup accuracy   50 follow-ups simulated from two real series (minutes)
"""

import argparse
import subprocess
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import simulated_visits as simulated
from meaformer import Measurer, read_image
from meaformer.cli._printing import print_tables
from meaformer.lib.core.evolution import Finding, Status
from meaformer.lib.io.tables import read_table
from meaformer.lib.measuring.masks import measure_region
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


@dataclass(frozen=True)
class Outcome:
    """One lesion at one follow-up."""

    place: str
    change: str
    organ: str
    true_mm: np.ndarray
    true_growth: float
    earlier: Finding
    finding: Finding
    heirs: int

    @property
    def is_right(self):
        if self.change == "removed":
            return self.finding.status is Status.NOT_FOUND
        apart_mm = np.linalg.norm(self.finding.center_mm - self.true_mm)
        return self.heirs == 1 and bool(apart_mm <= WITHIN_MM)

    @property
    def growth_error(self):
        growth = self.finding.lesion.long_axis_mm / self.earlier.lesion.long_axis_mm
        return growth / self.true_growth - 1


@cache
def _source(name):
    """The scan, where its organs are, and the clicks on its own lesions."""
    whole = read_image(REAL_DATA / "series" / name)
    body = simulated.cropped_to_body(whole)
    rows = read_table(REAL_DATA / "lesions/dev-series.csv", ("patient", "click")).frame
    clicks = [np.array(click.split(), int) for click in rows.click[rows.patient == name]]
    return body, simulated.organ_depths_mm(body), list(map(whole.geometry.ijk_to_mm, clicks))


def outcomes(count, seed, true_outlines=False):
    measurer = Measurer()
    for first in range(0, count, FOLLOWUPS_PER_BASELINE):
        rng = np.random.default_rng([seed, first])
        body, depths_mm, real_mm = _source(SERIES[first // FOLLOWUPS_PER_BASELINE % len(SERIES)])
        blobs = simulated.draw_blobs(rng, body, depths_mm, INSERTED, real_mm)
        baseline = simulated.with_blobs(body, blobs)
        findings = []
        for n, point_mm in enumerate([blob.center_mm for blob in blobs] + real_mm):
            if true_outlines and n < len(blobs):
                lesion = measure_region(simulated.true_region(blobs[n], body.geometry))
            else:
                click = np.rint(body.geometry.mm_to_ijk(point_mm))
                lesion = measurer.measure(baseline, click=click)
            findings.append(Finding(f"L{n + 1}", Status.MEASURED, lesion.center_mm, lesion))
        for _ in range(min(FOLLOWUPS_PER_BASELINE, count - first)):
            yield from _one_followup(rng, body, blobs, Prior(baseline, findings), measurer)


def _one_followup(rng, body, blobs, prior, measurer):
    changes = rng.choice(list(GROWTH), len(blobs))
    growths = [
        max(rng.uniform(*GROWTH[change]), SMALLEST_RADIUS_MM / blob.radius_mm)
        for blob, change in zip(blobs, changes, strict=True)
    ]
    present = [blobs[n].scaled(growths[n]) for n in np.flatnonzero(changes != "removed")]
    volume, motion = simulated.follow_up_of(rng, simulated.with_blobs(body, present))
    step = follow_up([prior], volume, measurer)
    found = {finding.id: finding for finding in step.findings}
    for n, earlier in enumerate(prior.findings):
        if n < len(blobs):
            change, organ, growth = changes[n], blobs[n].organ, growths[n]
            center_mm, reach_mm = blobs[n].center_mm, 1.2 * blobs[n].radius_mm * max(growth, 1)
        else:
            change, organ, growth = "stable", "real lesions", 1
            center_mm, reach_mm = earlier.center_mm, earlier.lesion.long_axis_mm / 2
        true_mm = motion.move_mm(center_mm)
        ends = true_mm + np.outer([-1, 1], [0, 0, reach_mm + simulated.SLICE_MM / 2])
        ends_shown = volume.geometry.contains_ijk(volume.geometry.mm_to_ijk(ends)).sum()
        place = ("outside", "edge", "inside")[ends_shown]
        heirs = [link.target for link in step.links if link.source == earlier.id and link.target]
        finding = found.get(earlier.id) or found[heirs[0]]
        yield Outcome(place, change, organ, true_mm, growth, earlier, finding, len(heirs))


def accuracy(count, seed, true_outlines):
    tally, growth_errors = defaultdict(Counter), []
    for one in outcomes(count, seed, true_outlines):
        gone = one.finding.status in GONE
        if one.place == "inside" and one.change == "removed":
            tally["Removed, and reported as not found"][one.is_right] += 1
        elif one.place == "inside":
            for row in ("", f": {one.change}", f": {one.organ}"):
                tally[f"Present, and found within {WITHIN_MM} mm{row}"][one.is_right] += 1
            tally["Present, and reported gone"][gone] += 1
            if one.is_right:
                growth_errors.append(one.growth_error)
        elif one.place == "outside":
            tally["Outside the scan, and reported gone"][gone] += 1
        elif one.change != "removed":
            tally["Present at the scan's edge, and reported gone"][gone] += 1
    rows = [
        (row, f"{counts[True]} of {counts.total()}", f"{counts[True] / counts.total():.1%}")
        for row, counts in sorted(tally.items())
    ]
    print_tables({f"{count} follow-ups": [("Lesions", "Count", "Share"), *rows]})
    low, middle, high = 100 * np.percentile(growth_errors, (5, 50, 95))
    print(f"\nError in the long axis's change: median {middle:+.0f}%, ", end="")
    print(f"and {low:+.0f}% to {high:+.0f}% for nine lesions in ten.")


def click_options(clicks):
    return [f"--click={i},{j},{k}" for i, j, k in clicks]


COMMAND = "from meaformer.cli import main; main()"
# A child's peak memory includes its parent's at the fork, so the child reports its own.
_TELL_PEAK = """
import atexit, pathlib
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0]))
"""


def run_cold(code, *arguments):
    """The seconds and the peak gigabytes of a new Python process."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", _TELL_PEAK + code, *arguments])
    return time.perf_counter() - start, int(printed.split()[-1]) / 1e6


def speed():
    patient = generate_patient(visits=2, shape_kji=FULL_SIZE)
    clicks = [lesion.click_ijk for lesion in patient.visits[0].lesions.values()]
    with TemporaryDirectory() as folder:
        arguments = *write_patient(patient, Path(folder)), *click_options(clicks[:5])
        seconds, peak_gb = run_cold(COMMAND, "track", *arguments, "--out", f"{folder}/out")
    row = "512×512×300 DICOM pair, five clicks", f"{seconds:.1f} s", f"{peak_gb:.2f} GB"
    print_tables({"`meaformer track`, from cold": [("Input", "Time", "Peak memory"), row]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=("speed", "accuracy"), default="speed")
    parser.add_argument("--follow-ups", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--true-outlines",
        action="store_true",
        help="start from the inserted lesions' true masks, which scores the search alone",
    )
    arguments = parser.parse_args()
    if arguments.check == "speed":
        speed()
    else:
        accuracy(arguments.follow_ups, arguments.seed, arguments.true_outlines)
