"""A reading in progress, as the browser holds it and sends it back with each action."""

import math
from dataclasses import asdict
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Description, Finding, Kind, Status
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Caliper, Flag, Lesion, Measurement
from meaformer.lib.core.region import Region
from meaformer.lib.io.limits import MAX_SIDE
from meaformer.lib.store.reads import MAX_LABEL_VALUE, Origin

MAX_CORRECTIONS = 100

Millimetres = Annotated[float, Field(gt=-1e6, lt=1e6)]
Point = tuple[Millimetres, Millimetres, Millimetres]
Share = Annotated[float, Field(ge=0, le=1.000001)]
Id = Annotated[str, Field(pattern=r"^[!-~]{1,100}$")]


def point(xyz: np.ndarray) -> Point:
    x, y, z = xyz.tolist()
    return x, y, z


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_max_length=2000)

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Axis(Model):
    ends_mm: tuple[Point, Point]
    interval_mm: tuple[Millimetres, Millimetres] | None = None

    @classmethod
    def of(cls, caliper: Caliper) -> Self:
        return cls(ends_mm=caliper.ends_mm.tolist(), interval_mm=caliper.interval_mm)

    def caliper(self) -> Caliper:
        return Caliper(np.array(self.ends_mm), self.interval_mm)


class Outline(Model):
    """A `Lesion`. Its box is cut into runs of voxels that are in turn outside and inside it."""

    corner_kji: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    shape_kji: tuple[PositiveInt, PositiveInt, PositiveInt]
    runs: list[NonNegativeInt]
    long_axis: Axis
    short_axis: Axis
    slice: int = Field(ge=0, le=MAX_SIDE)
    confidence: Share
    flags: tuple[Flag, ...]
    model_version: Id | None

    @classmethod
    def of(cls, lesion: Lesion) -> Self:
        voxels = lesion.region.voxels
        changes = np.flatnonzero(np.diff(voxels.ravel(), prepend=False))
        return cls.model_validate(
            {
                "corner_kji": lesion.region.corner_kji,
                "shape_kji": voxels.shape,
                "runs": np.diff(changes, prepend=0, append=voxels.size).tolist(),
                "long_axis": Axis.of(lesion.measurement.long_axis),
                "short_axis": Axis.of(lesion.measurement.short_axis),
                "slice": lesion.slice,
                "confidence": lesion.confidence,
                "flags": lesion.flags,
                "model_version": lesion.model_version,
            }
        )

    def lesion(self, geometry: Geometry) -> Lesion:
        box = zip(self.corner_kji, self.shape_kji, geometry.shape_kji, strict=True)
        inside = all(start + size <= limit for start, size, limit in box)
        if not inside or sum(self.runs) != math.prod(self.shape_kji):
            raise InputError("An outline does not fit this series. Revert, and measure it again.")
        voxels = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs).reshape(self.shape_kji)
        axes = self.long_axis.caliper(), self.short_axis.caliper()
        return Lesion(
            Region.from_mask(geometry, voxels, self.corner_kji),
            Measurement(*axes, self.slice, self.confidence, self.flags),
            self.model_version,
        )


class Prompt(Model):
    """What the reader gave the model for one lesion, in LPS millimetres."""

    click: Point | None = None
    box: tuple[Point, Point] | None = None
    line: tuple[Point, Point] | None = None
    include: tuple[Point, ...] = Field(default=(), max_length=MAX_CORRECTIONS)
    exclude: tuple[Point, ...] = Field(default=(), max_length=MAX_CORRECTIONS)


class Entry(Model):
    """A `Finding`, with its links and how it came to be."""

    id: Id
    status: Status
    center_mm: Point
    outline: Outline | None = None
    name: str | None = None
    kind: Kind | None = None
    organ: str | None = None
    node: bool | None = None
    state: str | None = None
    note: str | None = None
    parents: tuple[Id, ...] = Field(default=(), max_length=MAX_LABEL_VALUE)
    """Its ids at the prior visit. Empty at baseline and for a new lesion."""
    link_confidence: Share = 1.0
    origin: Origin = Origin.ACCEPTED
    prompt: Prompt = Prompt()
    own_calipers: bool = False
    """The reader dragged them, so they and the mask may differ."""

    @property
    def pending(self) -> bool:
        return self.origin is Origin.PROPOSED

    def accepted(self) -> Self:
        return self.but(origin=Origin.ACCEPTED if self.pending else self.origin, note=None)

    @classmethod
    def of(cls, finding: Finding, **more: object) -> Self:
        return cls.model_validate(
            {
                "id": finding.id,
                "status": finding.status,
                "center_mm": finding.center_mm.tolist(),
                "outline": finding.lesion and Outline.of(finding.lesion),
                "state": finding.state,
                "note": finding.note,
                **asdict(finding.description),
                **more,
            }
        )

    def finding(self, lesion: Lesion | None) -> Finding:
        if (lesion is None) == (self.status is Status.MEASURED):
            raise InputError(f"{self.id} has an outline or a status that contradicts the other.")
        return Finding(
            self.id,
            self.status,
            np.array(self.center_mm),
            lesion,
            Description(self.name, self.kind, self.organ, self.node),
            self.state,
            self.note,
        )


class Sheet(Model):
    image: str
    prior: str | None = None
    signed_off: bool = False
    entries: tuple[Entry, ...] = Field(default=(), max_length=MAX_LABEL_VALUE)
    basis: str = Field(default="", max_length=64)
    """Stands for the earlier visits as they were when the reader last saw the response."""

    @field_validator("entries")
    @classmethod
    def _distinct(cls, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        if len({entry.id for entry in entries}) < len(entries):
            raise ValueError("two lesions share an id")
        return entries

    def entry(self, lesion_id: str | None) -> Entry:
        for entry in self.entries:
            if entry.id == lesion_id:
                return entry
        raise InputError("Select a lesion first, in the list or by clicking it.")

    def with_entry(self, entry: Entry) -> Self:
        return self.but(entries=tuple(entry if e.id == entry.id else e for e in self.entries))
