"""A DICOM series as a volume."""

import datetime
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.volume import DicomSource, Volume
from meaformer.lib.io.dicom_choice import choose_stack, grouped
from meaformer.lib.io.dicom_files import Instance, files_under, read_instance
from meaformer.lib.io.dicom_frames import Plane, store_frame_hu
from meaformer.lib.io.dicom_pixels import stored_frames
from meaformer.lib.io.limits import allocate, refusing_damage
from meaformer.lib.io.spellings import date_readings

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_THREADS = 8


def read_dicom(path: Path, series: str | None = None) -> Volume:
    """Read one file, or the CT series among the files under a folder."""
    return volume_from_files(files_under(path), series, path)


def peek_dicom(path: Path, series: str | None = None) -> DicomSource:
    """What `read_dicom` would give as the volume's source, from the headers alone."""
    instances = list(filter(None, map(read_instance, files_under(path))))
    with refusing_damage(path):
        return _source(choose_stack(path, instances, series))


def volume_from_files(
    paths: Iterable[Path], series: str | None = None, name: object = "The series"
) -> Volume:
    """Read the CT series among these files. `name` stands for them in a refusal."""
    return _volume(name, list(filter(None, map(read_instance, paths))), series)


def volume_from_datasets(datasets: Iterable["Dataset"], series: str | None = None) -> Volume:
    """Stack datasets that hold their pixels, given in any order. The volume keeps none of them."""
    return _volume("The series", list(map(Instance.from_dataset, datasets)), series)


def _volume(name: object, instances: list[Instance], series: str | None) -> Volume:
    with refusing_damage(name):
        planes = choose_stack(name, instances, series)
        hu = allocate(name, (len(planes), *planes[0].shape_ji), np.int16, zeroed=False)
        geometry = _geometry(planes)
        _fill(hu, planes)
        return Volume(hu, geometry, _source(planes))


def _geometry(planes: list[Plane]) -> Geometry:
    i_step, j_step = planes[0].steps_mm()
    origins = np.array([plane.origin_mm for plane in planes])
    # The thickest slice decides what is measurable.
    thickness_mm = max(max(plane.frame.numbers("SliceThickness"), default=0) for plane in planes)
    if not thickness_mm > 0:
        normal = np.cross(i_step, j_step)
        steps_mm = np.diff(origins @ normal) / np.linalg.norm(normal)
        thickness_mm = float(np.median(steps_mm)) if steps_mm.size else 1.0
    return Geometry((len(planes), *planes[0].shape_ji), i_step, j_step, origins, thickness_mm)


def _fill(hu: NDArray[np.int16], planes: list[Plane]) -> None:
    """Decode each file straight into its slices. The codecs release the interpreter's lock."""

    def fill(slices: list[int]) -> None:
        k_of = {planes[k].frame.index: k for k in slices}
        instance = planes[slices[0]].frame.instance
        with refusing_damage(instance.name):
            for index, stored in enumerate(stored_frames(instance)):
                if (k := k_of.get(index)) is not None:
                    store_frame_hu(planes[k].frame, stored, hu[k])

    files = grouped(range(len(planes)), lambda k: planes[k].frame.instance)
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        list(pool.map(fill, files.values()))


def _source(planes: list[Plane]) -> DicomSource:
    first = planes[0].frame.instance
    multi_frame = "PerFrameFunctionalGroupsSequence" in first.tags
    return DicomSource(
        first.text("PatientID"),
        first.text("StudyInstanceUID"),
        first.text("SeriesInstanceUID"),
        _date(first),
        _Headers([plane.frame.instance for plane in planes]),
        tuple(plane.frame.instance.text("SOPInstanceUID") for plane in planes),
        tuple(plane.frame.index + 1 for plane in planes) if multi_frame else None,
    )


def _date(instance: Instance) -> datetime.date | None:
    texts = map(instance.text, ("StudyDate", "SeriesDate", "AcquisitionDate"))
    return next(filter(None, (date_readings(text).get("any") for text in texts)), None)


class _Headers(Sequence["Dataset"]):
    """Each slice's header. One that is in a file is parsed when it is first asked for."""

    def __init__(self, instances: list[Instance]) -> None:
        self._keys = [instance.path or id(instance) for instance in instances]
        self._parsed: dict[Path | int, Dataset] = {
            id(instance): instance.header() for instance in set(instances) if not instance.path
        }

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[n] for n in range(len(self))[k]]
        key = self._keys[k]
        if isinstance(key, Path) and key not in self._parsed:
            self._parsed.setdefault(key, Instance({}, "", key).header())
        return self._parsed[key]
