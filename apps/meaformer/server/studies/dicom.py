"""The CT series of an archive, whether that is remote or a folder. An id is a SeriesInstanceUID."""

import datetime
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import OWN_SERIES
from meaformer.lib.io.rtstruct import read_rtstruct
from meaformer.lib.io.seg import read_seg
from meaformer.lib.io.spellings import date_readings
from meaformer.lib.io.sr import read_sr
from meaformer.lib.store.store import Store
from meaformer.server.errors import UpstreamError
from meaformer.server.studies.archive import UID, Archive, Attributes, text, values
from meaformer.server.studies.images import ImageInfo, Marks, unknown_image

TRUST_S = 1
"""How long a series is taken to be as last seen. It may still be arriving."""
TRUST_WHILE_DOWN_S = 20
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
        self._sources = {uid: set(note["series"]) for uid, note in store.notes("sources:").items()}

    def images(self) -> dict[str, ImageInfo]:
        return {info.id: info for info in map(_info, self.archive.series({"Modality": "CT"}))}

    def image(self, image: str) -> ImageInfo:
        """A series that was seen before stays known while the archive is down."""
        if not re.fullmatch(UID, image):
            raise unknown_image(image)
        info, until = self._seen.get(image, (None, 0))
        if info and time.monotonic() < until:
            return info
        try:
            found = self.archive.series({"SeriesInstanceUID": image}, quick=info is not None)
        except UpstreamError:
            if not info:
                raise
            self._seen[image] = info, time.monotonic() + TRUST_WHILE_DOWN_S
            return info
        found = [series for series in found if text(series, "SeriesInstanceUID") == image]
        if not found:
            raise unknown_image(image)
        if len(found) > 1:
            raise InputError(
                f"{len(found)} studies hold a series with this UID, so it names none of them. "
                "Give the series new UIDs."
            )
        if (modality := text(found[0], "Modality")) not in ("CT", ""):
            raise InputError(f"The series is {modality}, not CT. Open a CT series.")
        info = _info(found[0])
        self._seen[image] = info, time.monotonic() + TRUST_S
        return info

    def load(self, info: ImageInfo) -> Volume:
        return self.archive.volume(info.study_uid, info.id)

    def marked(self, calipers: bool) -> set[str]:
        kinds = [*OUTLINES, "SR"] if calipers else OUTLINES
        results = [x for kind in kinds for x in self.archive.series({"Modality": kind})]
        with ThreadPoolExecutor(4) as pool:
            return set().union(*pool.map(self._sources_of, results))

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

    def _results(self, info: ImageInfo) -> list[Attributes]:
        """Each of our own saves holds a whole read, so only the last of those counts."""
        others, own = [], {}
        study = self.archive.series({"StudyInstanceUID": info.study_uid})
        for series in sorted(study, key=lambda x: (text(x, "SeriesNumber").zfill(12), str(x))):
            if text(series, "Modality") not in (*OUTLINES, "SR"):
                continue
            sources = self._sources_of(series)
            if sources and info.id not in sources:
                continue
            if text(series, "SeriesDescription").startswith(OWN_SERIES):
                own[text(series, "Modality")] = series
            else:
                others.append(series)
        return [*own.values(), *others]

    def _sources_of(self, series: Attributes) -> set[str]:
        """The series that a SEG, RTSTRUCT or SR says it was made on. Each is asked once."""
        study, uid = text(series, "StudyInstanceUID"), text(series, "SeriesInstanceUID")
        if uid not in self._sources:
            try:
                items = self.archive.metadata(study, uid)
            except (InputError, UpstreamError):
                return set()
            found = {text(x, "SeriesInstanceUID") for way in _WAYS for x in _follow(items, way)}
            self._store.update_note(f"sources:{uid}", {"series": sorted(found)})
            self._sources[uid] = found
        return self._sources[uid]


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
        stamp=text(series, "NumberOfSeriesRelatedInstances"),
        patient=text(series, "PatientID"),
        study_uid=text(series, "StudyInstanceUID"),
        date=_date(text(series, "StudyDate") or text(series, "SeriesDate")),
        time=text(series, "StudyTime"),
        description=text(series, "SeriesDescription"),
    )
