"""`meaformer response` on whole trials, beside pandas merely reading and writing the same table."""

import datetime
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from meaformer.lib.io.tables import write_table

VISITS = 10
COLUMNS = ("patient", "date", "lesion", "kind", "organ", "node", "diameter_mm", "state")
TARGET_ORGANS = ("liver", "liver", "lung", "lung", "lymph node")
COPY = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2])"


def reads(patients: int) -> Iterator[tuple]:
    """Five targets and a non-target each, and a new lesion in some."""
    chance = random.Random(0)
    for patient in range(patients):
        sizes_mm = [chance.uniform(16, 50) for _ in TARGET_ORGANS]
        trend, new_from = chance.uniform(0.8, 1.08), chance.randrange(1, 3 * VISITS)
        start = datetime.date(2023, 1, 1) + datetime.timedelta(chance.randrange(700))
        for visit in range(VISITS):
            row = (f"P{patient:05d}", start + datetime.timedelta(weeks=6 * visit))
            for index, organ in enumerate(TARGET_ORGANS):
                size_mm = round(sizes_mm[index] * trend**visit * chance.uniform(0.95, 1.05), 1)
                node = "yes" if organ == "lymph node" else "no"
                yield *row, f"T{index}", "target", organ, node, size_mm, ""
            yield *row, "NT", "non-target", "bone", "no", "", "present"
            if visit >= new_from:
                yield *row, "NEW", "new", "lung", "no", 10 + visit, "present"


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    print("| Patients × visits | RECIST 1.1 | iRECIST | pandas copies the table |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder) / "reads.csv", Path(folder) / "responses.csv"
        for patients in (1_000, 5_000, 10_000):
            write_table(table, COLUMNS, reads(patients))
            command = ("-m", "meaformer", "response", table, "--out", out, "--criteria")
            times = [seconds(*command, criteria) for criteria in ("recist", "irecist")]
            times.append(seconds("-c", COPY, table, out))
            print(
                f"| {patients:,} × {VISITS} |", *(f"{each:.1f} s |" for each in times), flush=True
            )


if __name__ == "__main__":
    main()
