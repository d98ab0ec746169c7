"""Every read ever saved in a workspace. Saving adds a version and never overwrites one."""

import dataclasses
import datetime
import hashlib
import json
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.store import rows
from meaformer.lib.store.identity import identify
from meaformer.lib.store.loading import Loader, row_to_version
from meaformer.lib.store.reads import (
    FINAL,
    UNEDITED,
    ConflictError,
    Label,
    Origin,
    Provenance,
    Read,
    SavedRead,
    Scan,
    Version,
)
from meaformer.lib.store.schema import insert, open_database, transaction


class Store:
    """Safe to use from many threads and processes at once."""

    def __init__(self, workspace: Path) -> None:
        workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = workspace / "store.sqlite"
        self._held = open_database(self.path)
        self._load = Loader()
        self._standing: dict[str, dict[str, bool]] = defaultdict(dict)
        self._standing_revision, self._lock = 0, threading.Lock()

    def save(
        self,
        read: Read,
        scan: Scan,
        *,
        tag: str = FINAL,
        based_on: int | None = None,
        response: Mapping[str, Any] | None = None,
        send: bool = False,
        withdrawn: bool = False,
    ) -> SavedRead:
        """Add a version, and with `send` put it in the outbox, in one transaction.

        `based_on` is the version that the reader started from, or 0 for none. If another reader
        has saved since, ConflictError lets this one look before hiding the other's work.
        """
        _check(read, scan)
        visit = read.visit
        grid = rows.geometry_to_bytes(scan.geometry)
        digest = hashlib.sha256(grid).hexdigest()
        with transaction(self.path, write=True) as database:
            last = _current(database, visit.image, tag)
            if based_on is not None and last and last["version"] != based_on:
                raise ConflictError(
                    f"{last['reader'] or 'Another reader'} saved version {last['version']} of "
                    "this image while you were reading it. Look at it, then save again."
                )
            read = _identified(database, read, tag)
            number = database.execute(
                "SELECT coalesce(max(version), 0) + 1 FROM reads WHERE image = ?", [visit.image]
            ).fetchone()[0]
            database.execute("INSERT OR IGNORE INTO grids VALUES (?, ?)", [digest, grid])
            columns = {
                "image": visit.image,
                "version": number,
                "tag": tag,
                "patient": scan.patient,
                "date": visit.date and visit.date.isoformat(),
                "prior": read.prior,
                "reader": read.reader,
                "saved_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
                "withdrawn": withdrawn,
                "grid": digest,
                "fingerprint": scan.fingerprint,
                "new_lesions_searched": visit.new_lesions_searched,
                "non_targets_assessed": visit.non_targets_assessed,
                "response": response and rows.to_json(response),
            }
            key = insert(database, "reads", columns)
            for finding in visit.findings:
                row = rows.finding_to_row(finding, read.provenance[finding.id])
                insert(database, "findings", {"read": key, **row})
            database.executemany(
                "INSERT INTO links VALUES (?, ?, ?, ?, ?)",
                [(key, x.source, x.target, x.event, float(x.confidence)) for x in read.links],
            )
            if send:
                insert(database, "outbox", {"read": key})
            saved = database.execute("SELECT * FROM versions WHERE id = ?", [key]).fetchone()
        return SavedRead(read, row_to_version(saved), scan, response)

    def withdraw(self, image: str, reader: str, tag: str = FINAL) -> None:
        """Take an image's label back, as one more version."""
        if saved := self.latest(image, tag):
            empty = Read(dataclasses.replace(saved.read.visit, findings=()), {}, reader=reader)
            self.save(empty, saved.scan, tag=tag, withdrawn=True)

    def identified(self, read: Read) -> Read:
        """`read` with the label values and tracking UIDs that saving it now would give."""
        with transaction(self.path) as database:
            return _identified(database, read, FINAL)

    def latest(self, image: str, tag: str = FINAL) -> SavedRead | None:
        with transaction(self.path) as database:
            row = _current(database, image, tag)
            return self._load(database, row) if row else None

    def before(self, version: Version) -> list[Read]:
        """That save's prior, and so on back to the baseline, as they stood when it was made."""
        query = """SELECT * FROM versions WHERE image = ? AND tag = ?
                   AND id < (SELECT id FROM reads WHERE image = ? AND version = ?)
                   ORDER BY id DESC LIMIT 1"""
        reads, prior = [], version.prior
        with transaction(self.path) as database:
            while prior:
                values = [prior, FINAL, version.image, version.number]
                if not (row := database.execute(query, values).fetchone()) or row["withdrawn"]:
                    break
                reads.append(self._load(database, row).read)
                prior = row["prior"]
        return reads

    def get(self, image: str, version: int) -> SavedRead | None:
        with transaction(self.path) as database:
            query = "SELECT * FROM versions WHERE image = ? AND version = ?"
            row = database.execute(query, [image, version]).fetchone()
            return self._load(database, row) if row else None

    def versions(self, image: str) -> list[Version]:
        """Every save of an image, oldest first."""
        return self._versions("versions WHERE image = ?", image)

    def current(self, patient: str | None = None) -> list[Version]:
        """The newest save of each image and tag, oldest first."""
        if patient is None:
            return self._versions("current")
        return self._versions("current WHERE patient = ?", patient)

    def revision(self) -> int:
        """A number that rises with each save."""
        with transaction(self.path) as database:
            return database.execute("SELECT coalesce(max(id), 0) FROM reads").fetchone()[0]

    def labelled(self, tag: str = FINAL) -> dict[str, bool]:
        """Each image that was ever saved, and whether its label stands or was withdrawn."""
        return self.labelled_by_tag().get(tag, {})

    def labelled_by_tag(self) -> dict[str, dict[str, bool]]:
        """Only the saves since the last call are read."""
        with self._lock, transaction(self.path) as database:
            query = "SELECT id, tag, image, withdrawn FROM reads WHERE id > ? ORDER BY id"
            for key, tag, image, withdrawn in database.execute(query, [self._standing_revision]):
                self._standing[tag][image], self._standing_revision = not withdrawn, key
            return {tag: images.copy() for tag, images in self._standing.items()}

    def outbox(self) -> list[Version]:
        """The saves that the archive does not have yet, oldest first."""
        return self._versions("versions WHERE id IN (SELECT read FROM outbox WHERE sent = 0)")

    def record_sending(self, version: Version, error: str | None) -> None:
        with transaction(self.path, write=True) as database:
            database.execute(
                """UPDATE outbox SET sent = ?, error = ?
                   WHERE read = (SELECT id FROM reads WHERE image = ? AND version = ?)""",
                [error is None, error, version.image, version.number],
            )

    def labels(self) -> list[Label]:
        """Each lesion that a reader now stands behind, oldest first, without reading a mask."""
        with transaction(self.path) as database:
            found = database.execute(
                """SELECT image, version, patient, findings.id, origin, model_version, saved_at
                   FROM current JOIN findings ON findings.read = current.id
                   WHERE tag = ? AND origin != ? AND status = 'measured' ORDER BY current.id""",
                [FINAL, Origin.PROPOSED],
            )
            return [Label(*row[:4], Origin(row[4]), *row[5:]) for row in found]  # type: ignore[call-arg]

    def lesion_ids(self, patient: str) -> set[str]:
        """Those in any of the patient's visits."""
        with transaction(self.path) as database:
            query = """SELECT DISTINCT findings.id FROM current JOIN findings ON read = current.id
                       WHERE patient = ? AND tag = ?"""
            return {name for (name,) in database.execute(query, [patient, FINAL])}

    def model_version(self, patient: str) -> str | None:
        """The model that measured this patient's latest unedited lesion, or else their latest."""
        with transaction(self.path) as database:
            row = database.execute(
                """SELECT model_version FROM current JOIN findings ON findings.read = current.id
                   WHERE patient = ? AND tag = ? AND model_version IS NOT NULL
                   ORDER BY origin IN (?, ?) DESC, current.id DESC LIMIT 1""",
                [patient, FINAL, *UNEDITED],
            ).fetchone()
        return row[0] if row else None

    def note(self, subject: str) -> dict[str, Any]:
        """JSON values kept about something, such as an image's scores. Notes have no history."""
        with transaction(self.path) as database:
            return _note(database, subject)

    def notes(self, prefix: str) -> dict[str, dict[str, Any]]:
        """The notes whose subject starts with `prefix`, by the rest of their subject."""
        with transaction(self.path) as database:
            query = "SELECT * FROM notes WHERE subject >= ?1 AND subject < ?1 || char(0x10FFFF)"
            found = database.execute(query, [prefix])
            return {subject.removeprefix(prefix): json.loads(note) for subject, note in found}

    def update_note(self, subject: str, values: Mapping[str, Any]) -> None:
        with transaction(self.path, write=True) as database:
            note = rows.to_json({**_note(database, subject), **values})
            database.execute("REPLACE INTO notes VALUES (?, ?)", [subject, note])

    def _versions(self, source: str, *values: str) -> list[Version]:
        with transaction(self.path) as database:
            found = database.execute(f"SELECT * FROM {source} ORDER BY id", values)
            return [row_to_version(row) for row in found]


def _check(read: Read, scan: Scan) -> None:
    ids = [finding.id for finding in read.visit.findings]
    if sorted(ids) != sorted(read.provenance):
        raise InputError("Give each lesion an id of its own, and say where each came from.")
    for finding in read.visit.findings:
        if finding.lesion and not finding.lesion.region.geometry.same_grid(scan.geometry):
            raise ConflictError(
                f"Lesion {finding.id} was outlined on another grid than the image now has. "
                "Open the image again."
            )


def _note(database: sqlite3.Connection, subject: str) -> dict[str, Any]:
    row = database.execute("SELECT note FROM notes WHERE subject = ?", [subject]).fetchone()
    return json.loads(row[0]) if row else {}


def _current(database: sqlite3.Connection, image: str, tag: str) -> sqlite3.Row | None:
    query = "SELECT * FROM current WHERE image = ? AND tag = ?"
    return database.execute(query, [image, tag]).fetchone()


def _identified(database: sqlite3.Connection, read: Read, tag: str) -> Read:
    def identities(row: sqlite3.Row | None) -> dict[str, Provenance]:
        query = "SELECT id, origin, label_value, tracking_uid FROM findings WHERE read = ?"
        found = database.execute(query, [row["id"]]).fetchall() if row else []
        return {name: Provenance(Origin(origin), value, uid) for name, origin, value, uid in found}

    earlier: dict[str, Provenance] = {}
    prior = read.prior
    while prior:
        if prior == read.visit.image:
            raise InputError("An image cannot follow itself, nor a study that follows it.")
        row = _current(database, prior, FINAL)
        earlier = identities(row) | earlier
        prior = row["prior"] if row else None
    return identify(read, earlier, identities(_current(database, read.visit.image, tag)))
