"""What the rules are given: each visit's reads, whether from a table, from SDTM or from images."""

import datetime
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind

# SDTM has no field for "provisional", so it stands where no reader of the tables can miss it.
PROVISIONAL_EVALUATOR_ID = "MEAFORMER, PROVISIONAL"


class Criteria(StrEnum):
    RECIST = "recist"
    IRECIST = "irecist"

    @property
    def words(self) -> str:
        return "RECIST 1.1" if self is Criteria.RECIST else "iRECIST"


@dataclass(frozen=True)
class Protocol:
    """What a trial's protocol decides about the best overall response."""

    stable_days: int = 42
    """How long after baseline stable disease starts to count."""
    confirm: bool = False
    """Whether a CR or PR counts only once a later visit has confirmed it."""


class State(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    PROGRESSION = "progression"
    EQUIVOCAL = "equivocal"
    TOO_SMALL = "too-small"


class Read(NamedTuple):
    """One lesion at one visit. What is left out is taken from its past, or from its parents."""

    lesion: str
    kind: Kind | None = None
    diameter_mm: float | None = None
    state: State | None = None
    organ: str = ""
    node: bool | None = None
    parents: tuple[str, ...] = ()
    """The lesions that it split or merged from."""
    short_axis_mm: float | None = None
    """Where both axes are known: counted in place of `diameter_mm` if the lesion is a node."""
    line: int = 0
    """Where a table gave it."""


class ReadError(InputError):
    """A read that contradicts itself or the patient's history."""

    def __init__(self, text: str, line: int = 0) -> None:
        super().__init__(text)
        self.line = line


class When(NamedTuple):
    """A visit's date. SDTM may give only the month, or scans on several days."""

    first: datetime.date
    last: datetime.date
    text: str

    @classmethod
    def on(cls, date: datetime.date) -> "When":
        return cls(date, date, date.isoformat())


def days_between(earlier: When | None, later: When | None) -> int | None:
    """The fewest days that can have passed, or None without both dates."""
    return (later.first - earlier.last).days if earlier and later else None


def lasts(days: int, earlier: When | None, later: When | None) -> bool:
    """Whether `days` have passed. Visits without dates are taken to be far enough apart."""
    passed = days_between(earlier, later)
    return passed is None or passed >= days


class Timepoint(NamedTuple):
    when: When | None
    reads: tuple[Read, ...]
    slice_thickness_mm: float | None = None
    number: str = ""
    """SDTM's VISITNUM."""
    name: str = ""
    """SDTM's VISIT."""


class History(NamedTuple):
    """One reader's visits of one patient, baseline first."""

    patient: str
    timepoints: tuple[Timepoint, ...]
    evaluator: str = ""
    evaluator_id: str = ""
    study: str = ""
