"""Every command meets a wrong argument, input or output with one line and status 2."""

import shlex
from contextlib import chdir

import pytest

CLICK = "--click 71,143,84"
COMMANDS = {
    f"measure INPUT {CLICK} --out FOLDER": "scan.nii",
    "measure --table INPUT --out FOLDER": "lesions.csv",
    "train --table INPUT --out FOLDER --updates 2": "lesions.csv",
    "evaluate --table INPUT --out FILE": "lesions.csv",
    "evaluate --tracking INPUT": "",
    "register scan.nii scan.nii --points INPUT --out FILE": "points.csv",
    "register scan.nii INPUT --points points.csv --out FILE": "",
    "match INPUT --out FILE": "list.csv",
    f"track scan.nii INPUT {CLICK} --out FOLDER": "scan.nii",
    "track scan.nii scan.nii --masks INPUT INPUT --out FOLDER": "",
    "response INPUT --out FILE": "reads.csv",
    "response reads.csv --tu INPUT --out FILE": "",
    "response INPUT --out responses.csv --sdtm FOLDER": "reads.csv",
    "cohort INPUT --out FOLDER": "patients.csv",
    f"measure scan.nii {CLICK} --model INPUT": "",
    "models use INPUT --workspace empty": "",
}
TABLES = {
    "points.csv": "x,y,z\n0,0,-300",
    "list.csv": "patient,visit,lesion,x,y,z,volume_mm3\np,0,a,0,0,0,9\np,1,a,0,0,0,9",
    "reads.csv": "patient,date,lesion,kind,diameter_mm\np,2024-01-15,a,target,20",
    "patients.csv": "patient,image,click\np,scan.nii,71 143 84\np,scan.nii,",
}


@pytest.fixture
def refused(cli, scan, tmp_path):
    for name in ("scan.nii", "labels.nii.gz", "lesions.csv"):
        (tmp_path / name).hardlink_to(scan[1] / name)
    for name, text in TABLES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "junk").write_bytes(bytes(range(256)))
    (tmp_path / "empty").mkdir()

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    def run(command, **places):
        words, before = [places.get(word, word) for word in shlex.split(command)], files()
        with chdir(tmp_path):
            done = cli(*words)
        assert (done.status, files()) == (2, before), done.err
        return done.err

    return run


@pytest.mark.parametrize("wrong", ["missing", "junk", "empty"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_wrong_input_is_named(refused, command, wrong):
    words = refused(command, INPUT=wrong, FILE="out.csv", FOLDER="out")
    assert ("empty" if command.startswith("models") else wrong) in words


@pytest.mark.parametrize(
    ("file", "folder", "words"),
    [("empty", "junk", "is a f"), ("junk/out.csv", "junk/out", "junk is a file")],
)
@pytest.mark.parametrize("command", [*filter(COMMANDS.get, COMMANDS), "demo --out FOLDER"])
def test_an_output_that_cannot_be_written_is_named(refused, command, file, folder, words):
    assert words in refused(command, INPUT=COMMANDS.get(command), FILE=file, FOLDER=folder)


@pytest.mark.parametrize("command", [x for x in COMMANDS if "FILE" in x and COMMANDS[x]])
def test_an_input_is_never_the_output(refused, command):
    assert COMMANDS[command] in refused(command, INPUT=COMMANDS[command], FILE=COMMANDS[command])


@pytest.mark.parametrize(
    "command",
    [
        *("measure", "train", "evaluate", "register", "match", "track", "response", "cohort"),
        *("serve", "models use", "mesure", "demo --port -1", "measure scan.nii --click a,b,c"),
        "measure scan.nii --click 1,1,nan",
        f"measure scan.nii {CLICK} --include {'9' * 5000}:1,1,1",
        "serve --studies missing",
    ],
    ids=lambda command: command[:50],
)
def test_wrong_arguments_are_refused(refused, command):
    assert refused(command)
