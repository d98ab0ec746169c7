import datetime
import os

import pytest

from meaformer.lib.cohort.job import Job, Settings, fingerprint, run_job
from meaformer.lib.cohort.patients import read_patients
from meaformer.lib.core.evolution import Description, Kind
from meaformer.lib.io.tables import write_table
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.phantoms.dicom import write_patient
from meaformer.lib.phantoms.patient import generate_patient
from meaformer.lib.response import Criteria, Protocol

TABLE = """patient,date,image,click,organ,node,kind
A,2024-03-14,a1.nii,,,,
A,2024-01-15,a0.nii,1 2 3; 4 5 6,Liver;,no;YES,;Non target
B,2024-01-15,b0.mhd,1 2 3,,,
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "patients.csv").write_text(text)
        return read_patients(tmp_path / "patients.csv")

    return read


def test_scans_are_put_in_order_with_what_was_said_of_each_click(read, tmp_path):
    patient, _ = read(TABLE)
    baseline, _ = patient.studies
    assert (baseline.image, baseline.date) == (tmp_path / "a0.nii", datetime.date(2024, 1, 15))
    assert baseline.clicks == ((1, 2, 3), (4, 5, 6))
    assert patient.descriptions == (
        Description(organ="Liver", node=False),
        Description(kind=Kind.NON_TARGET, node=True),
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2024-03-14", "soon", "line 2: date 'soon' is not a date"),
        ("2024-03-14", "2024-01-15", "line 3: The patient has two scans on this date"),
        ("a1.nii", "", "line 2: image is empty"),
        ("4 5 6", "4 5", "line 3: The click is"),
        ("1 2 3; 4 5 6", "1,2,3", "line 3: this row has more cells"),
        ("Liver;", "Liver", "line 3: There are 2 clicks, but organ has 1"),
        ("a1.nii,,,,", "a1.nii,7 8 9,,yes,", "line 2: Give kind, organ and node once"),
        ("YES", "maybe", "line 3: node 'maybe' is unknown"),
    ],
)
def test_a_bad_row_fails_only_its_patient(read, old, new, message):
    bad, good = read(TABLE.replace(old, new))
    assert message in bad.problem
    assert not good.problem


@pytest.mark.parametrize(("later", "baseline"), [("yes", ""), ("", "yes")])
def test_the_images_dates_say_which_row_may_describe_the_lesions(read, tmp_path, later, baseline):
    write_patient(generate_patient(visits=2, shape_kji=(4, 32, 32), courses=()), tmp_path)
    rows = f"A,visit-1,1 2 3,{later}\nA,visit-0,99 2 3,{baseline}"
    [patient] = read(f"patient,image,click,node\n{rows}")
    settings = Settings(None, Checkpoint.open().version, Criteria.RECIST, Protocol())
    problem = run_job(Job(patient, tmp_path / "out", settings, ""))
    assert ("on the baseline's row" if later else "99,2,3 is outside") in problem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,image,click\nA,a,1 2 3\nA,a,4 5 6", "line 3: The scan has a row above"),
        ("patient,image,click\nAb,a,1 2 3\nAB,b,", "only in letter case"),
        ("patient,Scan date,image,click\nA,2024-01-15,a.nii,1 2 3", "one named scan_date"),
        ("patient,image,mask,organ,node\nA,a,m,lung;neck,yes", "node has 1 parts, not 2"),
    ],
)
def test_rows_that_would_give_other_visits_than_were_meant_fail(read, text, message):
    assert all(message in patient.problem for patient in read(text))


def test_a_loop_of_links_does_not_refuse_the_table(read, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert len(read(TABLE.replace("a1.nii", "loop/a1.nii"))) == 2


def test_a_link_keeps_the_name_that_tells_its_format(read, tmp_path):
    (tmp_path / "a0.nii").symlink_to(tmp_path / "5f3a")
    assert read(TABLE)[0].studies[0].image.name == "a0.nii"


def test_ids_are_never_paths_and_never_share_a_folder(tmp_path):
    ids = [
        "..",
        "../x",
        "/etc/x",
        "a/b",
        "a\\b",
        "a-b",
        "CON",
        "index.html",
        "李",
        "x" * 300,
    ]
    write_table(
        tmp_path / "t.csv", ["patient", "image", "click"], [[id, "a", "1 2 3"] for id in ids]
    )
    names = {one.id: one.folder_name for one in read_patients(tmp_path / "t.csv")}
    assert len({name.lower() for name in names.values()}) == len(ids)
    assert all(len(name) < 80 and not set(name) & set("./\\") for name in names.values())
    assert [id for id in ids if names[id] == id] == ["a-b"]


def test_the_fingerprint_follows_every_input_and_nothing_else(read, tmp_path):
    def prints(text=TABLE, model="m1", criteria=Criteria.RECIST):
        return [fingerprint(one, Settings(None, model, criteria, Protocol())) for one in read(text)]

    (tmp_path / "b0.mhd").write_text("NDims = 3\nElementDataFile = voxels.raw\n")
    (tmp_path / "voxels.raw").write_bytes(b"1")
    a, b = prints()
    header, *rows = TABLE.splitlines()
    assert prints("\n".join([header, *reversed(rows)])) == [a, b]
    for old, new in (("4 5 6", "4 5 7"), ("03-14", "03-15"), ("Liver", "Lung")):
        changed_a, same_b = prints(TABLE.replace(old, new))
        assert (changed_a != a, same_b) == (True, b)
    assert not {a, b} & {*prints(model="m2"), *prints(criteria=Criteria.IRECIST)}
    (tmp_path / "voxels.raw").write_bytes(b"2")
    os.utime(tmp_path / "voxels.raw", (0, 0))
    assert [one == other for one, other in zip(prints(), (a, b), strict=True)] == [True, False]
