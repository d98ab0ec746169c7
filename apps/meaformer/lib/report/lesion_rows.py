"""Each lesion across the visits: what became of it, how fast it grows, and its pictures."""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from PIL import Image

from meaformer.lib.core.evolution import EvolutionGraph, Finding, Kind, Status
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.report import pictures
from meaformer.lib.response import Response
from meaformer.lib.response.lineage import Counted
from meaformer.lib.response.words import names
from meaformer.lib.tracking.links import components_of

PICTURE_PIXELS = 320
STATUS_WORDS = {
    Status.MEASURED: "",
    Status.NOT_FOUND: "not found",
    Status.DISAPPEARED: "gone",
    Status.NOT_ASSESSED: "not assessed",
}


@dataclass(frozen=True)
class Growth:
    change_percent: float
    doubling_days: float | None
    """Negative for the time in which the volume halves. None without dates or change."""
    shared: bool
    """Whether it is of several lesions together, which merged or split."""


@dataclass
class Cell:
    """One lesion at one visit."""

    finding: Finding | None = None
    counted: Counted | None = None
    event: str = ""
    growth: Growth | None = None
    picture: str = ""

    @property
    def lesion(self) -> Lesion | None:
        return self.finding.lesion if self.finding else None

    @property
    def status(self) -> str:
        return STATUS_WORDS[self.finding.status] if self.finding else ""

    @property
    def needs_review(self) -> bool:
        return self.lesion is not None and Flag.NEEDS_REVIEW in self.lesion.flags


@dataclass
class Row:
    id: str
    cells: list[Cell]
    name: str = ""
    family: set[str] = field(default_factory=set)
    """Itself and all that it merges with or splits into."""

    @property
    def counted(self) -> Counted:
        return next(cell.counted for cell in reversed(self.cells) if cell.counted)


def lesion_rows(graph: EvolutionGraph, responses: Sequence[Response]) -> list[Row]:
    """Targets, then new lesions, then non-targets; those that merge or split stay together."""
    rows: dict[str, Row] = {}
    for index, (visit, response) in enumerate(zip(graph.visits, responses, strict=True)):
        findings = {finding.id: finding for finding in visit.findings}
        counted = {lesion.lesion: lesion for lesion in response.lesions}
        for name in findings | counted:
            if name in counted and name not in rows:
                rows[name] = Row(name, [Cell() for _ in graph.visits])
            if row := rows.get(name):
                row.cells[index] = Cell(findings.get(name), counted.get(name))
                if name in findings:
                    row.name = findings[name].description.name or row.name
    pairs = defaultdict(list)
    for link in graph.links:
        if link.source in rows and link.target in rows:
            pairs[link.visit].append((link.source, link.target))
    kin = {pair for visit in pairs.values() for pair in visit} | {(name, name) for name in rows}
    for component in components_of(kin):
        family = {name for name, _ in component}
        for name in family:
            rows[name].family = family
    for index, visit_pairs in pairs.items():
        _describe_step(graph, rows, index, visit_pairs)
    place = {name: index for index, name in enumerate(rows)}
    rank = {Kind.TARGET: 0, Kind.NEW: 1, Kind.NON_TARGET: 2}
    first = {name: (rank[row.counted.kind], place[name]) for name, row in rows.items()}
    return sorted(rows.values(), key=lambda row: (min(first[n] for n in row.family), place[row.id]))


def _describe_step(
    graph: EvolutionGraph, rows: dict[str, Row], visit: int, pairs: list[tuple[str, str]]
) -> None:
    continuing = {target for _, target in pairs}
    for edges in components_of(pairs):
        sources, targets = (sorted(set(side)) for side in zip(*edges, strict=True))
        before = [rows[name].cells[visit - 1].lesion for name in sources]
        after = [rows[name].cells[visit].lesion for name in targets]
        start, end = graph.visits[visit - 1].date, graph.visits[visit].date
        growth = _growth(before, after, (end - start).days if start and end else 0)
        for name in targets:
            cell = rows[name].cells[visit]
            parents = sorted(source for source, target in edges if target == name)
            cell.growth = growth
            if len(parents) > 1:
                cell.event = f"{names(parents)} merged"
            elif len(targets) > 1:
                cell.event = f"fragment of {parents[0]}"
        for name in set(sources) - continuing:
            heirs = sorted(target for source, target in edges if source == name)
            verb = "split" if len(heirs) > 1 else "merged"
            rows[name].cells[visit].event = f"{verb} into {names(heirs)}"


def _growth(before: list[Lesion | None], after: list[Lesion | None], days: int) -> Growth | None:
    volumes_mm3 = []
    for lesions in (before, after):
        whole = [one for one in lesions if one and Flag.SINGLE_SLICE not in one.flags]
        if len(whole) < len(lesions):
            return None
        volumes_mm3.append(sum(lesion.volume_mm3 for lesion in whole))
    ratio = volumes_mm3[1] / volumes_mm3[0]
    doubling_days = days / math.log2(ratio) if days and ratio != 1 else None
    return Growth(100 * (ratio - 1), doubling_days, len(before) + len(after) > 2)


def add_pictures(rows: Sequence[Row], visits: int, volume_of: Callable[[int], Volume]) -> None:
    """One scale for a family and one window for a lesion, with one scan in memory at a time."""
    own_side_mm = {
        row.id: max(
            (pictures.fitting_side_mm(cell.lesion) for cell in row.cells if cell.lesion),
            default=pictures.SMALLEST_SIDE_MM,
        )
        for row in rows
    }
    windows: dict[str, pictures.Window] = {}
    for index in range(visits):
        volume = volume_of(index)
        for row in rows:
            cell, side_mm = row.cells[index], max(own_side_mm[name] for name in row.family)
            if cell.lesion:
                if row.id not in windows:
                    windows[row.id] = pictures.fitting_window(volume, cell.lesion)
                cell.picture = _data_url(
                    pictures.draw_lesion(
                        volume, cell.lesion, side_mm, PICTURE_PIXELS, windows[row.id]
                    )
                )
            elif cell.finding and row.id in windows:
                site_mm = cell.finding.center_mm
                if volume.geometry.contains_ijk(volume.geometry.mm_to_ijk(site_mm)):
                    cell.picture = _data_url(
                        pictures.draw_site(
                            volume, site_mm, side_mm, PICTURE_PIXELS, windows[row.id]
                        )
                    )
        del volume


def _data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
