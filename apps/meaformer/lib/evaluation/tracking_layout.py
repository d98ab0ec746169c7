"""The files and true links of a folder in the layout of Longitudinal-CT (autoPET IV)."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.tables import read_table

# Releases name a file either `x_BL_mask_BL_img_00` or `x_BL_mask_00`.
_FILE = re.compile(r"(.+?)_(BL|FU)_(img|mask)_(?:(?:BL|FU)_img_)?(\d+)\.nii(?:\.gz)?")
_CLASSES = ("UNCHANGED", "DISAPPEARING", "NEWLYAPPEARING", "MERGING")


@dataclass(frozen=True)
class Case:
    """One patient."""

    name: str
    folder: Path
    table: Path | None
    files: dict[tuple[str, str, int], Path]
    """By visit ("BL" or "FU"), kind ("img" or "mask") and the image's number."""

    def file(self, visit: str, kind: str, number: int) -> Path:
        if (visit, kind, number) not in self.files:
            name = f"{self.name}_{visit}_{kind}_{visit}_img_{number:02d}.nii.gz"
            raise InputError(f"{name} is not under {self.folder}. Add it.")
        return self.files[visit, kind, number]


@dataclass
class ImagePair:
    """The mask values of the lesions in one baseline and one follow-up image, and their links."""

    before: set[int] = field(default_factory=set)
    after: set[int] = field(default_factory=set)
    links: set[tuple[int, int]] = field(default_factory=set)


def find_cases(folder: Path) -> list[Case]:
    """Every patient with files in `folder` or below it, as in `inputsTr` and `targetsTr`."""
    files: dict[str, dict[tuple[str, str, int], Path]] = defaultdict(dict)
    for path in sorted(folder.rglob("[!.]*.nii*")):
        if found := _FILE.fullmatch(path.name):
            name, visit, kind, number = found.groups()
            if (first := files[name].setdefault((visit, kind, int(number)), path)) != path:
                raise InputError(f"{first} and {path} name the same image. Keep one.")
    if not files:
        raise InputError(
            f"{folder} has no file named like ID_BL_img_BL_img_00.nii.gz. Give the folder that "
            "holds Longitudinal-CT's inputsTr and targetsTr."
        )
    tables = {path.stem: path for path in sorted(folder.rglob("*.csv"))}
    return [Case(name, folder, tables.get(name), files[name]) for name in sorted(files)]


def read_truth(case: Case, lesion_type: str | None = None) -> dict[tuple[int, int], ImagePair]:
    """By the numbers of the two images. Lesions whose linking is marked unclear are left out."""
    if case.table is None:
        raise InputError(f"{case.name}.csv is not under {case.folder}. Add it.")
    required = ["lesion_id", "img_id_bl", "img_id_fu", "topology_class"]
    optional = ["merged_into", "linking_unclear", "cog_bl"]
    table = read_table(case.table, required + ["lesion_type"] * bool(lesion_type), optional)
    rows = table.frame.assign(
        lesion_id=table.numbers("lesion_id", allow_empty=False),
        **{column: table.numbers(column) for column in ("img_id_bl", "img_id_fu", "merged_into")},
        topology_class=table.frame["topology_class"].str.upper(),
    )
    # A lesion seen at one visit only may name no image for the other. It goes with its neighbours.
    for column, other in (("img_id_bl", "img_id_fu"), ("img_id_fu", "img_id_bl")):
        rows[column] = rows[column].fillna(rows.groupby(other)[column].transform("first"))
        rows[column] = rows[column].fillna(rows[other]).fillna(0)
    rows = rows[~rows["linking_unclear"].str.lower().isin(["true", "yes", "1"])]
    if lesion_type:
        rows = rows[rows["lesion_type"].str.lower() == lesion_type.lower()]
    pairs: dict[tuple[int, int], ImagePair] = defaultdict(ImagePair)
    for row in rows.fillna({"merged_into": 0}).itertuples():
        if row.topology_class not in _CLASSES:
            raise table.error(row.Index, f"topology_class must be one of {', '.join(_CLASSES)}.")
        pair, source = pairs[int(row.img_id_bl), int(row.img_id_fu)], int(row.lesion_id)
        # The lesion that others merged into may keep its own id, and name no other.
        target = int(row.merged_into or source) if row.topology_class == "MERGING" else source
        only_a_product = (
            row.topology_class == "MERGING" and "cog_bl" in table.given and not row.cog_bl
        )
        existed = row.topology_class != "NEWLYAPPEARING" and not only_a_product
        remains = row.topology_class != "DISAPPEARING"
        if existed:
            pair.before.add(source)
        if remains:
            pair.after.add(target)
        if existed and remains:
            pair.links.add((source, target))
    return dict(pairs)
