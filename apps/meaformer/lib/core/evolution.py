"""A patient's lesions over all visits, and the links between them."""

import datetime
from dataclasses import dataclass
from enum import StrEnum

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Lesion


class Event(StrEnum):
    PERSISTENT = "persistent"
    NEW = "new"
    DISAPPEARED = "disappeared"
    MERGED = "merged"
    SPLIT = "split"
    COMPLEX = "complex"


class Status(StrEnum):
    MEASURED = "measured"
    NOT_FOUND = "not_found"
    """Looked for and not seen. Only a reader can say that it is gone."""
    DISAPPEARED = "disappeared"
    NOT_ASSESSED = "not_assessed"
    """Outside the scan, or not evaluable."""


class Kind(StrEnum):
    TARGET = "target"
    NON_TARGET = "non-target"
    NEW = "new"


@dataclass(frozen=True)
class Description:
    """What the user said of a lesion. None means that they did not say."""

    name: str | None = None
    kind: Kind | None = None
    organ: str | None = None
    node: bool | None = None


@dataclass(frozen=True, eq=False)
class Finding:
    """One lesion at one visit."""

    id: str
    status: Status
    center_mm: Floats
    """In this visit's frame: where the lesion is, or where it was looked for."""
    lesion: Lesion | None = None
    """Present exactly when `status` is measured."""
    description: Description = Description()
    state: str | None = None
    """A reader's word on it, spelled as in the `state` column of a table of reads."""
    note: str | None = None
    """Why the tracker gave this status, or what a reader should check, in words."""
    given_value: int | None = None
    """Its value in the mask that the user supplied for this visit."""


@dataclass(frozen=True, eq=False)
class Visit:
    image: str
    date: datetime.date | None
    slice_thickness_mm: float
    findings: tuple[Finding, ...]
    new_lesions_searched: bool = False
    non_targets_assessed: bool = False
    to_settle: tuple[str, ...] = ()
    """What keeps its response and all later ones provisional, whoever has signed them."""


@dataclass(frozen=True)
class Link:
    visit: int
    """The index of the later visit."""
    source: str | None
    """The lesion's id before, or None for a new lesion."""
    target: str | None
    """Its id at `visit`, or None for one that disappeared."""
    event: Event
    confidence: float


@dataclass(frozen=True, eq=False)
class EvolutionGraph:
    visits: tuple[Visit, ...]
    links: tuple[Link, ...]
