"""The lesion table: one click a row, with its truth where there is one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.prompt import parse_numbers
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import read_image
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.tables import Table, read_table

_OPTIONAL = ("series", "node", "mask", "recist", "box", "source", "site")
_NODE_WORDS = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0", ""), False),
}


@dataclass(frozen=True, eq=False)
class Case:
    """A lesion in its scan. Its truth is masks, RECIST endpoints or a box, best first."""

    name: str
    patient: str
    volume: Volume
    click_ijk: Floats
    node: bool = False
    masks: tuple[Region, ...] = ()
    """One for each reader."""
    recist_ij: Floats | None = None
    """`[2, 2, 2]` (axis, end, ij) on the click's slice."""
    box_ij: Floats | None = None
    """`[2, 2]`: two corners of the box around the RECIST endpoints, on the click's slice."""
    source: str = ""
    site: str = ""
    line: int = 0


@dataclass(frozen=True)
class BadCase:
    name: str
    line: int
    reason: str


class LesionTable:
    """Reads each row's files as it is reached, so that one bad row does not cost the others."""

    def __init__(self, path: Path, with_truth: bool) -> None:
        required = ("case", "image", "click", *(["patient"] if with_truth else []))
        self._table: Table = read_table(path, required, _OPTIONAL, keep_bad_rows=True)
        self._with_truth = with_truth
        # Rows that share a scan usually follow each other.
        self._read_image = lru_cache(maxsize=1)(read_image)
        if not len(self):
            raise InputError(f"{path} lists no lesions. Add a row for each click.")

    def __len__(self) -> int:
        return len(self._table.frame)

    def __iter__(self) -> Iterator[Case | BadCase]:
        first_line: dict[str, int] = {}
        for line, cells in self._table.frame.to_dict("index").items():
            try:
                if line in self._table.faults:
                    raise InputError(self._table.faults[line])
                if first_line.setdefault(cells["case"], line) != line:
                    raise InputError(f"Line {first_line[cells['case']]} has the same case name.")
                yield replace(self._case(cells), line=line)
            except (InputError, OSError) as error:
                yield BadCase(cells["case"], line, str(error))

    def _case(self, cells: dict[str, str]) -> Case:
        for column in ("case", "image", "click", "patient"):
            if cells.get(column) == "":
                raise InputError(f"The {column} cell is empty.")
        node = _NODE_WORDS.get(cells["node"].lower())
        if node is None:
            raise InputError(f"The node cell is {cells['node']!r}. Write yes or no.")
        click = parse_numbers(cells["click"], 3, "click")
        volume = self._read_image(self._table.path_in(cells["image"]), cells["series"] or None)
        if not self._with_truth:
            return Case(cells["case"], "", volume, click, node)
        if not (cells["mask"] or cells["recist"] or cells["box"]):
            raise InputError("The row has no truth. Give a mask, recist or box.")
        paths = [self._table.path_in(part.strip()) for part in cells["mask"].split(";") if part]
        masks = tuple(_clicked_region(path, volume, click) for path in paths)
        recist, box = (
            parse_numbers(cells[column], math.prod(shape), column).reshape(shape)
            if cells[column]
            else None
            for column, shape in (("recist", (2, 2, 2)), ("box", (2, 2)))
        )
        name, patient, source, site = (cells[key] for key in ("case", "patient", "source", "site"))
        return Case(name, patient, volume, click, node, masks, recist, box, source, site)


def _clicked_region(path: Path, volume: Volume, click_ijk: Floats) -> Region:
    """In a mask with several labels, the lesion is the one under the click."""
    labels = read_mask(path, volume.geometry)
    if not volume.geometry.contains_ijk(click_ijk):
        raise InputError("The click is outside the image.")
    clicked = labels[*np.rint(click_ijk[::-1]).astype(int)]
    return Region.from_mask(volume.geometry, labels == clicked if clicked else labels > 0)
