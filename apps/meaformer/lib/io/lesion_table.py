"""The lesion table: one click a row, with its truth where there is one."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.prompt import parse_numbers
from meaformer.lib.core.region import Region, union
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import read_image
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.spellings import NO_VALUE, YES_OR_NO
from meaformer.lib.io.tables import Table, read_table

_OPTIONAL = ("series", "node", "mask", "recist", "box", "source", "site")
# Within this, a click is meant for a label, and a label's parts are of one lesion.
NEAR_MM = 10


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
    """Reads each scan as its first row is reached, and gives all its rows then.

    So a scan is read once however the table is sorted. One bad row does not cost the others.
    """

    def __init__(self, path: Path, with_truth: bool) -> None:
        required = ("case", "image", "click", *(["patient"] if with_truth else []))
        self._table: Table = read_table(path, required, _OPTIONAL, keep_bad_rows=True)
        self._with_truth = with_truth
        if not len(self):
            raise InputError(f"{path} lists no lesions. Add a row for each click.")

    def __len__(self) -> int:
        return len(self._table.frame)

    def __iter__(self) -> Iterator[Case | BadCase]:
        first_line: dict[str, int] = {}
        by_scan = defaultdict(list)
        for line, cells in self._table.frame.to_dict("index").items():
            cells |= {name: "" for name in _OPTIONAL if cells[name].lower() in NO_VALUE}
            if line not in self._table.faults:
                first_line.setdefault(cells["case"], line)
            by_scan[cells["image"], cells["series"]].append((line, cells))
        for (image, series), rows in by_scan.items():
            scan = _Scan(self._table.path_in(image), series or None)
            for line, cells in rows:
                try:
                    if line in self._table.faults:
                        raise InputError(self._table.faults[line])
                    if cells["case"] and (first := first_line[cells["case"]]) != line:
                        raise InputError(f"Line {first} has the same case name.")
                    yield replace(self._case(cells, scan), line=line)
                except (InputError, OSError) as error:
                    yield BadCase(cells["case"], line, str(error))

    def _case(self, cells: dict[str, str], scan: "_Scan") -> Case:
        for column in ("case", "image", "click", "patient"):
            if cells.get(column) == "":
                raise InputError(f"The {column} cell is empty.")
        node = YES_OR_NO.get(cells["node"].lower() or "no")
        if node is None:
            raise InputError(f"The node cell is {cells['node'][:60]!r}. Write yes or no.")
        click = parse_numbers(cells["click"], 3, "click")
        if not self._with_truth:
            return Case(cells["case"], "", scan.volume, click, node)
        paths = [self._table.path_in(part) for part in cells["mask"].split(";") if part.strip()]
        if not (paths or cells["recist"] or cells["box"]):
            raise InputError("The row has no truth. Give a mask, recist or box.")
        masks = tuple(scan.clicked_region(path, click) for path in paths)
        recist, box = (
            parse_numbers(cells[column], math.prod(shape), column).reshape(shape)
            if cells[column]
            else None
            for column, shape in (("recist", (2, 2, 2)), ("box", (2, 2)))
        )
        points_ij = None if masks else recist if recist is not None else box
        if points_ij is not None:
            points = np.insert(points_ij.reshape(-1, 2), 2, click[2], axis=1)
            _check_near(_gap_mm(points, click[None], scan.volume.geometry))
        name, patient, source, site = (cells[key] for key in ("case", "patient", "source", "site"))
        return Case(name, patient, scan.volume, click, node, masks, recist, box, source, site)


class _Scan:
    """An image and its masks, each read once, and only if a sound row asks for it."""

    def __init__(self, path: Path, series: str | None) -> None:
        self._path, self._series = path, series
        self._regions: dict[Path, dict[int, Region]] = {}

    @cached_property
    def _read(self) -> Volume | str:
        try:
            return read_image(self._path, self._series)
        except InputError as error:
            return str(error)

    @property
    def volume(self) -> Volume:
        if isinstance(self._read, str):
            raise InputError(self._read)
        return self._read

    def clicked_region(self, path: Path, click_ijk: Floats) -> Region:
        """In a mask with several labels, the lesion is the one under the click."""
        from meaformer.lib.core.pieces import labelled_regions, pieces  # It loads SciPy.

        geometry = self.volume.geometry
        if not geometry.contains_ijk(click_ijk):
            raise InputError("The click is outside the image.")
        if path not in self._regions:
            self._regions[path] = labelled_regions(read_mask(path, geometry), geometry)
        regions = list(self._regions[path].values())
        if len(regions) == 1:
            return _joined_at(list(pieces(regions[0])), click_ijk, geometry)
        for region in regions:
            if region.contains_ijk(click_ijk):
                return region
        raise InputError(f"{path} has no label under the click. Click inside the lesion.")


def _joined_at(parts: list[Region], click_ijk: Floats, geometry: Geometry) -> Region:
    """A binary mask may hold several lesions: the part at the click, with those close to it."""
    boxes = {part: _corners_ijk(part) for part in parts}
    nearest = min(boxes.values(), key=lambda box: _gap_mm(box, click_ijk[None], geometry))
    _check_near(_gap_mm(nearest, click_ijk[None], geometry))
    return union([x for x, box in boxes.items() if _gap_mm(box, nearest, geometry) <= NEAR_MM])


def _corners_ijk(region: Region) -> Floats:
    return np.array([(side.start, side.stop - 1) for side in region.box[::-1]], float).T


def _gap_mm(points_ijk: Floats, others_ijk: Floats, geometry: Geometry) -> float:
    """Between the boxes around two sets of points."""
    apart = np.maximum(points_ijk.min(0) - others_ijk.max(0), others_ijk.min(0) - points_ijk.max(0))
    return float(np.linalg.norm(apart.clip(0) * geometry.spacing_ijk_mm))


def _check_near(gap_mm: float) -> None:
    if gap_mm > NEAR_MM:
        raise InputError(f"The truth is {gap_mm:.0f} mm from the click. Give both for one lesion.")
