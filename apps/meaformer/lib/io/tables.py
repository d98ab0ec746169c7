"""The one reader and writer of tables. See docs/tables.md for the forms that it accepts."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.io import spellings
from meaformer.lib.io.delimited import column_name, open_rows, read_body
from meaformer.lib.io.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would run or we would take for a note, with any apostrophes that guard it.
_FORMULA = re.compile(r"'*([=+\-@]|# )")
SPELLED_TWICE = (
    "patient differs from another only in letter case or hidden characters. Spell each in one way."
)
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    path: Path
    frame: "pd.DataFrame"
    """The columns asked for, as stripped text with "" for empty, indexed by line number."""
    given: frozenset[str]
    """The columns that the file has; an absent optional column is empty in `frame`."""
    unread: tuple[str, ...]
    """The file's other columns."""
    separator: str
    faults: Mapping[int, str]
    """Why a line's cells cannot be trusted, for a table read with `keep_bad_rows`."""

    def error(self, line: int, text: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {text}")

    def path_in(self, cell: str) -> Path:
        """The file that a cell names, relative to the table. Either kind of slash will do."""
        return self.path.parent / cell.strip().replace("\\", "/")

    def check_not_misnamed(self, column: str, *words: str) -> None:
        """Refuse to do without `column` if another has one of `words` in its name."""
        alike = [name for name in self.unread if set(words) & set(name.split("_"))]
        if alike and column not in self.given:
            raise InputError(
                f"{self.path} has no column {column}, but one named {alike[0][:60]}. "
                f"Rename it, or add an empty column {column}."
            )

    def respelled(self, column: str) -> "pd.Series":
        """Whether each row's name looks like an earlier one that is spelled otherwise."""
        names = self.frame[column].drop_duplicates()
        return self.frame[column].isin(names[names.map(spellings.as_it_looks).duplicated()])

    def numbers(self, column: str, allow_empty: bool = True) -> "pd.Series":
        """The column as finite floats, with NaN for an empty or NA cell."""
        import pandas as pd

        codes, spelled = pd.factorize(self.frame[column])
        texts, unit = spelled.tolist(), column.rpartition("_")[2] if "_" in column else ""
        bare = [text.lower().removesuffix(unit).rstrip() for text in texts] if unit else texts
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
    rows, separator = open_rows(path, required)
    line, header = next(rows)
    names = list(map(column_name, header))
    if missing := [name for name in required if column_name(name) not in names]:
        raise InputError(
            f"{path}, line {line}: the header has no column {', '.join(missing)}. "
            f"It needs {', '.join(required)}."
        )
    wanted = list(dict.fromkeys([*required, *optional]))
    given = [name for name in wanted if column_name(name) in names]
    if twice := [name for name in given if names.count(column_name(name)) > 1]:
        raise InputError(f"{path}, line {line}: two columns are named {twice[0]}. Keep one.")
    places = [names.index(column_name(name)) for name in given]
    numbers, columns, faults = read_body(rows, header, places)
    columns = [
        list(map(_unguarded, texts)) if "'" in "".join(texts) else texts for texts in columns
    ]
    frame = pd.DataFrame(
        dict(zip(given, columns, strict=True)), pd.Index(numbers, int, name="line"), dtype=str
    )
    frame = frame.reindex(columns=wanted, fill_value="").astype(str)
    unread = tuple(name for place, name in enumerate(names) if place not in places)
    table = Table(path, frame, frozenset(given), unread, separator, faults)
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
    with (
        atomic_write(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_guarded, columns))
        for row in rows:
            writer.writerow(map(_guarded, map(row.get, columns) if hasattr(row, "get") else row))


def _guarded(value: Any) -> str:
    text = "" if value is None or value != value else str(value).strip()
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text
