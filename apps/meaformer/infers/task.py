"""What the inference tasks share: where they get scans, and the answer that they give."""

import json
import secrets
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from monailabel.interfaces.tasks.infer_v2 import InferTask
from pydantic import BaseModel, ValidationError

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.masks import encode_regions
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.store.offers import Offers
from meaformer.lib.store.reads import Read

Params = TypeVar("Params", bound=BaseModel)


def label_name(value: int) -> str:
    # OHIF sorts labels by name to number them.
    return f"lesion_{value:02d}"


LABELS = {label_name(value): value for value in range(1, 21)}
"""Stock clients make their segments from this list before anything is measured."""


class Desk(Protocol):
    """What a task needs of the server."""

    scratch: Path
    offers: Offers

    def volume(self, image: str) -> Volume: ...

    def measurer(self, image: str, prior: str | None = None) -> Measurer: ...

    def prior_of(self, image: str) -> str | None: ...

    def offer_follow_up(self, image: str, baseline: str | None) -> Read: ...


@dataclass(frozen=True, eq=False)
class Answer:
    geometry: Geometry
    regions: Sequence[tuple[Region, int]]
    """Each with its label value."""
    params: dict[str, Any]
    markups: dict[str, Any] | None = None
    """For 3D Slicer, in place of the label map."""

    @classmethod
    def of(cls, read: Read, geometry: Geometry) -> "Answer":
        regions = [
            (finding.lesion.region, read.provenance[finding.id].label_value)
            for finding in read.visit.findings
            if finding.lesion
        ]
        return cls(geometry, regions, describe(read))

    def label_map(self, suffix: str) -> bytes:
        """Full-size uint8, as OHIF needs. Where regions overlap, the smaller shows."""
        return encode_regions(self.regions, self.geometry, suffix)

    def file(self, request: Mapping[str, Any], markups: bool = True) -> tuple[str, bytes]:
        """A name that no other answer has, since Slicer caches by name, and the content."""
        name = secrets.token_hex(8)
        if markups and self.markups:
            return f"{name}.mrk.json", json.dumps(self.markups).encode()
        suffix = request.get("result_extension") or ".nii.gz"
        if suffix not in (".nrrd", ".nii.gz", ".nii", ".mha"):
            raise InputError("result_extension must be .nrrd, .nii.gz, .nii or .mha.")
        return name + suffix, self.label_map(suffix)


class Task(InferTask):
    needs_history = False
    """Whether the image must be one that the server knows, and not just voxels."""

    def __init__(
        self, desk: Desk, kind: str, dimension: int, description: str, config: dict[str, Any]
    ) -> None:
        super().__init__(kind, LABELS, dimension, description, config)
        self.desk = desk

    @abstractmethod
    def answer(self, image: str, volume: Volume, params: Mapping[str, Any]) -> Answer: ...

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """MONAI Label's interface, for callers in Python. The file is theirs to remove."""
        answer = self.answer(request["image"], self.desk.volume(request["image"]), request)
        name, content = answer.file(request)
        (self.desk.scratch / name).write_bytes(content)
        return str(self.desk.scratch / name), answer.params


def parse(kind: type[Params], params: Mapping[str, Any]) -> Params:
    try:
        return kind.model_validate(params)
    except ValidationError as error:
        raise InputError(faults_in_words(error.errors())) from None


def faults_in_words(faults: Sequence[Any]) -> str:
    said = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults[:3])
    return f"The request is not valid. {'; '.join(said)}."


def lesion_record(case: str, lesion: Lesion, label_value: int) -> dict[str, Any]:
    """The fields of `measurements.csv`, with the label value in place of a mask's path."""
    return {"case": case, "status": "ok", **lesion.record(), "mask": label_value}


def to_review(lesions: Mapping[str, Lesion]) -> list[str]:
    """Slicer shows a reply as it is, so the doubtful lesions are also named in words."""
    return [
        f"{name} is {Flag.NEEDS_REVIEW.words}"
        for name, lesion in lesions.items()
        if Flag.NEEDS_REVIEW in lesion.flags
    ]


def lesions_by_label(read: Read) -> dict[str, Lesion]:
    """Under their ids and the names that a stock client shows."""
    return {
        f"{x.description.name or label_name(read.provenance[x.id].label_value)} ({x.id})": x.lesion
        for x in read.visit.findings
        if x.lesion
    }


def describe(read: Read) -> dict[str, Any]:
    """A read as JSON values."""
    lesions, unmeasured, names = [], [], dict[int, str]()
    for finding in read.visit.findings:
        provenance = read.provenance[finding.id]
        value = provenance.label_value
        names.setdefault(value, finding.description.name or label_name(value))
        record = {
            "id": finding.id,
            "name": finding.description.name,
            "label_value": value,
            "tracking_uid": provenance.tracking_uid,
            "origin": provenance.origin,
            "note": finding.note,
        }
        if finding.lesion:
            lesions.append(lesion_record(finding.id, finding.lesion, value) | record)
        else:
            place = finding.center_mm.round(2).tolist()
            unmeasured.append({"status": finding.status, "center_mm": place, **record})
    # Slicer takes these names by position, so none may be missing or repeated.
    label_names: dict[str, int] = {}
    for value in range(1, max(names, default=0) + 1):
        name = names.get(value, label_name(value))
        while name in label_names or (value not in names and name in names.values()):
            name += f" ({value})"
        label_names[name] = value
    links = [
        {"from": x.source, "to": x.target, "event": x.event, "confidence": round(x.confidence, 3)}
        for x in read.links
    ]
    return {
        "review": to_review(lesions_by_label(read)),
        "lesions": lesions,
        "not_measured": unmeasured,
        "label_names": label_names,
        "baseline": read.prior,
        "links": links,
    }
