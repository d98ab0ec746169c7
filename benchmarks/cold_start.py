"""`meaformer measure` from a cold process: time and peak memory.

python -m benchmarks.cold_start IMAGE I,J,K
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from meaformer.cli._printing import print_tables

RUNS = 5


def run(arguments):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(image, click):
    measure = ["-m", "meaformer", "measure", image, "--click", click]
    read = (
        "import SimpleITK as s, sys; r = s.ImageSeriesReader();"
        "r.SetFileNames(r.GetGDCMSeriesFileNames(sys.argv[1])); r.Execute()"
    )
    rows = [["Process", "Seconds", "Peak MB"]]
    with TemporaryDirectory() as out:
        jobs = {
            "SimpleITK, only reading the series": ["-c", read, image],
            "meaformer measure": measure,
            "meaformer measure --out": [*measure, "--out", str(Path(out))],
        }
        for name, arguments in jobs.items():
            seconds, megabytes = zip(*(run(arguments) for _ in range(RUNS)), strict=True)
            rows.append([name, f"{statistics.median(seconds):.2f}", f"{max(megabytes):.0f}"])
    print_tables({f"The median of {RUNS} runs": rows})


if __name__ == "__main__":
    main(*sys.argv[1:])
