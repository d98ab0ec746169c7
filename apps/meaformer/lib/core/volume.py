"""A CT scan in memory."""

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Geometry

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pydicom import Dataset


@dataclass(frozen=True, eq=False, repr=False)
class DicomSource:
    """The series that a volume came from. It has no repr, which keeps it out of logs."""

    patient_id: str
    study_uid: str
    series_uid: str
    date: datetime.date | None
    headers: "Sequence[Dataset]"
    """One for each slice k, without pixels. The slices of a multi-frame image share theirs."""
    instance_uids: tuple[str, ...]
    """Each slice's SOPInstanceUID, which is known without parsing its header."""
    frame_numbers: tuple[int, ...] | None = None
    """For a multi-frame image, each slice's frame, counted from 1."""


@dataclass(frozen=True, eq=False)
class Volume:
    hu: NDArray[np.int16] = field(repr=False)
    """Hounsfield units as `[k, j, i]`."""
    geometry: Geometry
    dicom: DicomSource | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.hu.shape != self.geometry.shape_kji:
            raise InputError(
                f"The voxels have shape {self.hu.shape}, but their geometry has "
                f"{self.geometry.shape_kji}. Give them as [slice, row, column]."
            )
