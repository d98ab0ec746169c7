"""Which file holds which DICOM instance. The index is a cache: the files can always rebuild it."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_choice import grouped
from meaformer.lib.io.dicom_files import Instance, read_instance
from meaformer.server.cache import LONG_LIST, RENEWING_SHARE
from meaformer.server.studies.archive import Attributes, json_key, text

STUDY_KEYWORDS = (
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
    "StudyDescription",
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyID",
)
SERIES_KEYWORDS = (
    "SeriesDate",
    "SeriesTime",
    "Modality",
    "SeriesDescription",
    "BodyPartExamined",
    "SeriesInstanceUID",
    "SeriesNumber",
)
# A folder this fresh may change again within its clock's tick, or hold a file still being copied.
SETTLING_S = 2
LOOK_AT_FOLDER_S = 2e-5
# After this long with no scan, a search waits for one, or it would miss the night's studies.
OVERDUE_S = 60
_DESCRIBED_TAGS = {
    int(json_key(x), 16) for x in ("SpecificCharacterSet", *STUDY_KEYWORDS, *SERIES_KEYWORDS)
}
_TABLES = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS files (
        folder BLOB, name BLOB, stamp TEXT, study TEXT, series TEXT, instance TEXT,
        PRIMARY KEY (folder, name));
    CREATE INDEX IF NOT EXISTS files_by_series ON files (series, study);
    CREATE INDEX IF NOT EXISTS files_by_instance ON files (instance);
    CREATE TABLE IF NOT EXISTS series (
        series TEXT, study TEXT, attributes TEXT, PRIMARY KEY (series, study));
"""


class FolderIndex:
    def __init__(self, roots: tuple[Path, ...], workspace: Path) -> None:
        self._roots, self._workspace = roots, workspace
        self._path = workspace / "dicom-index-1.sqlite"
        self._lock, self._scanning = threading.Lock(), threading.Lock()
        self._settled: dict[Path, tuple[int, list[Path]]] = {}
        self._groups: dict[str, dict[str, list[Attributes]]] = {}
        self._next_scan = time.monotonic()
        try:
            self._open()
        except sqlite3.DatabaseError:
            self._path.unlink()
            self._open()
        self._folders = self._folders_of("SELECT DISTINCT folder FROM files")
        self.refresh(now=not self._is_whole)

    def _open(self) -> None:
        self._database = sqlite3.connect(self._path, 60, check_same_thread=False)
        self._database.executescript(_TABLES)
        self._seen_version = None
        self._follow_other_writers()

    def _follow_other_writers(self) -> None:
        """The training process shares the index, and may be the first to take in a file."""
        with self._lock:
            (version,) = self._database.execute("PRAGMA data_version").fetchone()
            if version != self._seen_version:
                rows = self._database.execute("SELECT * FROM series")
                self._series = {(study, series): json.loads(x) for series, study, x in rows}
                self._seen_version, self._groups = version, {}

    def series(self, keyword: str = "", value: str = "") -> list[Attributes]:
        """Every series, or those whose attribute has exactly this value."""
        is_one = keyword == "SeriesInstanceUID"
        self.refresh(wait=not is_one and time.monotonic() > self._next_scan + OVERDUE_S)
        if is_one and self._is_large:
            # It may be about to be measured, so it does not wait for its turn.
            self.take_in(
                self._folders_of("SELECT DISTINCT folder FROM files WHERE series = ?", value)
            )
        with self._lock:
            if not keyword:
                return list(self._series.values())
            if keyword not in self._groups:
                self._groups[keyword] = grouped(self._series.values(), lambda x: text(x, keyword))
            return self._groups[keyword].get(value, [])

    def files(self, study: str, series: str, instance: str | None = None) -> dict[str, Path]:
        """A series' files by SOPInstanceUID. Of two copies, the older is used."""
        # The plus sign makes SQLite look up the instance, and not go through its series.
        where = (
            "+series = ? AND study = ? AND instance = ?" if instance else "series = ? AND study = ?"
        )
        query = f"SELECT instance, folder, name FROM files WHERE {where} ORDER BY rowid DESC"
        rows = self._rows(query, series, study, *filter(None, [instance]))
        return {uid: Path(os.fsdecode(folder), os.fsdecode(name)) for uid, folder, name in rows}

    def take_in(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            with suppress(OSError):
                self._scan(folder)
        self._follow_other_writers()

    def refresh(self, now: bool = False, wait: bool = False) -> None:
        """Take in the files that have come or gone. A large tree is scanned in the background."""
        if (now or time.monotonic() >= self._next_scan) and self._scanning.acquire(blocking=now):
            if self._is_large and not (now or wait):
                threading.Thread(target=self._scan_all, daemon=True).start()
            else:
                self._scan_all()

    @property
    def _is_whole(self) -> bool:
        """Whether a scan has ever reached its end."""
        return bool(self._rows("PRAGMA user_version")[0][0])

    @property
    def _is_large(self) -> bool:
        return len(self._folders) >= LONG_LIST

    def _scan_all(self) -> None:
        """Only changed folders are listed."""
        try:
            found, waiting = set(), list(self._roots)
            while waiting:
                with suppress(OSError):
                    folder = waiting.pop()
                    waiting += self._scan(folder)
                    found.add(folder)
            for folder in self._folders - found:
                self._settled.pop(folder, None)
                self._index(folder, {})
            self._folders = found
            self._follow_other_writers()
            if not self._is_whole:
                self._rows("PRAGMA user_version = 1")
            self._next_scan = time.monotonic() + len(found) * LOOK_AT_FOLDER_S / RENEWING_SHARE
        finally:
            self._scanning.release()

    def _scan(self, folder: Path) -> list[Path]:
        """Bring one folder's files up to date, and return its subfolders."""
        changed_ns = folder.stat().st_mtime_ns
        if folder in self._settled and self._settled[folder][0] == changed_ns:
            return self._settled[folder][1]
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        files = {os.fsencode(entry.name): entry.stat() for entry in entries if entry.is_file()}
        self._index(folder, {name: f"{x.st_size}/{x.st_mtime_ns}" for name, x in files.items()})
        inside = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
        inside = [path for path in inside if path != self._workspace and path not in self._roots]
        newest_ns = max([changed_ns, *(file.st_mtime_ns for file in files.values())])
        if abs(time.time() - newest_ns / 1e9) > SETTLING_S:
            self._settled[folder] = changed_ns, inside
        else:
            self._settled.pop(folder, None)
        return inside

    def _index(self, folder: Path, stamps: dict[bytes, str]) -> None:
        key = os.fsencode(folder)
        rows = self._rows("SELECT name, stamp, study, series FROM files WHERE folder = ?", key)
        stale = [row for row in rows if stamps.get(row[0]) != row[1]]
        fresh = stamps.keys() - {name for name, stamp, *_ in rows if stamps.get(name) == stamp}
        if not stale and not fresh:
            return
        added: list[tuple] = [
            (key, name, stamps[name], *_uids(folder / os.fsdecode(name))) for name in fresh
        ]
        with self._lock, self._database as database:
            gone = [(key, row[0]) for row in stale]
            database.executemany("DELETE FROM files WHERE folder = ? AND name = ?", gone)
            database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", added)
            touched = {row[2:4] for row in stale} | {row[3:5] for row in added}
            self._groups = {}
            for study, series in (uids for uids in touched if all(uids)):
                self._series.pop((study, series), None)
                database.execute(
                    "DELETE FROM series WHERE series = ? AND study = ?", [series, study]
                )
                if attributes := self._describe(study, series):
                    self._series[study, series] = attributes
                    row = [series, study, json.dumps(attributes)]
                    database.execute("INSERT INTO series VALUES (?, ?, ?)", row)

    def _describe(self, study: str, series: str) -> Attributes | None:
        rows = self._database.execute(
            "SELECT folder, name, instance FROM files WHERE series = ? AND study = ?",
            [series, study],
        ).fetchall()
        for folder, name, _ in rows:
            with suppress(InputError, OSError):
                header = Instance({}, "", Path(os.fsdecode(folder), os.fsdecode(name))).header()
                for tag in header.keys() - _DESCRIBED_TAGS:
                    del header[tag]
                header.NumberOfSeriesRelatedInstances = len({row[2] for row in rows})
                return header.to_json_dict(suppress_invalid_tags=True)
        return None

    def _folders_of(self, query: str, *values: str) -> set[Path]:
        return {Path(os.fsdecode(folder)) for (folder,) in self._rows(query, *values)}

    def _rows(self, query: str, *values: str | bytes) -> list[tuple]:
        with self._lock:
            return self._database.execute(query, values).fetchall()


def _uids(path: Path) -> tuple[str, ...]:
    """A file's study, series and instance. All are empty if it is not DICOM."""
    with suppress(InputError, OSError):
        if instance := read_instance(path):
            return tuple(
                instance.text(f"{level}InstanceUID") for level in ("Study", "Series", "SOP")
            )
    return "", "", ""
