"""A click's time through the server while it trains, against its usual time."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from meaformer import generate_patient
from meaformer.cli._printing import print_tables
from meaformer.lib.io.images import write_image
from tests.server.harness import running_server, wait_for

ROUNDS = 5
# Readers pause between clicks, and the training must be under way when the next one comes.
PAUSE_S = 0.1


def main() -> None:
    visit = generate_patient().visits[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_image(visit.volume, folder / "studies/scan.nii")
        with running_server(folder / "studies", folder / "workspace") as server:

            def clicks_ms() -> list[float]:
                times = []
                for lesion in [*visit.lesions.values()] * ROUNDS:
                    time.sleep(PAUSE_S)
                    started = time.perf_counter()
                    server.infer("scan", foreground=[lesion.click_ijk]).raise_for_status()
                    times.append(1000 * (time.perf_counter() - started))
                return times

            def done() -> float:
                state = server.get("/train/").json()
                assert state["status"] == "RUNNING", state
                return state["done"]

            server.save("scan", visit.label_map()).raise_for_status()
            clicks_ms()
            times = {"usual": clicks_ms()}
            server.request("POST", "/train/meaformer").raise_for_status()
            first = wait_for(lambda: time.sleep(0.5) or done(), "the first updates")
            times["while training"] = clicks_ms()
            assert done() > first, "The training got no time, so this shows nothing."
    usual = statistics.median(times["usual"])
    rows = [
        [when, *(f"{x:.0f}" for x in np.percentile(own, [50, 95])), f"{np.median(own) / usual:.2f}"]
        for when, own in times.items()
    ]
    print_tables({"A 3D click, in ms": [["When", "Median", "95th percentile", "Ratio"], *rows]})


if __name__ == "__main__":
    main()
