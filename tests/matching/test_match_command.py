import csv
import subprocess
import sys

import pytest

HEADER = "patient,visit,lesion,x,y,z,volume_mm3\n"
TWO_VISITS = "A,0,007,0,0,0,500\nA,1,b,1,0,0,600\n"


@pytest.fixture
def run(cli, tmp_path):
    def run(rows, *options, header=HEADER):
        (tmp_path / "list.csv").write_text(header + rows)
        return cli("match", tmp_path / "list.csv", "--out", tmp_path / "links.csv", *options)

    return run


def links(folder):
    header, *rows = csv.reader((folder / "links.csv").read_text().splitlines())
    assert header == ["patient", "visit", "from", "to", "event", "confidence"]
    assert all(0.5 <= float(row[5]) <= 1 for row in rows)
    return [",".join(row[:5]) for row in rows]


@pytest.mark.parametrize("method", ["default", "paper", "distance", "normalised-distance"])
def test_patients_and_visits_in_any_order(run, tmp_path, method):
    rows = "B,1,x,0,0,0,90\nA,2,c,2,0,0,700\nA,2,d,200,0,0,50\n" + TWO_VISITS + "B,0,x,0,0,1,99\n"
    assert run(rows, "--method", method).status == 0
    assert links(tmp_path) == [
        "B,1,x,x,persistent",
        "A,1,007,b,persistent",
        "A,2,b,c,persistent",
        "A,2,,d,new",
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("A,0,a,0,0,0,9\nA,1,,,,,\n", ["A,1,a,,disappeared"]),
        ("A,1,a,0,0,0,9\n", ["A,1,,a,new"]),
        ("A,0,a,0,0,0,9\nA,2,a,200,0,0,9\n", ["A,1,a,,disappeared", "A,2,,a,new"]),
        ("A,0,a,0,0,0,9\nA,1\nA,2,a,0,0,0,9\n", ["A,1,a,,disappeared", "A,2,,a,new"]),
        ("A,0\nA,1\n", []),
        ("", []),
    ],
)
def test_a_visit_with_no_lesions_is_ordinary(run, tmp_path, rows, expected):
    assert run(rows).status == 0
    assert links(tmp_path) == expected


def test_visits_counted_from_one_are_not_taken_for_new_lesions(run):
    assert "no patient has a visit 0" in run("A,1,a,0,0,0,9\nB,1,a,0,0,0,9\n").err


def test_a_patient_who_has_not_come_back_loses_no_lesions(run, tmp_path):
    assert "visit 0 alone" in run(TWO_VISITS + "B,0,a,0,0,0,9\n").out
    assert links(tmp_path) == ["A,1,007,b,persistent"]


def test_a_list_saved_by_a_european_spreadsheet(run, tmp_path):
    header = "Lesions\n\nPatient;Visit;Lesion;X;Y;Z;Volume (mm3)\n"
    assert run("A;0;a;0,5;0;0;500,25\n;;;;;;\nA;1;b;1,5;0;0;600\n", header=header).status == 0
    assert links(tmp_path) == ["A,1,a,b,persistent"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("A,1,b,5,5,5,20", "duplicate"),
        ("A,1.0,b,5,5,5,20", "duplicate"),
        ("A,1,c,nan,5,5,20", "x is empty or not a number"),
        ("A,1,c,5,inf,5,20", "y 'inf' is not a number"),
        ("A,1,c,5,5,1e200,20", "millimetres"),
        ("A,1,c,5,5,5,", "volume_mm3 is empty"),
        ("A,1,c,5,5,5,0", "above zero"),
        ("A,1,,5,5,5,20", "lesion is empty"),
        (",1,c,5,5,5,20", "patient is empty"),
        ("a,1,c,5,5,5,20", "letter case"),
        ("A,,c,5,5,5,20", "visit is empty"),
        ("A,1.5,c,5,5,5,20", "whole number"),
        ("A,-1,c,5,5,5,20", "whole number"),
        ("A,3,c,1,0,0,600", "visit 2 has no rows, yet"),
        ("A,12,c,5,5,5,20", "10 visits with no rows"),
        pytest.param("".join(f"B,0,{n},5,5,5,20\n" for n in range(5001)), "limit", id="too many"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(run, tmp_path, row, cause):
    outcome = run(TWO_VISITS + row)
    assert outcome.status == 2
    assert "line 4" in outcome.err and cause in outcome.err
    assert not (tmp_path / "links.csv").exists()


def test_the_list_is_never_overwritten(cli, tmp_path):
    (path := tmp_path / "list.csv").write_text(HEADER + TWO_VISITS)
    assert cli("match", path, "--out", path).status == 2
    assert path.read_text() == HEADER + TWO_VISITS


@pytest.mark.parametrize(("method", "unwanted"), [("default", "ot"), ("paper", "torch")])
def test_matching_loads_no_heavy_library(tmp_path, method, unwanted):
    (tmp_path / "list.csv").write_text(HEADER + TWO_VISITS)
    command = f"-X importtime -m meaformer match list.csv --out links.csv --method {method}"
    ran = subprocess.run(
        [sys.executable, *command.split()], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "numpy" in loaded and not loaded & {unwanted, "torch"}
