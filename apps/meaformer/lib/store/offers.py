"""What the model answered to stock clients, which save voxels and not where those came from.

Without this, its own outline would pass for a reader's, and be used to judge its successor.
"""

import dataclasses
import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from meaformer.lib.core.evolution import Event, Finding, Link, Status, Visit
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.store import rows
from meaformer.lib.store.reads import Origin, Provenance, Read
from meaformer.lib.store.schema import connect, insert

KEPT_DAYS = 90
MOST_RECALLED = 2000
SAME_GRID_MM = 0.01


class Offer(NamedTuple):
    lesion: Lesion
    prompt: Mapping[str, Any]


class Offered(NamedTuple):
    lesions: list[Offer]
    """Every answer, oldest first."""
    follow_up: Read | None
    """The last that was proposed since the image was saved."""


class Offers:
    """`path` is a store's database, once that is open."""

    def __init__(self, path: Path) -> None:
        self._database, self._lock = connect(path), threading.Lock()
        # This outlasts a crash of the server, and no click waits for the disk.
        self._database.execute("PRAGMA synchronous = NORMAL")

    def add_lesion(self, image: str, lesion: Lesion, prompt: Mapping[str, Any]) -> None:
        finding = Finding("", Status.MEASURED, lesion.center_mm, lesion)
        with suppress(sqlite3.OperationalError), self._writing():  # A full disk stops no click.
            provenance = Provenance(Origin.PROPOSED, extra=prompt)
            self._add(image, lesion.region.geometry, finding, provenance, in_follow_up=False)

    def add_follow_up(self, read: Read, geometry: Geometry) -> None:
        image, links = read.visit.image, rows.to_json(list(map(dataclasses.astuple, read.links)))
        with self._writing():
            self._end_follow_up(image)
            insert(
                self._database, "follow_ups", {"image": image, "prior": read.prior, "links": links}
            )
            for finding in read.visit.findings:
                self._add(image, geometry, finding, read.provenance[finding.id], in_follow_up=True)

    def end_follow_up(self, image: str) -> None:
        """Its outlines are still known as the model's."""
        with self._writing():
            self._end_follow_up(image)

    def prior_of(self, image: str) -> str | None:
        """The baseline of the follow-up that was proposed since the image was saved."""
        with self._lock:
            query = "SELECT prior FROM follow_ups WHERE image = ?"
            row = self._database.execute(query, [image]).fetchone()
        return row["prior"] if row else None

    def on(self, image: str, geometry: Geometry) -> Offered:
        """Those that were made on the grid that the image has now."""
        with self._lock:
            query = "SELECT * FROM offers WHERE image = ? ORDER BY number DESC LIMIT ?"
            found = self._database.execute(query, [image, MOST_RECALLED]).fetchall()
            query = "SELECT prior, links FROM follow_ups WHERE image = ?"
            tracked = self._database.execute(query, [image]).fetchone()
        fitting = {
            grid
            for grid in {row["grid"] for row in found}
            if np.allclose(json.loads(grid), _grid(geometry), atol=SAME_GRID_MM)
        }
        lesions, proposed = [], {}
        for row in (row for row in reversed(found) if row["grid"] in fitting):
            finding, provenance = rows.row_to_finding(row, geometry)
            if finding.lesion:
                lesions.append(Offer(finding.lesion, provenance.extra))
            if row["in_follow_up"]:
                proposed[finding] = provenance
        if not (tracked and proposed):
            return Offered(lesions, None)
        links = tuple(
            Link(visit, source, target, Event(event), confidence)
            for visit, source, target, event, confidence in json.loads(tracked["links"])
        )
        visit = Visit(image, None, geometry.slice_thickness_mm, tuple(proposed))
        by_id = {finding.id: provenance for finding, provenance in proposed.items()}
        return Offered(lesions, Read(visit, by_id, links, tracked["prior"]))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._database as database:
            database.execute("BEGIN IMMEDIATE")
            expired = time.time() - KEPT_DAYS * 86400
            database.execute("DELETE FROM offers WHERE made_at < ?", [expired])
            yield

    def _add(
        self,
        image: str,
        geometry: Geometry,
        finding: Finding,
        provenance: Provenance,
        in_follow_up: bool,
    ) -> None:
        row = {"image": image, "made_at": time.time(), "in_follow_up": in_follow_up}
        row |= {"grid": json.dumps(_grid(geometry)), **rows.finding_to_row(finding, provenance)}
        insert(self._database, "offers", row)

    def _end_follow_up(self, image: str) -> None:
        self._database.execute("DELETE FROM follow_ups WHERE image = ?", [image])
        self._database.execute(
            "UPDATE offers SET in_follow_up = 0 WHERE image = ? AND in_follow_up", [image]
        )


def _grid(geometry: Geometry) -> list[float]:
    return [*geometry.shape_kji, *geometry.affine[:3].ravel().tolist()]
