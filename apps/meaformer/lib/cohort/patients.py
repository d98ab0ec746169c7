"""A PATIENTS table: one row for each scan."""

import datetime
import hashlib
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Description, Kind
from meaformer.lib.core.prompt import parse_numbers
from meaformer.lib.io import spellings
from meaformer.lib.io.tables import SPELLED_TWICE, Table, read_table
from meaformer.lib.io.voxel_headers import SUFFIXES
from meaformer.lib.tracking.studies import Study

_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}", re.I | re.A)
_KINDS = {"target": Kind.TARGET, "nontarget": Kind.NON_TARGET}
DESCRIBE_BASELINE = "Give kind, organ and node once, on the baseline's row."


@dataclass(frozen=True, eq=False, repr=False)
class Patient:
    """It has no repr, which keeps it out of a cluster's logs."""

    id: str
    folder_name: str
    studies: tuple[Study, ...] = ()
    descriptions: tuple[Description, ...] = ()
    """Of L1, L2 and so on."""
    described: tuple[Study, ...] = ()
    """Those whose rows give `descriptions`. Which is the baseline, only the images may tell."""
    same_patient: bool = False
    """The user vouches that the scans are of one patient."""
    problem: str = ""
    """Why their rows cannot be used."""


def read_patients(path: str | Path) -> list[Patient]:
    """The patients in the order of their ids. A bad row costs only its own patient."""
    table = read_table(
        path,
        ("patient", "image"),
        ("date", "mask", "click", "series", "kind", "organ", "node", "same_patient"),
        keep_bad_rows=True,
    )
    frame = table.frame
    if frame.empty or not table.given & {"mask", "click"}:
        raise InputError(f"{path} marks no lesion. Give a row for each scan, with mask or click.")
    if (empty := frame["patient"] == "").any():
        raise table.error(empty.idxmax(), "patient is empty. Fill it in on every row.")
    # Whether day or month comes first is a question for the whole table; a non-date is not.
    is_date = frame["date"].map(lambda text: bool(spellings.date_readings(text)))
    dates = replace(table, frame=frame[is_date]).dates("date").to_dict()
    rows: dict[str, dict[int, dict[str, str]]] = defaultdict(dict)
    for line, cells in frame.to_dict("index").items():
        rows[cells["patient"]][line] = {
            name: "" if text.lower() in spellings.NO_VALUE else text for name, text in cells.items()
        }
    alike = Counter(map(spellings.as_it_looks, rows))
    patients = []
    for name in sorted(rows):
        patient = Patient(name, _folder_name(name))
        try:
            if alike[spellings.as_it_looks(name)] > 1:
                raise table.error(min(rows[name]), SPELLED_TWICE)
            patients.append(_with_studies(patient, table, rows[name], dates))
        except InputError as error:
            patients.append(replace(patient, problem=str(error)))
    return patients


def _folder_name(patient: str) -> str:
    """The id itself where every file system takes it as a name, and otherwise a stand-in."""
    if _PLAIN_NAME.fullmatch(patient):
        return patient
    letters = "-".join(re.findall(r"[A-Za-z0-9]+", patient))[:40]
    return f"_{letters}-{hashlib.sha256(patient.encode()).hexdigest()[:12]}"


def _with_studies(
    patient: Patient, table: Table, rows: dict[int, dict[str, str]], dates: dict[int, datetime.date]
) -> Patient:
    studies: dict[int, Study] = {}
    described: dict[int, tuple[Description, ...]] = {}
    taken: set[datetime.date | None] = set()
    scans: set[object] = set()
    same_patient = False
    for line, cells in rows.items():
        try:
            if line in table.faults:
                raise InputError(table.faults[line])
            study = studies[line] = _study(table, cells, dates.get(line))
            if study.clicks and not study.date and (study.image, study.series) in scans:
                raise InputError("The scan has a row above. Join all its clicks there with ;")
            scans.add((study.image, study.series))
            if study.date and study.date in taken:
                raise InputError("The patient has two scans on this date. Keep one.")
            taken.add(study.date)
            described[line] = _descriptions(cells, 0 if study.mask else len(study.clicks))
            same_patient |= bool(_meaning("same_patient", cells["same_patient"] or "no"))
        except InputError as error:
            raise table.error(line, str(error)) from None
    if any(str(study.image).lower().endswith(SUFFIXES) for study in studies.values()):
        table.check_not_misnamed("date", "date")
    lines = list(rows) if None in taken else sorted(rows, key=dates.__getitem__)
    telling = [line for line in lines if described[line]]
    descriptions = described[telling[0]] if telling else ()
    for line in telling:
        if described[line] != descriptions:
            raise table.error(line, DESCRIBE_BASELINE)
    return replace(
        patient,
        studies=tuple(studies[line] for line in lines),
        descriptions=descriptions,
        described=tuple(studies[line] for line in telling),
        same_patient=same_patient,
    )


def _study(table: Table, cells: dict[str, str], date: datetime.date | None) -> Study:
    if not cells["image"]:
        raise InputError("image is empty. Name the scan.")
    if cells["date"] and not date:
        raise InputError(f"date {cells['date'][:60]!r} is not a date. Write it as YYYY-MM-DD.")
    points = [parse_numbers(text, 3, "click") for text in cells["click"].split(";") if text.strip()]
    return Study(
        _absolute(table.path_in(cells["image"])),
        tuple((round(i), round(j), round(k)) for i, j, k in points),
        _absolute(table.path_in(cells["mask"])) if cells["mask"] else None,
        date,
        cells["series"] or None,
    )


def _absolute(path: Path) -> Path:
    """A link keeps its own name, which tells the format where that of its target may not."""
    return Path(os.path.realpath(path.parent), path.name)


def _descriptions(cells: dict[str, str], clicks: int) -> tuple[Description, ...]:
    """The nth part of a cell is of lesion Ln: the nth click, or the mask's value n."""
    said: list[dict] = []
    for column in ("kind", "organ", "node"):
        parts = [part.strip() for part in cells[column].split(";")] if cells[column] else []
        if parts and clicks and len(parts) != clicks:
            raise InputError(f"There are {clicks} clicks, but {column} has {len(parts)} parts.")
        if parts and said and len(parts) != len(said):
            raise InputError(
                f"{column} has {len(parts)} parts, not {len(said)}. Give one a lesion."
            )
        said = said or [{} for _ in parts]
        for fields, part in zip(said, parts, strict=False):
            if part:
                fields[column] = part if column == "organ" else _meaning(column, part)
    return tuple(Description(**fields) for fields in said) if any(said) else ()


def _meaning(column: str, text: str) -> Kind | bool:
    meaning = (_KINDS if column == "kind" else spellings.YES_OR_NO).get(
        re.sub(r"[ _-]", "", text.lower()) if column == "kind" else text.lower()
    )
    if meaning is None:
        words = "target or non-target" if column == "kind" else "yes or no"
        raise InputError(f"{column} {text[:60]!r} is unknown. Write {words}.")
    return meaning
