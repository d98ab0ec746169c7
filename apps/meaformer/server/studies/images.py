"""What every source of studies offers."""

import datetime
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import MarkedAxes, Outline
from meaformer.server.errors import NotFoundError


@dataclass(frozen=True, repr=False)
class ImageInfo:
    """An image, without its pixels. It has no repr, which keeps it out of logs."""

    id: str
    stamp: str
    """Changes when the image does, as when more of a series arrives."""
    patient: str = ""
    study_uid: str = ""
    date: datetime.date | None = None
    time: str = ""
    description: str = ""
    file: Path | None = None

    @property
    def series_uid(self) -> str:
        """A DICOM image's id is this, or `UID:N` for one of several acquisitions in the series."""
        return self.id.partition(":")[0]


@dataclass(frozen=True)
class Marks:
    """What has been outlined or measured on an image outside this workspace."""

    outlines: list[Outline] = field(default_factory=list)
    axes: list[MarkedAxes] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Each object that could not be read, and why."""


class Studies(Protocol):
    def images(self) -> dict[str, ImageInfo]:
        """Every CT, by id."""

    def image(self, image: str) -> ImageInfo:
        """Look an id up. It is only ever compared with known ids, and never used as a path."""

    def load(self, info: ImageInfo) -> Volume: ...

    def marked(self, calipers: bool) -> set[str]:
        """The images that other tools have outlined on, or with `calipers` reported on."""

    def marks(self, info: ImageInfo, volume: Volume) -> Marks: ...


def unknown_image(image: str) -> NotFoundError:
    return NotFoundError(
        f"No CT has the id {image[:80]!r}. /datastore/?output=all lists the ids that there are."
    )
