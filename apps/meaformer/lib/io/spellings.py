"""Numbers, dates and answers as people spell them, with every reading that a spelling allows."""

import datetime
import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
YES_OR_NO = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0"), False),
}

# Wide enough for the shifted dates of de-identified data; any other year is a slip.
YEARS = range(1800, 2300)

_GROUPERS = " '’\u00a0\u202f\u2009"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{grouper}{_GROUPERS}]\d{{3}})+|\d+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, grouper in (".,", ",.")
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", grouper + _GROUPERS) for mark, grouper in (".,", ",.")}
DECIMAL_OR_THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2}([.,])\d{3}")

_TIME = r"(?:(?:[T:]|,? +)\d{1,2}:\d\d[\d:.,]* *(?:[AaPp][Mm])? *(?:Z|UTC|GMT|[+-][\d:]+)?)?"
_IN_DIGITS = re.compile(rf"(\d{{1,4}})([-/. ]) ?(\d{{1,2}})\2 ?(\d{{1,4}})\.?{_TIME}")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:T?\d{6}Z?)?")
_WITH_MONTH_NAME = re.compile(rf"(.*?){_TIME}")
_WEEKDAY_OR_ORDINAL = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b"
)
_NAMED_FORMS = [
    form.replace("%b", month)
    for form in ("%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %b %d")
    for month in ("%b", "%B")
]


def number_readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that `text` can be read with."""
    text = text.replace("−", "-")
    return {
        mark: float(text.translate(_TO_PLAIN[mark]))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def number_in(text: str) -> float | None:
    """The value, NaN for a word that means "no value", or None for what is not a finite number."""
    if text.lower() in NO_VALUE:
        return math.nan
    value = min(number_readings(text).values(), key=abs, default=math.inf)
    return value if math.isfinite(value) else None


def decimal_marks(texts: Sequence[str]) -> set[str]:
    """The decimal marks that `texts` prove to be in use."""
    return {
        mark
        for mark in ".,"
        if any(mark in text and list(number_readings(text)) == [mark] for text in texts)
    }


def date_readings(text: str) -> dict[str, datetime.date]:
    """The date under each possible order of day, month and year, or under "any" if it is plain."""
    forms = {"any": ["%Y %m %d"]}
    if found := _COMPACT.fullmatch(text):
        words = " ".join(found.groups())
    elif found := _IN_DIGITS.fullmatch(text):
        first, separator, second, third = found.groups()
        words, year = f"{first} {second} {third}", "%Y" if len(third) == 4 else "%y"
        if len(first) < 4 and separator == ".":
            forms = {"any": [f"%d %m {year}"]}
        elif len(first) < 4:
            forms = {"dmy": [f"%d %m {year}"], "mdy": [f"%m %d {year}"], "ymd": ["%y %m %d"]}
    elif len(text) < 60 and (found := _WITH_MONTH_NAME.fullmatch(text)):
        words = " ".join(re.findall(r"\d+|[a-z]+", _WEEKDAY_OR_ORDINAL.sub("", found[1].lower())))
        forms = {"any": _NAMED_FORMS}
    else:
        return {}
    readings: dict[str, datetime.date] = {}
    for order, candidates in forms.items():
        for form in candidates:
            with suppress(ValueError):
                readings.setdefault(order, datetime.datetime.strptime(words, form).date())
    return {order: date for order, date in readings.items() if date.year in YEARS}


def as_it_looks(name: str) -> str:
    """Alike for names that differ only in letter case or in ways that cannot be seen."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
