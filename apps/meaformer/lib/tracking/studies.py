"""A patient's scans, with what the user marked on each, in the order that they were taken."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import is_voxel_file, peek_image, read_image

MOST_VISITS = 100


@dataclass(frozen=True, eq=False)
class Study:
    image: str | Path | Volume
    clicks: Sequence[Any] = ()
    """`(i, j, k)`, one for each lesion. After the baseline, each joins a known lesion or is new."""
    mask: str | Path | NDArray[Any] | None = None
    """Every lesion of this visit, so that none is searched for."""
    date: datetime.date | None = None
    """Wins over the image's own."""
    series: str | None = None
    signed_off: bool = False
    """A reader looked for new lesions, assessed the non-targets and checked each not found."""
    states: Mapping[str, str] = field(default_factory=dict)
    """A reader's word on a lesion, by id, as in the `state` column of a table of reads."""


@dataclass(frozen=True, eq=False)
class _Entry:
    study: Study
    name: str
    patient_id: str | None
    """None unless it is DICOM."""
    date: datetime.date | None


class Timeline:
    """Checks and orders the studies from their headers. Pixels are read on demand."""

    def __init__(self, studies: Sequence[Study], allow_different_patients: bool = False) -> None:
        if not 1 <= len(studies) <= MOST_VISITS:
            raise InputError(f"Give 1 to {MOST_VISITS} visits, not {len(studies)}.")
        entries = [_entry(study, place) for place, study in enumerate(studies)]
        ids = [(entry.name, entry.patient_id) for entry in entries]
        self.is_one_patient = allow_different_patients or have_one_patient_id(ids)
        entries = _by_date(entries)
        self.patient_id = next((entry.patient_id for entry in entries if entry.patient_id), "")
        self.studies = [entry.study for entry in entries]
        self.names = [entry.name for entry in entries]
        self.dates = [entry.date for entry in entries]
        self.all_dicom = all(entry.patient_id is not None for entry in entries)
        if not len(self.studies[0].clicks) and self.studies[0].mask is None:
            when = f", which is the earliest ({self.dates[0]})" if self.dates[0] else ""
            raise InputError(
                f"No lesion is marked on the baseline, {self.names[0]}{when}. Name the baseline "
                "first, and give clicks or a mask on it."
            )
        self._held: dict[int, Volume] = {}

    def volume(self, visit: int) -> Volume:
        """Two are held, and room is made before a third is read."""
        if visit not in self._held:
            if len(self._held) == 2:
                del self._held[min(self._held)]
            self._held[visit] = _read(self.studies[visit])
        return self._held[visit]


def have_one_patient_id(ids: Sequence[tuple[str, str | None]]) -> bool:
    """Whether each image, given by name, has the same id. Two that differ are refused."""
    named = {patient_id: name for name, patient_id in ids if patient_id}
    if len(named) > 1:
        first, second, *_ = named.values()
        raise InputError(
            f"{first} and {second} have different patient ids. If they are of one patient, say so "
            "with --allow-different-patients."
        )
    return all(patient_id for _, patient_id in ids)


def _entry(study: Study, place: int) -> _Entry:
    if isinstance(study.mask, str | Path):
        is_voxel_file(Path(study.mask))  # Refuses a wrong path before any work is done.
    if isinstance(study.image, Volume):
        name, dicom = f"image {place}", study.image.dicom
    else:
        name, dicom = str(study.image), peek_image(study.image, study.series)
    if dicom is None:
        return _Entry(study, name, None, study.date)
    return _Entry(study, name, dicom.patient_id, study.date or dicom.date)


def _by_date(entries: list[_Entry]) -> list[_Entry]:
    dated = [(entry.date, entry) for entry in entries if entry.date]
    if len(dated) == len(entries):
        return [entry for _, entry in sorted(dated, key=lambda pair: pair[0])]
    for (first_date, first), (second_date, second) in pairwise(dated):
        if second_date < first_date:
            raise InputError(
                f"{second.name} ({second_date}) is older than {first.name} ({first_date}), and "
                "other images have no date to order them by. Give the visits in order."
            )
    return entries


def _read(study: Study) -> Volume:
    return study.image if isinstance(study.image, Volume) else read_image(study.image, study.series)
