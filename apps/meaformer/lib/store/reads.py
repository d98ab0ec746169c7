"""What a reader saves for one image: its lesions, their links to the prior, and who said so."""

import datetime
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Finding, Link, Visit
from meaformer.lib.core.geometry import Geometry

FINAL = "final"
"""The tag of the reads that count. MONAI Label clients keep drafts under other tags."""

MAX_LABEL_VALUE = 255


class ConflictError(InputError):
    """What is saved no longer fits what the caller had in hand."""


class Origin(StrEnum):
    PROPOSED = "proposed"
    """The model's answer, which no reader has confirmed."""
    ACCEPTED = "accepted"
    EDITED = "edited"
    DRAWN = "drawn"
    """Outlined by a reader, here or in another tool, with no answer of the model to start from."""


UNEDITED = (Origin.PROPOSED, Origin.ACCEPTED)


@dataclass(frozen=True)
class Provenance:
    origin: Origin
    label_value: int = 0
    """Its value in a label map, shared by the parts of a split lesion. 0 asks for one."""
    tracking_uid: str = ""
    """One for all of the lesion's studies. Empty asks for one."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """JSON values of the client's own, such as its prompts."""


@dataclass(frozen=True, eq=False)
class Read:
    visit: Visit
    """Its `image` is the image's id."""
    provenance: Mapping[str, Provenance]
    """By finding id."""
    links: tuple[Link, ...] = ()
    """From the findings of `prior` to these. Their `visit` is not kept."""
    prior: str | None = None
    reader: str = ""

    @property
    def measured(self) -> list[Finding]:
        return [finding for finding in self.visit.findings if finding.lesion]

    @cached_property
    def digest(self) -> str:
        """Changes with whatever bears on a later visit, and not with a name, note or sign-off."""
        links = sorted((link.source or "", link.target or "") for link in self.links)
        said = self.visit.image, sorted(map(_substance, self.visit.findings)), links
        return hashlib.sha256(repr(said).encode()).hexdigest()

    def model_of(self, finding: Finding) -> str | None:
        """The model whose answer it is. One corrected by clicks alone still has its interval."""
        if (lesion := finding.lesion) and (
            self.provenance[finding.id].origin in UNEDITED
            or lesion.measurement.long_axis.interval_mm
        ):
            return lesion.model_version
        return None


def _substance(finding: Finding) -> str:
    said, lesion = finding.description, finding.lesion
    sizes = (lesion.long_axis_mm, lesion.short_axis_mm, *lesion.center_mm) if lesion else ()
    words = finding.id, finding.status, finding.state, said.kind, said.organ, said.node
    return " ".join([*map(str, words), *(f"{size_mm:.2f}" for size_mm in sizes)])


@dataclass(frozen=True, eq=False)
class Scan:
    """The image that a read was made on, as it was then."""

    patient: str
    geometry: Geometry
    fingerprint: int
    """Tells one scan from another that was later given the same name."""


@dataclass(frozen=True)
class Version:
    """One save, without its lesions."""

    image: str
    number: int
    """Counts an image's saves from 1."""
    tag: str
    patient: str
    date: datetime.date | None
    prior: str | None
    reader: str
    saved_at: str
    """UTC, in ISO 8601."""
    withdrawn: bool
    """This save took the image's label back. Earlier versions stay."""
    archived: bool | None
    """Whether the archive has its SEG and SR yet. None if there is nothing to send."""
    archive_error: str | None


@dataclass(frozen=True, eq=False)
class SavedRead:
    read: Read
    version: Version
    scan: Scan
    response: Mapping[str, Any] | None
    """The response at this visit, as it stood when the read was saved."""


@dataclass(frozen=True)
class Label:
    """A lesion that a reader accepted, edited or drew. `Store.get` gives its mask."""

    image: str
    version: int
    patient: str
    finding: str
    origin: Origin
    model_version: str | None
    saved_at: str
