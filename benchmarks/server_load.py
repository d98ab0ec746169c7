"""Eight clients make 1,000 mixed requests over 20 series, of which the cache holds a third.

No two series have the same voxels or grid, and no two saves the same label, so an answer that
belongs to another request shows.
"""

import dataclasses
import io
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pydicom

from meaformer import Geometry, Measurer, Volume
from meaformer.cli._printing import print_tables
from meaformer.lib.phantoms.patient import COARSE, generate_patient
from meaformer.server.studies.archive import split_parts
from tests.server.cases import Case, dicom_case, saved_labels, unique_label, voxels
from tests.server.harness import HAS_ORTHANC, Server, running_orthanc, running_server

LESIONS = ("lung-grows", "liver-shrinks")
MIX = {"click": 4, "save": 1, "info": 1, "search": 2, "image": 2}


@dataclasses.dataclass
class Outcome:
    errors: list[str]
    crossed: int
    seconds: float
    memory_mb: list[float]
    """After each request."""


def write_cases(folder: Path, count: int) -> list[Case]:
    visit = generate_patient(shape_kji=COARSE).visits[0]
    cases = []
    for n in range(count):
        hu = visit.volume.hu[: COARSE[0] - n % 3] + np.int16(n)
        affine = visit.volume.geometry.affine.copy()
        affine[:2, 3] += n / 10
        volume = Volume(hu, Geometry.from_affine(hu.shape, affine))
        cases.append(
            dicom_case(dataclasses.replace(visit, volume=volume), folder / str(n), f"P{n}")
        )
    return cases


def is_right(server: Server, kind: str, case: Case, number: int, expected: dict) -> bool:
    """Make one request, and say whether its answer is its own."""
    with tempfile.TemporaryDirectory() as name:
        if kind == "click":
            lesion = LESIONS[number % len(LESIONS)]
            reply = server.infer(case.id, output="image", foreground=[case.click(lesion)])
            reply.raise_for_status()
            Path(name, "mask.nii.gz").write_bytes(reply.content)
            mask = voxels(Path(name, "mask.nii.gz"))
            return np.array_equal(mask, expected[case.id, lesion].mask())
        if kind == "save":
            labels = unique_label(case, number)
            saved = server.save(case.id, labels).json()
            back = saved_labels(server, case.id, Path(name), version=saved["version"])
            return np.array_equal(back, labels)
    if kind == "search":
        found = server.get("/dicomweb/studies", PatientID=case.volume.dicom.patient_id).json()
        return [study["0020000D"]["Value"] for study in found] == [[case.study]]
    if kind == "image":
        k = number % len(case.volume.hu)
        uid = case.volume.dicom.headers[k].SOPInstanceUID
        reply = server.get(f"/dicomweb/studies/{case.study}/series/{case.id}/instances/{uid}")
        (file,) = split_parts(reply.headers["Content-Type"], [reply.content])
        return pydicom.dcmread(io.BytesIO(file)).SOPInstanceUID == uid
    return "error" not in server.get("/info/").json()["datastore"]


def run(folder: Path, clients: int = 8, requests: int = 1000, series: int = 20) -> Outcome:
    cases, measurer = write_cases(folder / "ct", series), Measurer()
    expected = {
        (case.id, name): measurer.measure(case.volume, case.click(name))
        for case in cases
        for name in LESIONS
    }
    seeded = random.Random(0)
    kinds = seeded.choices(list(MIX), list(MIX.values()), k=requests)
    plan = list(zip(kinds, seeded.choices(cases, k=requests), range(requests), strict=True))
    cache_mb = max(1, series * cases[0].volume.hu.nbytes // 3 >> 20)
    with ExitStack() as stack:
        studies = folder / "ct"
        if HAS_ORTHANC:
            orthanc = stack.enter_context(running_orthanc(folder / "orthanc"))
            orthanc.add(studies)
            studies = orthanc.url
        server = stack.enter_context(running_server(studies, folder / "w", "--cache-mb", cache_mb))
        process, outcome = psutil.Process(server.process.pid), Outcome([], 0, 0, [])

        def make(request: tuple[str, Case, int]) -> bool:
            try:
                return is_right(server, *request, expected)
            except Exception as error:
                outcome.errors.append(f"{request[0]}: {error!r}")
                return True
            finally:
                outcome.memory_mb.append(process.memory_info().rss / 2**20)

        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            outcome.crossed = list(pool.map(make, plan)).count(False)
        outcome.seconds = time.perf_counter() - start
    return outcome


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        outcome = run(Path(name))
    peaks = " / ".join(f"{part.max():.0f}" for part in np.array_split(outcome.memory_mb, 4))
    row = [len(outcome.memory_mb), len(outcome.errors), outcome.crossed, round(outcome.seconds)]
    header = ["Requests", "Errors", "Crossed", "Seconds", "Peak MiB in each quarter"]
    print_tables({"Eight clients at once": [header, [*map(str, row), peaks]]})
    if outcome.errors or outcome.crossed:
        raise SystemExit("\n".join(outcome.errors[:5]) or "Some answers were another request's.")


if __name__ == "__main__":
    main()
