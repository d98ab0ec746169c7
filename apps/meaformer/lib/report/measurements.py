"""The folder that `measure` writes: a table, and each lesion's mask and picture."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.masks import write_regions
from meaformer.lib.io.tables import write_table
from meaformer.lib.report.pictures import lesion_png

TABLE = "measurements.csv"
COLUMNS = (
    "case",
    "status",
    "long_axis_mm",
    "short_axis_mm",
    "volume_mm3",
    "slice",
    "confidence",
    "flags",
    "mask",
    "long_axis_low_mm",
    "long_axis_high_mm",
    "short_axis_low_mm",
    "short_axis_high_mm",
    "picture",
    "model_version",
)

Row = dict[str, Any]


def measured_row(case: str, volume: Volume, lesion: Lesion, folder: Path | None) -> Row:
    """The lesion's row, with its mask and picture written to `folder` if there is one."""
    row = {"case": case, "status": "ok", **lesion.record(), "mask": None, "picture": None}
    for axis in ("long_axis", "short_axis"):
        row[f"{axis}_low_mm"], row[f"{axis}_high_mm"] = row[f"{axis}_interval_mm"]
    if folder is not None:
        stem = _file_stem(case)
        row |= {"mask": f"{stem}-mask.nii.gz", "picture": f"{stem}.png"}
        write_regions(folder / row["mask"], [(lesion.region, 1)], volume.geometry)
        (folder / row["picture"]).write_bytes(lesion_png(volume, lesion))
    return row


def failed_row(case: str, reason: str) -> Row:
    return dict.fromkeys(COLUMNS) | {"case": case, "status": reason}


def write_rows(folder: Path, rows: Sequence[Row]) -> None:
    write_table(folder / TABLE, COLUMNS, [[row[column] for column in COLUMNS] for row in rows])
    (folder / "measurements.json").write_text(json.dumps(rows, indent=1), encoding="utf-8")


def _file_stem(case: str) -> str:
    """A name is never a path, and two names never share a file, even where case is ignored."""
    safe = re.sub(r"[^a-z0-9_-]", "_", case.lower())[:80]
    return safe if safe == case else f"{safe}-{hashlib.sha256(case.encode()).hexdigest()[:8]}"
