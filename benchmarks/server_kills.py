"""The server is killed 50 times while three readers save. Every acknowledged save must remain."""

import itertools
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests

from meaformer.cli._printing import print_tables
from meaformer.lib.phantoms.patient import generate_patient
from tests.server.cases import archived, dicom_case, saved_labels, unique_label
from tests.server.harness import Server, running_server, wait_for

READERS = 3


@dataclass
class Outcome:
    acknowledged: int
    lost: int
    stored: int
    """Also counts saves that were killed after they were stored and before they were answered."""
    segs: int
    reports: int


def run(folder: Path, kills: int = 50) -> Outcome:
    case = dicom_case(generate_patient(shape_kji=(16, 64, 64)).visits[0], folder / "ct", "P")
    numbers, seeded = itertools.count(), random.Random(0)
    acknowledged: list[tuple[int, int]] = []

    def keep_saving(server: Server) -> None:
        while True:
            number = next(numbers)
            try:
                reply = server.save(case.id, unique_label(case, number))
            except requests.RequestException:
                return
            acknowledged.append((number, reply.json()["version"]))

    for _ in range(kills):
        with ThreadPoolExecutor(READERS) as pool, running_server(case.path, folder / "w") as server:
            enough = len(acknowledged) + 1
            readers = [pool.submit(keep_saving, server) for _ in range(READERS)]
            wait_for(lambda enough=enough: len(acknowledged) >= enough, "a save")
            time.sleep(seeded.uniform(0, 0.2))
        for reader in readers:
            reader.result()

    with running_server(case.path, folder / "w") as server:
        stored = len(server.get("/datastore/label/info", label=case.id).json()["versions"])
        lost = sum(
            version > stored
            or not np.array_equal(
                saved_labels(server, case.id, folder, version=version), unique_label(case, number)
            )
            for number, version in acknowledged
        )
        wait_for(lambda: not server.get("/datastore/").json()["waiting_for_archive"], "the outbox")
        segs, reports = (archived(f"{server.url}/dicomweb", case.study, x) for x in ("SEG", "SR"))
    return Outcome(len(acknowledged), lost, stored, len(segs), len(reports))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        outcome = run(Path(name))
    header = ["Acknowledged saves", "Lost", "Stored", "SEGs", "SRs"]
    print_tables({"After 50 kills": [header, [str(count) for count in vars(outcome).values()]]})
    if outcome.lost or not outcome.stored == outcome.segs == outcome.reports:
        raise SystemExit("A save is missing from the store or the archive.")


if __name__ == "__main__":
    main()
