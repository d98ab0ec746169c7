"""The CT series of an archive, whether that is remote or a folder. An id is a SeriesInstanceUID."""

import dataclasses
import datetime
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_choice import AcquisitionChoiceError
from meaformer.lib.io.labels import OWN_SERIES
from meaformer.lib.io.rtstruct import read_rtstruct
from meaformer.lib.io.seg import read_seg
from meaformer.lib.io.spellings import date_readings
from meaformer.lib.io.sr import LONG_AXIS_CODES, read_sr
from meaformer.lib.store.store import Store
from meaformer.server.cache import Listing
from meaformer.server.errors import UpstreamError
from meaformer.server.studies.archive import UID, Archive, Attributes, text, values
from meaformer.server.studies.images import ImageInfo, Marks, unknown_image

TRUST_S = 1
"""How long a series is taken to be as last seen. It may still be arriving."""
LONG_TRUST_S = 20
"""The same while the archive is down, or where its images have to be counted."""
OUTLINES = {"SEG": read_seg, "RTSTRUCT": read_rtstruct}
_WAYS = (
    ("ReferencedSeries",),
    ("ReferencedFrameOfReference", "RTReferencedStudy", "RTReferencedSeries"),
    ("CurrentRequestedProcedureEvidence", "ReferencedSeries"),
)


class DicomStudies:
    def __init__(self, archive: Archive, store: Store) -> None:
        self.archive, self._store = archive, store
        self._seen: dict[str, tuple[ImageInfo, float]] = {}
        self._sources = store.notes("sources:")
        self._acquisitions = store.notes("acquisitions:")
        self._scans = Listing(lambda: list(map(_info, archive.series({"Modality": "CT"}))))
        self._made_on = {x: Listing(partial(self._sources_by_series, x)) for x in [*OUTLINES, "SR"]}

    def images(self) -> dict[str, ImageInfo]:
        """Once a series has proved to hold several acquisitions, those stand in its place."""
        images = {info.id: info for info in self._scans()}
        for uid, note in list(self._acquisitions.items()):
            if note["choices"] and (whole := images.pop(uid, None)):
                images |= {x: dataclasses.replace(whole, id=x) for x in note["choices"]}
        return images

    def image(self, image: str) -> ImageInfo:
        if not re.fullmatch(rf"{UID}(:[1-9][0-9]{{0,3}})?", image):
            raise unknown_image(image)
        return dataclasses.replace(self._series(image.partition(":")[0]), id=image)

    def load(self, info: ImageInfo) -> Volume:
        uid, note = info.series_uid, self._acquisitions.get(info.series_uid)
        if not (note and note["choices"] and note["stamp"] == info.stamp):
            try:
                whole, choices = self.archive.volume(info.study_uid, uid), {}
            except AcquisitionChoiceError as error:
                choices = error.choices
            if choices or note:
                self._acquisitions[uid] = note = {"stamp": info.stamp, "choices": choices}
                self._store.update_note(f"acquisitions:{uid}", note)
            if not choices and info.id == uid:
                return whole
        choices = note["choices"] if note else {}
        if info.id in choices:
            return self.archive.volume(info.study_uid, info.id)
        if info.id != uid:
            raise unknown_image(info.id)
        listed = "; ".join(f"{image} ({words})" for image, words in choices.items())
        raise AcquisitionChoiceError(
            f"The series holds several acquisitions. Name one as the image: {listed}.", choices
        )

    def marked(self, calipers: bool) -> set[str]:
        kinds = [*OUTLINES, "SR"] if calipers else OUTLINES
        return set().union(*(sources for kind in kinds for sources in self._made_on[kind]()))

    def marks(self, info: ImageInfo, volume: Volume) -> Marks:
        """Every SEG, RTSTRUCT and SR on this series. One that is faulty costs only itself."""
        marks = Marks()
        for series in self._results(info):
            kind, uid = text(series, "Modality"), text(series, "SeriesInstanceUID")
            try:
                for dataset in self.archive.datasets(info.study_uid, uid):
                    if kind == "SR":
                        marks.axes.extend(read_sr(dataset, volume))
                    else:
                        marks.outlines.extend(OUTLINES[kind](dataset, volume))
            except InputError as error:
                marks.skipped.append(f"{kind} {uid}: {error}")
        return marks

    def _series(self, uid: str) -> ImageInfo:
        """A series that was seen before stays known while the archive is down."""
        info, until = self._seen.get(uid, (None, 0))
        if info and time.monotonic() < until:
            return info
        try:
            found = self.archive.series({"SeriesInstanceUID": uid}, quick=info is not None)
            info, trust_s = _only_ct(uid, found), TRUST_S
            if not info.stamp:
                count = self.archive.count(info.study_uid, uid)
                info, trust_s = dataclasses.replace(info, stamp=str(count)), LONG_TRUST_S
        except UpstreamError:
            if not info:
                raise
            trust_s = LONG_TRUST_S
        self._seen[uid] = info, time.monotonic() + trust_s
        return info

    def _results(self, info: ImageInfo) -> list[Attributes]:
        """Each of our own saves holds a whole read, so only the last of those counts."""
        others, own = [], {}
        study = self.archive.series({"StudyInstanceUID": info.study_uid})
        for series in sorted(study, key=lambda x: (text(x, "SeriesNumber").zfill(12), str(x))):
            if text(series, "Modality") not in (*OUTLINES, "SR"):
                continue
            sources = self._contents(series)["series"]
            if sources and info.series_uid not in sources:
                continue
            if text(series, "SeriesDescription").startswith(OWN_SERIES):
                own[text(series, "Modality")] = series
            else:
                others.append(series)
        return [*own.values(), *others]

    def _sources_by_series(self, modality: str) -> list[list[str]]:
        """A dose report also names the series that it is about, and marks nothing."""
        results = self.archive.series({"Modality": modality})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._contents, [x for x in results if not self._known_contents(x)]))
        known = filter(None, map(self._known_contents, results))
        return [contents["series"] for contents in known if contents["marks"]]

    def _known_contents(self, series: Attributes) -> dict[str, Any] | None:
        known = self._sources.get(text(series, "SeriesInstanceUID"), {})
        return known if known.get("stamp") == _stamp(series) else None

    def _contents(self, series: Attributes) -> dict[str, Any]:
        """The series that a SEG, RTSTRUCT or SR was made on, and whether it marks anything there.

        Each is asked once, and again if more objects join it.
        """
        if known := self._known_contents(series):
            return known
        study, uid = text(series, "StudyInstanceUID"), text(series, "SeriesInstanceUID")
        try:
            items = self.archive.metadata(study, uid)
        except (InputError, UpstreamError):
            return {"series": []}
        found = {text(x, "SeriesInstanceUID") for way in _WAYS for x in _follow(items, way)}
        marks = text(series, "Modality") != "SR" or _has_long_axis(items)
        self._sources[uid] = {"series": sorted(found), "marks": marks, "stamp": _stamp(series)}
        self._store.update_note(f"sources:{uid}", self._sources[uid])
        return self._sources[uid]


def _only_ct(uid: str, found: list[Attributes]) -> ImageInfo:
    if not found:
        raise unknown_image(uid)
    if len(found) > 1:
        raise InputError(
            f"{len(found)} studies hold a series with this UID, so it names none of them. "
            "Give the series new UIDs."
        )
    if (modality := text(found[0], "Modality")) not in ("CT", ""):
        raise InputError(f"The series is {modality}, not CT. Open a CT series.")
    return _info(found[0])


def _has_long_axis(items: list[Attributes]) -> bool:
    while items := _follow(items, ("Content",)):
        if any(
            text(x, "CodeValue") in LONG_AXIS_CODES for x in _follow(items, ("ConceptNameCode",))
        ):
            return True
    return False


def _stamp(series: Attributes) -> str:
    return text(series, "NumberOfSeriesRelatedInstances")


def _follow(items: list[Attributes], sequences: tuple[str, ...]) -> list[Attributes]:
    for keyword in sequences:
        items = [inner for item in items for inner in values(item, f"{keyword}Sequence")]
    return items


@lru_cache(2**14)
def _date(written: str) -> datetime.date | None:
    return date_readings(written).get("any")


def _info(series: Attributes) -> ImageInfo:
    return ImageInfo(
        id=text(series, "SeriesInstanceUID"),
        stamp=_stamp(series),
        patient=text(series, "PatientID"),
        study_uid=text(series, "StudyInstanceUID"),
        date=_date(text(series, "StudyDate") or text(series, "SeriesDate")),
        time=text(series, "StudyTime"),
        description=text(series, "SeriesDescription"),
    )
