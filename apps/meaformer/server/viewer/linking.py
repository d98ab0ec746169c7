"""Keeps a sheet's ids and placeholders true to its links, whatever the reader has changed."""

from meaformer.lib.core.evolution import Kind, Status
from meaformer.lib.store.reads import Origin
from meaformer.lib.tracking.lineage import inherit_ids, next_id
from meaformer.server.regridding import CHANGED
from meaformer.server.viewer import outlining
from meaformer.server.viewer.case import Case
from meaformer.server.viewer.sheet import Entry, Sheet, point

ORPHANED = "Its lesion has been deleted from the prior study. Relink it, delete it or accept it."


def free_id(case: Case, sheet: Sheet) -> str:
    return next_id([*case.used_ids, *case.last_seen, *(entry.id for entry in sheet.entries)])


def reparented(case: Case, entry: Entry, parents: tuple[str, ...]) -> Entry:
    changes = {"parents": tuple(dict.fromkeys(parents)), "link_confidence": 1.0, "state": None}
    return outlining.on_recist_slice(case, entry.accepted().but(**changes), entry)


def relinked(case: Case, sheet: Sheet, old: Entry, parents: tuple[str, ...]) -> tuple[Sheet, Entry]:
    """`old` as what became of `parents`, which are taken from the entries that had them.

    In a merge, their outlines beside it join it. Otherwise an outline that the reader had
    accepted stays, as a second fragment.
    """
    lesion, gained = outlining.lesion_of(case, old), set(parents) - set(old.parents)
    merging = bool(old.parents) and set(old.parents) < set(parents)
    joining = [
        other
        for other in sheet.entries
        if merging and other.outline and gained & set(other.parents)
        if outlining.adjacent(lesion, case.lesion(other.outline))
    ]
    entry = reparented(case, old, parents + tuple(p for other in joining for p in other.parents))
    if joining:
        entry = outlining.joined(case, entry, joining)
    entries = []
    for other in sheet.entries:
        kept = tuple(parent for parent in other.parents if parent not in gained)
        if other is old:
            entries.append(entry)
        elif kept == other.parents or not (merging or other.pending):
            entries.append(other)
        elif kept and other not in joining:
            entries.append(other.but(parents=kept))
    return sheet.but(entries=tuple(entries)), entry


def reconciled(case: Case, sheet: Sheet) -> Sheet:
    """`sheet` against the prior study as it is saved now, which a reader may have changed."""
    if sheet.basis != case.basis:
        sheet = sheet.but(basis=case.basis, signed_off=False)
    if sheet.prior and not case.past.visits:
        entries = (e.but(parents=(), kind=None, state=None) for e in sheet.entries if e.outline)
        return sheet.but(prior=None, signed_off=False, entries=tuple(entries))

    def checked(entry: Entry) -> Entry:
        parents = tuple(parent for parent in entry.parents if parent in case.priors)
        if parents == entry.parents:
            return entry
        return entry.but(parents=parents, origin=Origin.PROPOSED, note=ORPHANED)

    def is_moot(entry: Entry) -> bool:
        """It says only what became of a lesion that the prior study no longer has."""
        is_orphan = bool(entry.parents) and not case.priors.keys() & entry.parents
        return is_orphan and not entry.outline and entry.note != CHANGED

    kept = (checked(entry) for entry in sheet.entries if not is_moot(entry))
    fitted = settled(case, sheet.but(entries=tuple(kept)), sheet)
    return sheet if fitted.entries == sheet.entries else fitted.but(signed_off=False)


def settled(case: Case, sheet: Sheet, before: Sheet) -> Sheet:
    """Give each prior lesion an entry, and each entry the id and description of its parents."""
    if not sheet.prior:
        return sheet
    continued = {parent for entry in sheet.entries if entry.outline for parent in entry.parents}
    entries = [entry for entry in sheet.entries if entry.outline or entry.id not in continued]
    listed = continued | {entry.id for entry in entries if not entry.outline}
    missing = [placeholder(case, name, before) for name in case.priors if name not in listed]
    names = _names(case, entries)
    renamed = [_named(case, entry, name) for entry, name in zip(entries, names, strict=True)]
    return sheet.but(entries=(*missing, *renamed))


def _names(case: Case, entries: list[Entry]) -> list[str]:
    """Each entry's id by the tracker's rules, with ties broken so that few ids change."""

    def foremost_first(entry: Entry) -> list[str]:
        def standing(name: str) -> tuple[bool, bool, float]:
            counted = case.counted_before[name]
            return counted.kind is Kind.TARGET, name == entry.id, counted.diameter_mm or 0

        return sorted(entry.parents, key=standing, reverse=True)

    new = {
        entry.id
        for entry in entries
        if not entry.parents and entry.id not in case.last_seen and "." not in entry.id
    }
    named = [entry for entry in entries if entry.id not in new]
    claims = [float(entry.id in entry.parents) for entry in named]
    used = {*case.used_ids.difference(e.id for e in named), *case.last_seen, *new}
    names = iter(inherit_ids([foremost_first(entry) for entry in named], claims, used))
    return [entry.id if entry.id in new else next(names) for entry in entries]


def _named(case: Case, entry: Entry, name: str) -> Entry:
    if name == entry.id:
        return entry
    if not entry.parents:
        return entry.but(id=name, name=None, kind=Kind.NEW, organ=None, node=None)
    parent = case.priors[name if name in entry.parents else entry.parents[0]]
    return entry.but(id=name, **vars(parent.description))


def placeholder(case: Case, name: str, before: Sheet) -> Entry:
    """A prior lesion that nothing here continues. Nobody has said that it is gone."""
    prior = case.priors[name]
    places = [entry.center_mm for entry in before.entries if name in entry.parents]
    return Entry(
        id=name,
        status=Status.NOT_ASSESSED,
        center_mm=places[0] if places else point(prior.center_mm),
        parents=(name,),
        origin=Origin.PROPOSED,
        note="Nothing here continues it. Click where it is, or mark it as gone.",
        **vars(prior.description),
    )
