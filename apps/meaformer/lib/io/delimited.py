"""A delimited text file as people save it: its header, and the rows that hold data."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path

from meaformer.lib.core.errors import InputError

MAX_LINES = 2_000_100
MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 16_384
HEADER_WITHIN_LINES = 100

Rows = Iterator[tuple[int, list[str]]]
"""Each row's cells, with the number of the line that it starts on."""

_BATCH_ROWS = 256
_TOTALS = ("total", "totals", "grand total", "sum")
_SEPARATORS = "\t;|,"


def column_name(cell: str) -> str:
    """`Volume (mm³)` is `volume_mm3`, and `X (mm)` is `x`."""
    name = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", cell).lower()))
    return name[0] if name in ("x_mm", "y_mm", "z_mm") else name


def open_rows(path: Path, required: Sequence[str]) -> tuple[Rows, str]:
    """The rows from the header on, and their separator."""
    lines = _open_text(path)
    above, separator = _find_header(path, lines, required)
    lines.seek(0)
    return _numbered_rows(path, islice(lines, above, None), separator, above + 1), separator


def _open_text(path: Path) -> io.TextIOWrapper:
    from bs4 import UnicodeDammit

    if path.is_dir() or not path.exists():
        raise InputError(f"There is no table at {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
    text = UnicodeDammit(
        path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"]
    ).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines. Split it.")
    # Files that were joined each keep their byte order mark.
    text = text.replace("\ufeff", "")
    # A StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def _find_header(path: Path, lines: Iterable[str], required: Sequence[str]) -> tuple[int, str]:
    """The number of lines above the header, which names most of `required`, and its separator."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    wanted = set(map(column_name, required))
    most, header = 0, None
    for above, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        bare = line[:20_000].replace('"', "").strip("\r\n")
        # A comma-separated header may have a lone cell, or another separator within a name.
        separators = [","]
        with suppress(csv.Error):
            separators.insert(0, sniffer.sniff(bare, _SEPARATORS).delimiter)
        for separator in separators:
            named = len(wanted.intersection(map(column_name, bare.split(separator))))
            if named > most:
                most, header = named, (above, separator)
        if most == len(wanted):
            break
    if header is None:
        raise InputError(
            f"{path} has no header. Start it with a line that names the columns "
            f"{', '.join(required)}, separated by commas, semicolons or tabs."
        )
    return header


def _numbered_rows(path: Path, lines: Iterable[str], separator: str, first_line: int) -> Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                raise InputError(
                    f"{path}, line {line}: this row is over the limit of {MAX_COLUMNS:,} cells."
                )
            breaks = first_line + reader.line_num - line - 1
            if breaks and _holds_rows(row, breaks, separator):
                raise csv.Error("one cell takes in the rows below it")
            yield line, row
            line += breaks + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is out of place, or a cell is too long "
            f"({error}). Put quotes around whole cells only."
        ) from None


def _holds_rows(row: list[str], breaks: int, separator: str) -> bool:
    """Between two stray quotes in one column lie a row's worth of separators for each line."""
    return len(row) > 2 and any(cell.count(separator) == breaks * (len(row) - 1) for cell in row)


def read_body(
    rows: Rows, header: list[str], places: list[int]
) -> tuple[list[int], list[list[str]], dict[int, str]]:
    """The lines that hold data, their columns at `places`, and the faulty lines."""
    width, lines, spilled, padded = len(header), [], [], {}
    columns: list[list[str]] = [[] for _ in places]
    last: list[str] = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        kept = []
        for line, row in batch:
            if row == header or not "".join(row).strip():
                continue
            if row[0].startswith(("#", "```")) and _is_note(row, width, places):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    spilled.append(line)
                elif len(row) > width:
                    padded[line] = len(row)
                row += [""] * (width - len(row))
            lines.append(line)
            kept.append(last := row)
        for column, place in zip(columns, places, strict=True):
            column += map(str.strip, map(itemgetter(place), kept))
    # Empty cells past the header are harmless if most rows have them; alone, they mean a shift.
    lengths = Counter(padded.values())
    spilled += [line for line, length in padded.items() if 2 * lengths[length] <= len(lines)]
    fault = (
        f"this row has more cells than the header's {width}. "
        "Put quotes around a cell that holds the separator, and write decimals with a point."
    )
    faults = dict.fromkeys(spilled, fault)
    if last and last[0].strip(" :").lower() in _TOTALS:
        faults[lines[-1]] = "this is a row of totals, not data. Delete it."
    return lines, columns, faults


def _is_note(row: list[str], width: int, places: list[int]) -> bool:
    if not "".join(row[1:]).strip():
        return width > 1 or row[0].startswith("# ")
    # A whole row may begin with a column of remarks, which the command does not read.
    return row[0].startswith("# ") and (len(row) != width or 0 in places)
