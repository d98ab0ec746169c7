"""Which lesions a reader must look at one by one, and why."""

from meaformer.lib.core.evolution import Status
from meaformer.lib.core.lesion import Flag
from meaformer.server.viewer.sheet import Entry, Sheet

SURE_LINK = 0.7
_PARTLY_SEEN = {Flag.TOUCHES_EDGE, Flag.MISSING_SLICES}


def link_doubts(sheet: Sheet, entry: Entry) -> list[str]:
    """What is in doubt about a proposal, beyond its outline."""
    doubts = [entry.note] if entry.note else []
    if not entry.pending or entry.status is Status.DISAPPEARED:
        return doubts
    if not entry.outline:
        return doubts or ["Not seen here. Click where it is, or say what became of it."]
    if len(entry.parents) > 1 or fragments(sheet, entry):
        doubts.append("Check the merge or split.")
    elif entry.link_confidence < SURE_LINK:
        doubts.append("Check that this is the same lesion.")
    return doubts


def fragments(sheet: Sheet, entry: Entry) -> list[Entry]:
    """The other lesions that come from the same prior one."""
    return [e for e in sheet.entries if e.id != entry.id and set(e.parents) & set(entry.parents)]


def needs_review(sheet: Sheet, entry: Entry) -> bool:
    flags = set(entry.outline.flags if entry.outline else ())
    partly_seen = entry.pending and flags & _PARTLY_SEEN
    return bool(Flag.NEEDS_REVIEW in flags or partly_seen or link_doubts(sheet, entry))
