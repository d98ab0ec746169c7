"""The workspace's database: its tables, and connections that are safe beside other writers."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from meaformer.lib.core.errors import InputError

FORMAT = 1
LOCK_WAIT_S = 60

_FINDING = """id TEXT NOT NULL, origin TEXT NOT NULL, label_value INTEGER NOT NULL,
    tracking_uid TEXT NOT NULL, model_version TEXT, status TEXT NOT NULL, long_axis_mm REAL,
    short_axis_mm REAL, volume_mm3 REAL, details TEXT NOT NULL, mask BLOB"""
_TABLES = [
    "CREATE TABLE grids (digest TEXT PRIMARY KEY, geometry BLOB NOT NULL)",
    """CREATE TABLE reads (
        id INTEGER PRIMARY KEY, image TEXT NOT NULL, version INTEGER NOT NULL, tag TEXT NOT NULL,
        patient TEXT NOT NULL, date TEXT, prior TEXT, reader TEXT NOT NULL, saved_at TEXT NOT NULL,
        withdrawn INTEGER NOT NULL, grid TEXT NOT NULL REFERENCES grids,
        fingerprint INTEGER NOT NULL, new_lesions_searched INTEGER NOT NULL,
        non_targets_assessed INTEGER NOT NULL, response TEXT, UNIQUE (image, version))""",
    "CREATE INDEX reads_by_patient ON reads (patient)",
    "CREATE INDEX reads_by_tag ON reads (image, tag)",
    f"""CREATE TABLE findings (
        read INTEGER NOT NULL REFERENCES reads, {_FINDING}, UNIQUE (read, id))""",
    """CREATE TABLE links (
        read INTEGER NOT NULL REFERENCES reads, source TEXT, target TEXT, event TEXT NOT NULL,
        confidence REAL NOT NULL)""",
    "CREATE INDEX links_by_read ON links (read)",
    """CREATE TABLE outbox (
        read INTEGER PRIMARY KEY REFERENCES reads, sent INTEGER NOT NULL DEFAULT 0, error TEXT)""",
    "CREATE TABLE notes (subject TEXT PRIMARY KEY, note TEXT NOT NULL)",
    """CREATE VIEW versions AS
        SELECT reads.*, sent, error FROM reads LEFT JOIN outbox ON outbox.read = reads.id""",
    """CREATE VIEW current AS
        SELECT * FROM versions AS this WHERE NOT withdrawn
        AND id = (SELECT max(id) FROM reads WHERE image = this.image AND tag = this.tag)""",
    *(
        f"""CREATE TRIGGER no_{change}_of_{table} BEFORE {change} ON {table}
            BEGIN SELECT RAISE(ABORT, 'Saved reads are never changed.'); END"""
        for table in ("reads", "findings", "links")
        for change in ("update", "delete")
    ),
]
# An older MeaFormer can ignore these, so they need no format of their own.
_ADDITIONS = [
    "CREATE INDEX IF NOT EXISTS unsent ON outbox (read) WHERE sent = 0",
    f"""CREATE TABLE IF NOT EXISTS offers (
        number INTEGER PRIMARY KEY, image TEXT NOT NULL, made_at REAL NOT NULL, grid TEXT NOT NULL,
        in_follow_up INTEGER NOT NULL, {_FINDING})""",
    "CREATE INDEX IF NOT EXISTS offers_by_image ON offers (image)",
    "CREATE INDEX IF NOT EXISTS offers_by_age ON offers (made_at)",
    "CREATE TABLE IF NOT EXISTS follow_ups (image TEXT PRIMARY KEY, prior TEXT, links TEXT)",
]


def connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, LOCK_WAIT_S, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    # A save is acknowledged only once it is on the disk.
    database.execute("PRAGMA synchronous = FULL")
    return database


@contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """A consistent view. Writers take turns, and never hold up a reader."""
    with closing(connect(path)) as database, database:
        database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield database


def insert(database: sqlite3.Connection, table: str, row: Mapping[str, Any]) -> int | None:
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return database.execute(statement, list(row.values())).lastrowid


def open_database(path: Path) -> sqlite3.Connection:
    """Create or check the tables. Holding the result spares each transaction a checkpoint."""
    try:
        held = connect(path)
        with transaction(path, write=True) as database:
            found = database.execute("PRAGMA user_version").fetchone()[0]
            if found > FORMAT:
                raise InputError(
                    f"{path} has format {found}, from a newer MeaFormer; this one reads format "
                    f"{FORMAT}. Upgrade MeaFormer, or choose another workspace."
                )
            if not found:
                for statement in [*_TABLES, f"PRAGMA user_version = {FORMAT}"]:
                    database.execute(statement)
            for statement in _ADDITIONS:
                database.execute(statement)
        held.execute("PRAGMA journal_mode = WAL")
        held.execute("SELECT 1 FROM reads LIMIT 1").fetchall()
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} cannot be opened ({error}). Restore it from a backup, or choose another "
            "workspace."
        ) from error
    return held
