"""Saves, read back from their rows."""

import dataclasses
import datetime
import json
import sqlite3
import threading

from cachetools import LRUCache

from meaformer.lib.core.evolution import Event, Link, Visit
from meaformer.lib.store import rows
from meaformer.lib.store.reads import Read, SavedRead, Scan, Version

CACHE_BYTES = 2**27


class Loader:
    """Each of a reader's actions looks at every earlier visit, and a save never changes."""

    def __init__(self) -> None:
        self._held: LRUCache[int, SavedRead] = LRUCache(CACHE_BYTES, _size_bytes)
        self._lock = threading.Lock()

    def __call__(self, database: sqlite3.Connection, row: sqlite3.Row) -> SavedRead:
        with self._lock:
            saved = self._held.get(row["id"])
        if saved:  # It may have reached the archive since.
            return dataclasses.replace(saved, version=row_to_version(row))
        saved = _load(database, row)
        with self._lock:
            self._held[row["id"]] = saved
        return saved


def _size_bytes(saved: SavedRead) -> int:
    masks = sum(x.lesion.region.voxels.nbytes for x in saved.read.visit.findings if x.lesion)
    return min(masks + 2**16 + 2**12 * len(saved.read.provenance), CACHE_BYTES)


def row_to_version(row: sqlite3.Row) -> Version:
    return Version(
        image=row["image"],
        number=row["version"],
        tag=row["tag"],
        patient=row["patient"],
        date=row["date"] and datetime.date.fromisoformat(row["date"]),
        prior=row["prior"],
        reader=row["reader"],
        saved_at=row["saved_at"],
        withdrawn=bool(row["withdrawn"]),
        archived=None if row["sent"] is None else bool(row["sent"]),
        archive_error=row["error"],
    )


def _load(database: sqlite3.Connection, row: sqlite3.Row) -> SavedRead:
    def parts(table: str) -> sqlite3.Cursor:
        return database.execute(f"SELECT * FROM {table} WHERE read = ? ORDER BY rowid", [row["id"]])

    version = row_to_version(row)
    grid = database.execute("SELECT geometry FROM grids WHERE digest = ?", [row["grid"]])
    geometry = rows.bytes_to_geometry(grid.fetchone()[0])
    findings = [rows.row_to_finding(finding, geometry) for finding in parts("findings")]
    visit = Visit(
        version.image,
        version.date,
        geometry.slice_thickness_mm,
        tuple(finding for finding, _ in findings),
        bool(row["new_lesions_searched"]),
        bool(row["non_targets_assessed"]),
    )
    links = tuple(
        Link(1, link["source"], link["target"], Event(link["event"]), link["confidence"])
        for link in parts("links")
    )
    provenance = {finding.id: provenance for finding, provenance in findings}
    return SavedRead(
        Read(visit, provenance, links, version.prior, version.reader),
        version,
        Scan(version.patient, geometry, row["fingerprint"]),
        row["response"] and json.loads(row["response"]),
    )
