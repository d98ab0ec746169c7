"""The core types as table rows, and back, with nothing rounded."""

import dataclasses
import json
import sqlite3
import zlib
from typing import Any

import numpy as np

from meaformer.lib.core.evolution import Description, Finding, Kind, Status
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Caliper, Flag, Lesion, Measurement
from meaformer.lib.core.region import Region
from meaformer.lib.store.reads import Origin, Provenance


def to_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist())


def geometry_to_bytes(geometry: Geometry) -> bytes:
    return zlib.compress(to_json(dataclasses.astuple(geometry)).encode())


def bytes_to_geometry(data: bytes) -> Geometry:
    shape, i_step, j_step, origins, thickness = json.loads(zlib.decompress(data))
    return Geometry(tuple(shape), np.array(i_step), np.array(j_step), np.array(origins), thickness)


def finding_to_row(finding: Finding, provenance: Provenance) -> dict[str, Any]:
    lesion = finding.lesion
    details = {
        "center_mm": finding.center_mm,
        "description": dataclasses.asdict(finding.description),
        "state": finding.state,
        "note": finding.note,
        "given_value": finding.given_value,
        "extra": dict(provenance.extra),
    }
    if lesion:
        details["measurement"] = dataclasses.asdict(lesion.measurement)
        details["corner_kji"] = lesion.region.corner_kji
        details["shape_kji"] = lesion.region.voxels.shape
    return {
        "id": finding.id,
        "origin": provenance.origin,
        "label_value": provenance.label_value,
        "tracking_uid": provenance.tracking_uid,
        "model_version": lesion and lesion.model_version,
        "status": finding.status,
        "long_axis_mm": lesion and lesion.long_axis_mm,
        "short_axis_mm": lesion and lesion.short_axis_mm,
        "volume_mm3": lesion and lesion.volume_mm3,
        "details": to_json(details),
        "mask": lesion and zlib.compress(np.packbits(lesion.region.voxels).tobytes()),
    }


def row_to_finding(row: sqlite3.Row, geometry: Geometry) -> tuple[Finding, Provenance]:
    details = json.loads(row["details"])
    said = details["description"]
    description = Description(**said | {"kind": said["kind"] and Kind(said["kind"])})
    lesion = None
    if row["mask"]:
        shape = details["shape_kji"]
        packed = np.frombuffer(zlib.decompress(row["mask"]), np.uint8)
        voxels = np.unpackbits(packed, count=np.prod(shape)).view(bool).reshape(shape)
        region = Region(geometry, tuple(details["corner_kji"]), voxels)
        lesion = Lesion(region, _measurement(details["measurement"]), row["model_version"])
    status, center_mm = Status(row["status"]), np.array(details["center_mm"])
    rest = details["state"], details["note"], details["given_value"]
    return (
        Finding(row["id"], status, center_mm, lesion, description, *rest),
        Provenance(
            Origin(row["origin"]), row["label_value"], row["tracking_uid"], details["extra"]
        ),
    )


def _measurement(fields: dict[str, Any]) -> Measurement:
    for name in ("long_axis", "short_axis"):
        ends, interval = fields[name]["ends_mm"], fields[name]["interval_mm"]
        fields[name] = Caliper(np.array(ends), interval and tuple(interval))
    fields["flags"] = tuple(map(Flag, fields["flags"]))
    return Measurement(**fields)
