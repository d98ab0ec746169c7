"""CDISC SDTM out: TU, TR and RS."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from meaformer.lib.core.evolution import Kind
from meaformer.lib.io.tables import write_table
from meaformer.lib.response.history import State
from meaformer.lib.response.lineage import TOO_SMALL_MM, Counted, names_node
from meaformer.lib.response.results_table import Assessed

_PREFIXES = {Kind.TARGET: "T", Kind.NON_TARGET: "NT", Kind.NEW: "NEW"}
_TESTS = {
    "TUMIDENT": "Tumor Identification",
    "TUSPLIT": "Tumor Split",
    "TUMERGE": "Tumor Merged",
    "LDIAM": "Longest Diameter",
    "LPERP": "Longest Perpendicular",
    "TUMSTATE": "Tumor State",
    "SUMDIAM": "Sum of Diameter",
    "TRGRESP": "Target Response",
    "NTRGRESP": "Non-target Response",
    "NEWLPROG": "New Lesion Progression",
    "OVRLRESP": "Overall Response",
    "BESTRESP": "Best Overall Response",
}
_FIELDS = {
    "TU": "SPID LNKID TESTCD TEST ORRES STRESC LOC",
    "TR": "GRPID LNKID TESTCD TEST ORRES ORRESU STRESC STRESN STRESU STAT",
    "RS": "TESTCD TEST CAT ORRES STRESC",
}

_Records = Iterator[tuple[int | None, dict[str, Any]]]
"""Each record's visit, and its fields without the domain's prefix."""


def write_sdtm(folder: str | Path, patients: Sequence[Assessed], study: str) -> None:
    """Write tu.csv, tr.csv and rs.csv. `study` is the STUDYID of those who have none."""
    for domain, records in (("TU", _identities), ("TR", _results), ("RS", _responses)):
        fields = _FIELDS[domain].split()
        columns = [
            *("STUDYID", "DOMAIN", "USUBJID"),
            *(domain + name for name in ("SEQ", *fields, "EVAL", "EVALID")),
            *("VISITNUM", "VISIT", f"{domain}DTC"),
        ]
        rows = _rows(domain, fields, records, patients, study)
        write_table(Path(folder) / f"{domain.lower()}.csv", columns, rows)


def _rows(
    domain: str,
    fields: list[str],
    records: Callable[[Assessed], _Records],
    patients: Sequence[Assessed],
    study: str,
) -> Iterator[list[Any]]:
    sequence: Counter[str] = Counter()
    for patient in patients:
        history = patient.history
        for visit, record in records(patient):
            sequence[history.patient] += 1
            record = {"TEST": _TESTS[record["TESTCD"]], "ORRES": record["STRESC"]} | record
            timing: tuple[Any, ...] = ("", "", "")
            if visit is not None:
                timepoint = history.timepoints[visit]
                name = timepoint.name or (f"FOLLOW-UP {visit}" if visit else "BASELINE")
                timing = (timepoint.number or visit + 1, name, patient.responses[visit].date)
            yield [
                *(history.study or study, domain, history.patient, sequence[history.patient]),
                *map(record.get, fields),
                *(history.evaluator, history.evaluator_id, *timing),
            ]


def _linked(patient: Assessed) -> Iterator[tuple[int, Counted, str, str]]:
    """Each lesion at each visit, with its link id and the TU test that identifies it there."""
    links: dict[str, str] = {}
    used: set[str] = set()
    numbered = {
        kind: map(f"{prefix}{{:02d}}".format, count(1)) for kind, prefix in _PREFIXES.items()
    }
    from_sdtm = bool(patient.history.timepoints[0].number)
    for visit, response in enumerate(patient.responses):
        before = dict(links)
        divided = {name for lesion in response.lesions for name in lesion.parents}
        followed = {lesion.lesion for lesion in patient.responses[visit - 1].lesions if visit}
        for lesion in response.lesions:
            name, test = lesion.lesion, ""
            if lesion.parents or (name in divided and not from_sdtm):
                parents = sorted({before[one] for one in {name, *lesion.parents} & followed})
                stem = "/".join(parents or [before[lesion.parents[0]]])
                test = "TUMERGE" if len(parents) > 1 else "TUSPLIT"
                ids: Iterator[str] = (f"{stem}.{n}" if n else stem for n in count())
            elif name not in links:
                test, ids = "TUMIDENT", numbered[lesion.kind]
            if test:
                links[name] = name if from_sdtm else next(one for one in ids if one not in used)
                used.add(links[name])
            yield visit, lesion, links[name], test


def _identities(patient: Assessed) -> _Records:
    for visit, lesion, link, test in _linked(patient):
        if test:
            site = lesion.organ
            if lesion.node != names_node(site):  # SDTM tells a node by its location alone.
                site = f"{site} lymph node".strip() if lesion.node else ""
            record = {"SPID": lesion.lesion, "LNKID": link, "TESTCD": test, "LOC": site.upper()}
            yield visit, record | {"STRESC": lesion.kind.upper()}


def _results(patient: Assessed) -> _Records:
    by_visit: list[list[dict[str, Any]]] = [[] for _ in patient.responses]
    for visit, lesion, link, _ in _linked(patient):
        common = {"GRPID": lesion.kind.upper(), "LNKID": link}
        if lesion.kind is Kind.TARGET or lesion.diameter_mm:
            record = _size("LPERP" if lesion.node else "LDIAM", lesion.diameter_mm)
            if lesion.state is State.TOO_SMALL and lesion.diameter_mm == TOO_SMALL_MM:
                record |= {"ORRES": "TOO SMALL TO MEASURE", "ORRESU": ""}
            by_visit[visit].append(common | record)
        if lesion.kind is not Kind.TARGET:
            record = {"TESTCD": "TUMSTATE", "STRESC": _state_words(lesion)}
            by_visit[visit].append(common | record | {"STAT": "" if lesion.state else "NOT DONE"})
    for visit, response in enumerate(patient.responses):
        if any(lesion.kind is Kind.TARGET for lesion in response.lesions):
            by_visit[visit].append({"GRPID": "TARGET"} | _size("SUMDIAM", response.sum_mm))
        yield from ((visit, record) for record in by_visit[visit])


def _size(test: str, size_mm: float | None) -> dict[str, Any]:
    if size_mm is None:
        return {"TESTCD": test, "STRESC": "", "STAT": "NOT DONE"}
    return {"TESTCD": test, "STRESC": size_mm, "STRESN": size_mm, "ORRESU": "mm", "STRESU": "mm"}


def _state_words(lesion: Counted) -> str:
    is_new = lesion.kind is Kind.NEW
    if lesion.state is State.PROGRESSION:
        return "FURTHER INCREASE" if is_new else "UNEQUIVOCAL PROGRESSION"
    if lesion.state in (State.PRESENT, State.TOO_SMALL):
        return "UNEQUIVOCAL" if is_new else "PRESENT"
    return (lesion.state or "").upper()


def _responses(patient: Assessed) -> _Records:
    category = {"CAT": patient.responses[0].criteria.words}
    for visit, response in enumerate(patient.responses):
        codes = {
            "TRGRESP": response.target,
            "NTRGRESP": response.non_target,
            "NEWLPROG": response.new_lesions.upper(),
            "OVRLRESP": response.overall,
        }
        for test, code in codes.items():
            if code:
                yield visit, category | {"TESTCD": test, "STRESC": code}
    yield None, category | {"TESTCD": "BESTRESP", "STRESC": patient.outcome.best}
