"""The one reader and writer of tables. See docs/tables.md for the forms that it accepts."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.io import spellings
from meaformer.lib.io.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 2_000_000
MAX_BYTES = 256 * 2**20
HEADER_WITHIN_LINES = 100

_BATCH_ROWS = 256
_TOTALS = ("total", "totals", "grand total", "sum")
_SEPARATORS = "\t;|,"
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# What a spreadsheet would run, with any apostrophes that already guard it.
_FORMULA = re.compile(r"'*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    path: Path
    frame: "pd.DataFrame"
    """The columns asked for, as stripped text with "" for empty, indexed by line number."""
    given: frozenset[str]
    """The columns that the file has; an absent optional column is empty in `frame`."""
    separator: str
    faults: Mapping[int, str]
    """Why a line's cells cannot be trusted, for a table read with `keep_bad_rows`."""

    def error(self, line: int, text: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {text}")

    def path_in(self, cell: str) -> Path:
        """The file that a cell names, relative to the table. Either kind of slash will do."""
        return self.path.parent / cell.strip().replace("\\", "/")

    def numbers(self, column: str, allow_empty: bool = True) -> "pd.Series":
        """The column as finite floats, with NaN for an empty or NA cell."""
        import pandas as pd

        codes, spelled = pd.factorize(self.frame[column])
        texts, unit = spelled.tolist(), column.rpartition("_")[2] if "_" in column else ""
        bare = [text.removesuffix(unit).rstrip() for text in texts] if unit else texts
        if doubtful := list(filter(None, map(spellings.DECIMAL_OR_THOUSANDS.fullmatch, bare))):
            mark = self._decimal_mark(bare)
            if found := next((found for found in doubtful if found[1] != mark), None):
                small, large = sorted(spellings.number_readings(found[0]).values(), key=abs)
                why = f"could be {small:g} or {large:g}. Write {small:.4f} or {large:g}."
                raise self._refusal(column, texts[bare.index(found[0])], why)
        plain = pd.Series([text.replace(",", ".") for text in bare], dtype=object)
        read = pd.to_numeric(plain, errors="coerce").to_numpy(float, copy=True)
        for n in (~(abs(read) < math.inf)).nonzero()[0]:
            if (number := spellings.number_in(bare[n])) is None:
                raise self._refusal(column, texts[n], "is not a number. Write one such as 12.5.")
            read[n] = number
        values = pd.Series(read[codes], self.frame.index, name=column)
        if not allow_empty and values.isna().any():
            raise self.error(values.isna().idxmax(), f"{column} is empty. Give a number.")
        return values

    def dates(self, column: str) -> "pd.Series":
        """The column as `datetime.date`s, with None for an empty or NA cell."""
        import pandas as pd

        cells = self.frame[column]
        readings = {
            text: spellings.date_readings(text)
            for text in cells.unique()
            if text.lower() not in spellings.NO_VALUE
        }
        orders = {"dmy", "mdy", "ymd"}
        for text, reading in readings.items():
            if not reading:
                raise self._refusal(column, text, "is not a date. Write it as YYYY-MM-DD.")
            if "any" not in reading and not (orders := orders & reading.keys()):
                why = "orders day and month unlike the dates above it. Write all as YYYY-MM-DD."
                raise self._refusal(column, text, why)
        chosen = {}
        for text, reading in readings.items():
            options = sorted({reading[order] for order in reading.keys() & {"any", *orders}})
            if len(options) > 1:
                why = f"could be {' or '.join(map(str, options))}. Write dates as YYYY-MM-DD."
                raise self._refusal(column, text, why)
            chosen[text] = options[0]
        return pd.Series(list(map(chosen.get, cells.tolist())), cells.index, object, column)

    def _decimal_mark(self, texts: Sequence[str]) -> str | None:
        """The mark that the column's other numbers use, or failing that the whole table's."""
        marks = spellings.decimal_marks(texts)
        if not marks and self.separator != ",":
            marks = spellings.decimal_marks(self.frame.to_numpy().ravel().tolist())
        if not marks and self.separator != ";":
            return "."
        return marks.pop() if len(marks) == 1 else None

    def _refusal(self, column: str, text: str, why: str) -> InputError:
        return self.error((self.frame[column] == text).idxmax(), f"{column} {text[:60]!r} {why}")


def read_table(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    keep_bad_rows: bool = False,
) -> Table:
    """Read the named columns of a delimited text file, as people save it.

    A row with more cells than the header is refused, since its cells may have shifted; with
    `keep_bad_rows` it is listed in `Table.faults` instead.
    """
    import pandas as pd

    path = Path(path)
    lines = _open_text(path)
    above, separator = _find_header(path, lines, required)
    lines.seek(0)
    rows = _numbered_rows(path, islice(lines, above, None), separator, above + 1)
    _, header = next(rows)
    names = list(map(_column_name, header))
    if missing := [name for name in required if _column_name(name) not in names]:
        raise InputError(
            f"{path}, line {above + 1}: the header has no column {', '.join(missing)}. "
            f"It needs {', '.join(required)}."
        )
    wanted = list(dict.fromkeys([*required, *optional]))
    given = [name for name in wanted if _column_name(name) in names]
    if twice := [name for name in given if names.count(_column_name(name)) > 1]:
        raise InputError(f"{path}, line {above + 1}: two columns are named {twice[0]}. Keep one.")
    places = [names.index(_column_name(name)) for name in given]
    numbers, columns, faults = _read_body(path, rows, header, places)
    frame = pd.DataFrame(
        dict(zip(given, columns, strict=True)), pd.Index(numbers, int, name="line"), dtype=str
    )
    frame = frame.reindex(columns=wanted, fill_value="").astype(str)
    table = Table(path, frame, frozenset(given), separator, faults)
    if faults and not keep_bad_rows:
        raise table.error(*min(faults.items()))
    return table


def write_table(
    path: str | Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any] | Sequence[Any]],
) -> None:
    """Write a UTF-8 CSV file whole or not at all. A row is a mapping, or cells in order.

    None and NaN are left empty. Text that a spreadsheet would run gets a leading apostrophe,
    which `read_table` takes off again.
    """
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_guarded, columns))
        for row in rows:
            writer.writerow(map(_guarded, map(row.get, columns) if hasattr(row, "get") else row))


def _guarded(value: Any) -> str:
    text = "" if value is None or value != value else str(value).strip()
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def _open_text(path: Path) -> io.TextIOWrapper:
    from charset_normalizer import from_bytes

    if path.is_dir() or not path.exists():
        raise InputError(f"There is no table at {path}. Check the path.")
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
    # Of the encodings that fit, the strictest: a guess by language misreads short tables.
    fits = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding), default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    encoding = "utf_8_sig" if text.encoding == "utf_8" else text.encoding
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline="")


def _find_header(path: Path, lines: Iterable[str], required: Sequence[str]) -> tuple[int, str]:
    """The number of lines above the header, which names most of `required`, and its separator."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    wanted = set(map(_column_name, required))
    most, header = 0, None
    for above, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        bare = line[:20_000].replace('"', "").strip("\r\n")
        try:
            separator = sniffer.sniff(bare, _SEPARATORS).delimiter
        except csv.Error:
            separator = ","  # A lone cell has none.
        named = len(wanted.intersection(map(_column_name, bare.split(separator))))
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


def _numbered_rows(
    path: Path, lines: Iterable[str], separator: str, first_line: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for row in reader:
            yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is out of place, or a cell is too long "
            f"({error}). Put quotes around whole cells only."
        ) from None


def _read_body(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], places: list[int]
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
            if len(row) != width:
                if row[0].startswith(("#", "```") if len(row) == 1 else "# "):
                    continue
                if "".join(row[width:]).strip():
                    spilled.append(line)
                elif len(row) > width:
                    padded[line] = len(row)
                row += [""] * (width - len(row))
            lines.append(line)
            kept.append(last := row)
        for column, place in zip(columns, places, strict=True):
            texts = list(map(str.strip, map(itemgetter(place), kept)))
            column += map(_unguarded, texts) if "'" in "".join(texts) else texts
        if len(lines) > MAX_ROWS:
            raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it.")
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
