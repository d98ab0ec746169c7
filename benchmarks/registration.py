"""Registration of a real lung pair against default itk-elastix, in one run.

python -m benchmarks.registration [--peer-python PYTHON_WITH_ITK_ELASTIX]
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from meaformer import read_image
from meaformer.cli._printing import print_tables
from meaformer.lib.tracking.registration import register
from tests.conftest import REAL_DATA

PAIR = REAL_DATA / "lung-pair"
IMAGES, LANDMARKS = [PAIR / "baseline.mha", PAIR / "followup.mha"], PAIR / "landmarks.csv"


def in_process(points_mm):
    baseline, followup = map(read_image, IMAGES)
    start = time.perf_counter()
    moved_mm = register(baseline, followup).to_followup(points_mm)
    return time.perf_counter() - start, moved_mm


def whole_command():
    with TemporaryDirectory() as folder:
        out = Path(folder, "moved.csv")
        arguments = ["register", *IMAGES, "--points", LANDMARKS, "--out", out]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "meaformer", *arguments], check=True, capture_output=True
        )
        seconds = time.perf_counter() - start
        return seconds, np.loadtxt(out, delimiter=",", skiprows=1, usecols=(0, 1, 2))


def elastix(python):
    script = Path(__file__).with_name("elastix_peer.py")
    printed = subprocess.check_output([python, "-P", script, *IMAGES, LANDMARKS], text=True)
    result = json.loads(printed.splitlines()[-1])
    return result["seconds"], np.array(result["moved"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    python = parser.parse_args().peer_python
    before_mm, after_mm = np.hsplit(np.loadtxt(LANDMARKS, delimiter=",", skiprows=1), 2)
    runs = {
        "`register()`": in_process(before_mm),
        "`meaformer register`, from cold": whole_command(),
        "itk-elastix, default maps, registration alone": elastix(python),
    }
    peer_seconds = list(runs.values())[-1][0]
    rows = [("Method", "Time", "Speed-up", "Mean error", "Median", "Largest")]
    for name, (seconds, moved_mm) in runs.items():
        errors = np.linalg.norm(moved_mm - after_mm, axis=1)
        figures = [f"{summary(errors):.2f} mm" for summary in (np.mean, np.median, np.max)]
        rows.append((name, f"{seconds:.1f} s", f"{peer_seconds / seconds:.1f}×", *figures))
    print_tables({f"A real lung pair, {len(before_mm)} landmarks": rows})


if __name__ == "__main__":
    main()
