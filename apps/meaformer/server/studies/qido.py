"""QIDO-RS searches (DICOM PS3.18, 10.6) over attributes held in memory."""

import fnmatch
from collections.abc import Callable, Iterable, Sequence

from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag

from meaformer.lib.core.errors import InputError
from meaformer.server.studies.archive import Attributes, json_key, text, values
from meaformer.server.studies.folder_index import STUDY_KEYWORDS

_IGNORED = ("includefield", "fuzzymatching")


def search(found: Iterable[Attributes], query: Sequence[tuple[str, str]]) -> list[Attributes]:
    """Match and page. An attribute that is not held matches nothing, so no filter is dropped."""
    paging = {"offset": 0, "limit": None}
    tests = []
    for name, wanted in query:
        if name in paging:
            if not (wanted.isdecimal() and len(wanted) < 10):
                raise InputError(f"{name} must be a whole number.")
            paging[name] = int(wanted)
        elif name not in _IGNORED and wanted.strip("*"):
            tests.append(_matcher(name, wanted))
    matching = [item for item in found if all(test(item) for test in tests)]
    return matching[paging["offset"] :][: paging["limit"]]


def narrowest(query: Sequence[tuple[str, str]], keywords: Sequence[str]) -> tuple[str, ...]:
    """The first of these attributes that the query asks for by one exact value, and that value."""
    for keyword in keywords:
        for name, wanted in query:
            if name in (keyword, json_key(keyword)) and wanted and not set(wanted) & set("*?,\\"):
                return keyword, wanted.strip()
    return ()


def studies_of(series: Iterable[Attributes]) -> list[Attributes]:
    """The studies that these series belong to, newest first."""
    members: dict[str, list[Attributes]] = {}
    for item in series:
        members.setdefault(text(item, "StudyInstanceUID"), []).append(item)
    studies = []
    keys = [json_key(keyword) for keyword in STUDY_KEYWORDS]
    for items in members.values():
        count = sum(values(item, "NumberOfSeriesRelatedInstances")[0] for item in items)
        totals = {
            "ModalitiesInStudy": sorted({text(item, "Modality") for item in items}),
            "NumberOfStudyRelatedSeries": [len(items)],
            "NumberOfStudyRelatedInstances": [count],
        }
        study = {key: items[0][key] for key in keys if key in items[0]}
        for keyword, total in totals.items():
            study[json_key(keyword)] = {"vr": dictionary_VR(keyword), "Value": total}
        studies.append(study)
    return sorted(studies, key=lambda study: text(study, "StudyDate"), reverse=True)


def _matcher(name: str, wanted: str) -> Callable[[Attributes], bool]:
    try:
        tag = Tag(name)
        kind = dictionary_VR(tag)
    except (ValueError, KeyError, OverflowError):
        raise InputError(f"{name[:80]!r} is not a DICOM attribute to search by.") from None
    choices = wanted.replace("\\", ",").split(",") if kind in ("UI", "CS") else [wanted]

    def matches(value: str, choice: str) -> bool:
        if kind in ("DA", "TM") and "-" in choice:
            first, _, last = choice.partition("-")
            return first <= value and value[: len(last)] <= last
        # Two patients' ids may differ in case alone.
        if kind == "PN" or "*" in choice:
            value, choice = value.casefold(), choice.casefold()
        if kind == "UI" or not ("*" in choice or "?" in choice):
            return value == choice
        return fnmatch.fnmatchcase(value, choice.replace("[", "[[]"))

    key = f"{tag:08X}"

    def test(item: Attributes) -> bool:
        held = item.get(key, {}).get("Value") or []
        texts = [x.get("Alphabetic", "") if isinstance(x, dict) else str(x) for x in held]
        return any(matches(value, choice) for value in texts for choice in choices)

    return test
