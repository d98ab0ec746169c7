"""Tracking, response, the report and cohorts at the usual size and at ten times it.

python -m benchmarks.tracking_scale [WORD]     only the jobs whose name holds WORD

Each job is a new process. Linux only. It needs 5 GB of memory and 2 GB in the temporary folder.
"""

import datetime
import os
import pickle
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import cohort, response
from benchmarks.followup import COMMAND, click_options, run_cold
from meaformer import Geometry, Volume, generate_patient, track_to_folder
from meaformer.cli._printing import print_tables
from meaformer.lib.cohort.job import Settings, fingerprint
from meaformer.lib.cohort.patients import read_patients
from meaformer.lib.cohort.receipts import write_receipt
from meaformer.lib.core.evolution import EvolutionGraph, Finding, Status, Visit
from meaformer.lib.evaluation.matching_scenes import simulate_scene
from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.tables import write_table
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.phantoms.anatomy import organ_depth
from meaformer.lib.phantoms.courses import Course
from meaformer.lib.phantoms.patient import COARSE, FIRST_DATE
from meaformer.lib.response import Criteria, Protocol
from meaformer.lib.response.reads_table import read_histories
from meaformer.lib.response.results_table import assess_histories
from meaformer.lib.response.sdtm_writer import write_sdtm
from meaformer.lib.tracking.lineage import links_from_pairs

REPORT = """
import pickle, sys, meaformer
from meaformer.lib.report.page import write_report
with open(sys.argv[1], "rb") as file:
    graph, volume = pickle.load(file)
write_report(sys.argv[2], graph, meaformer.assess_graph(graph), lambda visit: volume)
"""


def lung_nodules(count):
    sites = np.array(list(product(range(-132, 133, 22), repeat=3)), float)
    sites = np.random.default_rng(0).permutation(sites[organ_depth("lung", *sites.T) > 7])
    return [Course(f"L{n + 1}", "lung", tuple(sites[n]), 11, 10) for n in range(count)]


def long_scan(folder, slices):
    """One chest at 512×512 and 0.6 mm, mirrored end to end; and clicks on its lesions."""
    visit = generate_patient(courses=lung_nodules(25)).visits[0]
    chest, spacing_mm = visit.volume.hu, visit.volume.geometry.spacing_ijk_mm
    step = 0.6 / spacing_mm[2]
    source = (len(chest) // 3 + np.arange(slices) * step).astype(int)
    source = np.r_[: len(chest), len(chest) - 1 : -1 : -1].take(source, mode="wrap")
    hu = chest.repeat(2, 1).repeat(2, 2)[source]
    geometry = Geometry.from_spacing(hu.shape, (*spacing_mm[:2] / 2, 0.6))
    write_image(Volume(hu, geometry), folder / "scan.nii")
    clicks = (lesion.click_ijk for lesion in visit.lesions.values())
    shown = [(2 * i, 2 * j, np.argmax(source == k) + 2) for i, j, k in clicks if k in source[:280]]
    return folder / "scan.nii", shown[:5]


def register(folder, slices):
    scan, _ = long_scan(folder, slices)
    write_table(folder / "points.csv", "xyz", [(100, 100, 100)])
    return COMMAND, "register", scan, scan, "--points", folder / "points.csv", "--out"


def track_slices(folder, slices):
    scan, clicks = long_scan(folder, slices)
    return COMMAND, "track", scan, scan, *click_options(clicks), "--out"


def written(folder, patient):
    """Each visit's scan, and its mask."""
    for n, visit in enumerate(patient.visits):
        write_image(visit.volume, folder / f"{n}.nii")
        write_mask(folder / f"{n}.nrrd", visit.label_map(), visit.volume.geometry)
        yield folder / f"{n}.nii", folder / f"{n}.nrrd"


def track_lesions(folder, count):
    patient = generate_patient(visits=2, courses=lung_nodules(count))
    scans, _ = zip(*written(folder, patient), strict=True)
    clicks = (lesion.click_ijk for lesion in patient.visits[0].lesions.values())
    return COMMAND, "track", *scans, *click_options(clicks), "--out"


def track_visits(folder, count):
    """A lesion goes at every fifth visit, and its place is checked at each later one."""
    courses = [replace(one, last_visit=5 * n) for n, one in enumerate(lung_nodules(5))]
    patient = generate_patient(visits=count, shape_kji=COARSE, courses=courses)
    scans, masks = zip(*written(folder, patient), strict=True)
    return COMMAND, "track", *scans, "--masks", *masks, "--out"


def report(folder, count):
    [visit] = generate_patient(courses=lung_nodules(count)).visits
    findings = tuple(
        Finding(name, Status.MEASURED, lesion.center_mm, measure_region(lesion.region))
        for name, lesion in visit.lesions.items()
    )
    dates = [FIRST_DATE + datetime.timedelta(weeks=6 * n) for n in range(20)]
    pairs = {(name, name): 1 for name in visit.lesions}
    graph = EvolutionGraph(
        tuple(Visit("", date, 2.5, findings) for date in dates),
        tuple(link for n in range(1, len(dates)) for link in links_from_pairs(n, pairs)),
    )
    (folder / "graph").write_bytes(pickle.dumps((graph, visit.volume)))
    return REPORT, folder / "graph"


def match(folder, count):
    scene = simulate_scene(0, count, error_mm=4)
    rows = (
        (patient, visit, n, *side.centers_mm[n].round(1), side.volumes_mm3[n].round())
        for patient in range(5)
        for visit, side in enumerate([scene.before, scene.after] * 10)
        for n in range(len(side))
    )
    write_table(folder / "list.csv", ("patient", "visit", "lesion", *"xyz", "volume_mm3"), rows)
    return COMMAND, "match", folder / "list.csv", "--out"


def reads(folder, patients):
    write_table(folder / "reads.csv", response.COLUMNS, response.reads(patients))
    return COMMAND, "response", folder / "reads.csv", "--out"


def sdtm(folder, patients):
    table = reads(folder, patients)[2]
    assessed = assess_histories(read_histories(table), table, Criteria.RECIST, Protocol())
    write_sdtm(folder, list(assessed), "trial")
    return COMMAND, "response", folder / "tr.csv", "--tu", folder / "tu.csv", "--out"


def resume(folder, count):
    """One patient's results stand for everyone's."""
    table, scans = folder / "patients.csv", cohort.write_patient(folder, 0)
    write_table(table, cohort.COLUMNS, ([n, *row[1:]] for n in range(count) for row in scans))
    patients = read_patients(table)
    tracked = track_to_folder(patients[0].studies, folder / "one")
    settings = Settings(None, Checkpoint.open().version, Criteria.RECIST, Protocol())
    for patient in patients:
        own = shutil.copytree(folder / "one", folder / "out" / patient.id, copy_function=os.link)
        write_receipt(own, fingerprint(patient, settings), tracked)
    return COMMAND, "cohort", table, "--out"


JOBS = {
    "`register`, slices of 512×512": (register, 300),
    "`track` five clicks, slices of 512×512": (track_slices, 300),
    "`track` a pair, clicked lesions": (track_lesions, 10),
    "`track` five masked lesions, visits": (track_visits, 2),
    "`write_report` of 20 visits, lesions": (report, 10),
    "`match` 5 patients of 20 visits, lesions": (match, 10),
    "`response` of 10 visits, patients": (reads, 300),
    "`response` from SDTM, patients": (sdtm, 200),
    "`cohort` with nothing to do, patients": (resume, 300),
}


def main(word=""):
    rows = [("Job", "Usual", "Time", "Peak", "Ten times", "Time", "Peak")]
    for name, (prepare, usual) in JOBS.items():
        if word in name:
            cells = []
            for size in (usual, 10 * usual):
                with TemporaryDirectory() as folder:
                    seconds, peak_gb = run_cold(*prepare(Path(folder), size), Path(folder, "out"))
                cells += [f"{size:,}", f"{seconds:.1f} s", f"{peak_gb:.2f} GB"]
            rows.append((name, *cells))
    print_tables({"From cold": rows})


if __name__ == "__main__":
    main(*sys.argv[1:])
