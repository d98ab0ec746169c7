"""The server over HTTP at a site of the usual size, and at one of ten times that in every way.

The studies are a DICOM folder. A second server then reads the first one's DICOMweb as its archive.
"""

import datetime
import json
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from meaformer.cli._printing import print_tables
from meaformer.lib.core.evolution import Finding, Status, Visit
from meaformer.lib.core.region import Region
from meaformer.lib.io.images import read_image
from meaformer.lib.io.masks import encode_regions
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.dicom import write_series
from meaformer.lib.phantoms.patient import FIRST_DATE, TrueVisit, generate_patient
from meaformer.lib.store.reads import Origin, Provenance, Read, Scan
from meaformer.lib.store.store import Store
from meaformer.lib.tracking.lineage import links_from_pairs
from tests.server.cases import as_file
from tests.server.harness import Server, running_server

LABELS_A_READ = 10
STEP_MM = 3


@dataclass(frozen=True)
class Size:
    slices: int
    lesions: int
    visits: int
    series: int
    labels: int


USUAL, TEN_TIMES = Size(300, 10, 2, 1000, 5000), Size(3000, 100, 20, 10_000, 50_000)


def uid(kind: int, number: int) -> str:
    return f"2.25.{kind}{number:09d}"


def write_clones(
    folder: Path, first: Path, scans: dict[int, tuple[str, datetime.date, list[bytes]]]
) -> None:
    """Series of these pixels, made by patching the bytes of one file: far quicker than pydicom."""
    image = pydicom.dcmread(first)
    image.StudyInstanceUID, image.SeriesInstanceUID = uid(1, 0), uid(2, 0)
    image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = uid(3, 0) + "00000"
    image.PatientID, image.StudyDate = "PATIENT_", "19000101"
    image.ImagePositionPatient = ["0", "0", "99999.0"]
    header = as_file(image)[: -len(image.PixelData)]
    for number, (patient, date, slices) in scans.items():
        own = header.replace(b"PATIENT_", f"{patient:8}".encode())
        own = own.replace(b"19000101", f"{date:%Y%m%d}".encode())
        for kind in (1, 2):
            own = own.replace(uid(kind, 0).encode(), uid(kind, number).encode())
        (folder / str(number)).mkdir(parents=True)
        for k, pixels in enumerate(slices):
            named = own.replace(f"{uid(3, 0)}00000".encode(), f"{uid(3, number)}{k:05d}".encode())
            placed = named.replace(b"99999.0", f"{k * STEP_MM:07.1f}".encode())
            (folder / f"{number}/{k}.dcm").write_bytes(placed + pixels)


def template(folder: Path, shape_kji: tuple[int, int, int]) -> tuple[TrueVisit, Path, list[bytes]]:
    visit = generate_patient(shape_kji=shape_kji).visits[0]
    files = sorted(write_series(visit.volume, folder).iterdir())
    return visit, files[0], [pydicom.dcmread(file).PixelData for file in files]


def save_course(store: Store, folder: Path, size: Size) -> None:
    """A patient whose lesions are all saved at every visit, and then everyone else's labels."""
    geometry = read_image(folder / "2").geometry
    ball = np.linalg.norm(np.mgrid[-2:3, -4:5, -4:5] / [[[[2]]], [[[4]]], [[[4]]]], axis=0) <= 1
    corners = [
        (k, j, i) for k in range(5, 55, 7) for j in (80, 95, 110) for i in range(60, 130, 14)
    ]
    lesions = [measure_region(Region.from_mask(geometry, ball, x)) for x in corners[: size.lesions]]
    findings = [Finding(f"L{n}", Status.MEASURED, x.center_mm, x) for n, x in enumerate(lesions, 1)]

    def save(number: int, patient: str, findings: list[Finding], prior: str | None) -> None:
        visit = Visit(uid(2, number), date_of(number), STEP_MM, tuple(findings))
        provenance = {x.id: Provenance(Origin.ACCEPTED) for x in findings}
        links = links_from_pairs(1, {(x.id, x.id): 1.0 for x in findings if prior})
        store.save(Read(visit, provenance, links, prior), Scan(patient, geometry, 0))

    for number in range(2, 2 + size.visits):
        save(number, "COURSE", findings, uid(2, number - 1) if number > 2 else None)
    save(100, "100", findings[:LABELS_A_READ], None)
    with closing(sqlite3.connect(store.path)) as database, database:
        read = database.execute("SELECT * FROM reads ORDER BY id DESC").fetchone()
        labels = database.execute("SELECT * FROM findings WHERE read = ?", read[:1]).fetchall()
        for n in range(1, size.labels // LABELS_A_READ):
            row = (read[0] + n, uid(2, 100 + n), *read[2:4], str(100 + n), *read[5:])
            for table, rows in (("reads", [row]), ("findings", [(row[0], *x[1:]) for x in labels])):
                marks = ",".join("?" * len(rows[0]))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)


def date_of(number: int) -> datetime.date:
    return FIRST_DATE + datetime.timedelta(weeks=8 * min(number, 99))


def seconds(ask: Callable[[], Any], times: int = 1) -> float:
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        reply = ask()
        taken.append(time.perf_counter() - start)
        assert reply.ok and b'"error"' not in reply.content[:20], reply.text
    return statistics.median(taken)


def listing(server: Server) -> Iterator[tuple[str, float]]:
    yield "/datastore, the first", seconds(lambda: server.get("/datastore/"))
    yield "/datastore", seconds(lambda: server.get("/datastore/"), 3)
    yield "/datastore?output=all", seconds(lambda: server.get("/datastore/", output="all"), 3)
    yield "/info", seconds(lambda: server.get("/info/"), 5)
    yield "Next sample", seconds(lambda: server.request("POST", "/activelearning/random"), 5)


def long_series(
    server: Server, click: tuple[int, ...], label: bytes
) -> Iterator[tuple[str, float]]:
    image, series = uid(2, 1), f"/dicomweb/studies/{uid(1, 1)}/series/{uid(2, 1)}"

    def infer() -> Any:
        return server.infer(image, output="image", foreground=[click], result_extension=".nrrd")

    yield "First click", seconds(infer)
    yield "Later click", seconds(infer, 5)
    yield "Save from Slicer, with SEG and SR", seconds(lambda: server.save(image, label, "a.nrrd"))
    yield "OHIF: study list", seconds(lambda: server.get("/dicomweb/studies", limit=101), 3)
    yield "OHIF: series metadata", seconds(lambda: server.get(f"{series}/metadata"))
    frame = f"{series}/instances/{uid(3, 1)}00007/frames/1"
    yield "OHIF: one frame", seconds(lambda: server.get(frame), 5)


def long_course(server: Server, size: Size, point_mm: list[float]) -> Iterator[tuple[str, float]]:
    image = uid(2, 1 + size.visits)
    yield "Panel: open a saved visit", seconds(lambda: server.get("/reading/open", image=image))
    sheet = json.loads(server.get("/reading/open", image=image).text)["result"]["view"]["sheet"]

    def post(route: str, **body: Any) -> Callable[[], Any]:
        return lambda: server.request("POST", f"/reading/{route}", json={"sheet": sheet, **body})

    click = {"type": "prompt", "tool": "click", "points_mm": [point_mm]}
    yield "Panel: click", seconds(post("edit", action=click), 3)
    yield "Panel: save, with SEG and SR", seconds(post("save", based_on=None))
    yield "Panel: report", seconds(lambda: server.get("/reading/report", image=image))


def run(folder: Path, size: Size, large: Any, small: Any, tiny: Any) -> dict[str, float]:
    studies, workspace = folder / "ct", folder / "workspace"
    write_clones(studies, large[1], {1: ("LONG", FIRST_DATE, large[2] * (size.slices // 100))})
    visits = range(2, 2 + size.visits)
    write_clones(studies, small[1], {n: ("COURSE", date_of(n), small[2]) for n in visits})
    others = range(100, 100 + size.series)
    write_clones(studies, tiny[1], {n: (str(n), FIRST_DATE, tiny[2][:1]) for n in others})
    save_course(Store(workspace), studies, size)
    lesion, geometry = large[0].lesions["lung-grows"], read_image(studies / "1").geometry
    label = encode_regions([(replace(lesion.region, geometry=geometry), 1)], geometry, ".nrrd")
    point_mm = read_image(studies / "2").geometry.ijk_to_mm(
        small[0].lesions["lung-grows"].click_ijk
    )

    start = time.perf_counter()
    with running_server(studies, workspace):
        taken = {"First start, after imports": time.perf_counter() - start}
    start = time.perf_counter()
    with running_server(studies, workspace) as server:
        taken["Restart, after imports"] = time.perf_counter() - start
        taken |= listing(server)
        taken |= long_series(server, lesion.click_ijk, label)
        taken |= long_course(server, size, point_mm.tolist())
        with running_server(f"{server.url}/dicomweb", folder / "second") as second:
            taken |= {f"Over DICOMweb: {what}": s for what, s in listing(second)}
    return taken


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        shapes = (100, 512, 512), (64, 192, 192), (8, 32, 32)
        scans = [template(Path(name, str(shape[0])), shape) for shape in shapes]
        usual, large = (run(Path(name, f"of-{x.slices}"), x, *scans) for x in (USUAL, TEN_TIMES))
    rows = [
        [what, f"{s * 1000:,.0f} ms", f"{large[what] * 1000:,.0f} ms", f"{large[what] / s:.1f}×"]
        for what, s in usual.items()
    ]
    sizes = ", ".join(f"{count:,} {what}" for what, count in vars(TEN_TIMES).items())
    print_tables({f"Ten times is {sizes}": [["Request", "Usual", "Ten times", "Growth"], *rows]})


if __name__ == "__main__":
    main()
