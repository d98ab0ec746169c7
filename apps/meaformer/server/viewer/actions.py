"""What a reader can do to a sheet. Each action gives the next sheet and the entry to select."""

from typing import Annotated, Literal

from pydantic import Field

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Kind, Status
from meaformer.lib.core.lesion import Flag
from meaformer.lib.response.lineage import names_node
from meaformer.lib.response.protocol import NODES
from meaformer.lib.store.reads import MAX_LABEL_VALUE, Origin
from meaformer.server.viewer import linking, outlining
from meaformer.server.viewer.case import Case
from meaformer.server.viewer.doubts import needs_review
from meaformer.server.viewer.sheet import MAX_CORRECTIONS, Entry, Model, Point, Prompt, Sheet

MAX_NAME_LENGTH = 64

Outcome = tuple[Sheet, Entry | None]
Verdict = Literal["gone", "not_evaluable", "too-small", "present", "equivocal", "progression"]


def _replaced(sheet: Sheet, entry: Entry) -> Outcome:
    return sheet.with_entry(entry), entry


class Prompting(Model):
    type: Literal["prompt"]
    tool: Literal["click", "include", "exclude", "box", "line", "move", "split"]
    points_mm: tuple[Point, ...] = Field(min_length=1, max_length=2)
    id: str | None = None

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        first, last = self.points_mm[0], self.points_mm[-1]
        if self.tool in ("box", "line"):
            return self._draw(case, sheet, Prompt.model_validate({self.tool: (first, last)}))
        if self.tool in ("include", "exclude"):
            return _replaced(sheet, self._correct(case, sheet, first))
        under = _entry_at(case, sheet, first)
        if self.tool == "click":
            return (sheet, under) if under else _added(case, sheet, Prompt(click=first))
        entry = sheet.entry(self.id)
        if not entry.parents and self.tool == "split":
            raise InputError("Only a lesion of the prior study can be split.")
        if under and under is not entry:
            # That lesion is this one too: a merge, or a fragment, or no new lesion after all.
            joined = linking.reparented(case, under, under.parents + entry.parents)
            rest = [e for e in sheet.entries if self.tool == "split" or e is not entry]
            return _replaced(sheet.but(entries=tuple(rest)), joined)
        if self.tool == "move":
            moved = outlining.measured(case, entry, Prompt(click=first))
            return _replaced(sheet, moved.but(link_confidence=1.0))
        if under:
            raise InputError(f"That is inside {entry.id}. Remove that part first, then split.")
        return _added(case, sheet, Prompt(click=first), entry.parents)

    def _correct(self, case: Case, sheet: Sheet, point_mm: Point) -> Entry:
        include = self.tool == "include"
        entry = (not include and _entry_at(case, sheet, point_mm)) or sheet.entry(self.id)
        if len(entry.prompt.include + entry.prompt.exclude) >= MAX_CORRECTIONS:
            raise InputError(f"{entry.id} has {MAX_CORRECTIONS} corrections. Draw a box instead.")
        return outlining.corrected(case, entry, include, point_mm)

    def _draw(self, case: Case, sheet: Sheet, prompt: Prompt) -> Outcome:
        """A box or line is a second try at the lesion that it covers or that is missing."""
        grown, drawn = _added(case, sheet, prompt)
        assert drawn
        region = outlining.lesion_of(case, drawn).region
        covered = [
            entry
            for entry in sheet.entries
            if entry.outline and outlining.overlapping(case.lesion(entry.outline).region, region)
        ]
        missing = [e for e in sheet.entries if e.id == self.id and e.pending and not e.outline]
        if not covered + missing:
            return grown, drawn
        entry = max(covered + missing, key=lambda entry: entry.id == self.id)
        return _replaced(sheet, outlining.measured(case, entry, prompt))


def _entry_at(case: Case, sheet: Sheet, point_mm: Point) -> Entry | None:
    ijk = case.geometry.mm_to_ijk(point_mm)
    for entry in sheet.entries:
        if entry.outline and case.lesion(entry.outline).region.contains_ijk(ijk):
            return entry
    return None


def _added(case: Case, sheet: Sheet, prompt: Prompt, parents: tuple[str, ...] = ()) -> Outcome:
    if len(sheet.entries) >= MAX_LABEL_VALUE:
        raise InputError(f"A study can hold {MAX_LABEL_VALUE} lesions. Delete one first.")
    blank = Entry(
        id=linking.free_id(case, sheet),
        status=Status.NOT_ASSESSED,
        center_mm=(0, 0, 0),
        kind=Kind.NEW if sheet.prior else None,
        parents=parents,
    )
    entry = outlining.measured(case, blank, prompt)
    return sheet.but(entries=(*sheet.entries, entry)), entry


class Drag(Model):
    type: Literal["caliper"]
    id: str
    ends_mm: tuple[Point, Point, Point, Point]

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        return _replaced(sheet, outlining.with_calipers(case, sheet.entry(self.id), self.ends_mm))


class Describe(Model):
    """Sets the fields that are given. Empty words take back what was said."""

    type: Literal["describe"]
    id: str
    name: str | None = None
    organ: str | None = None
    node: bool | None = None
    kind: Literal["target", "non-target"] | None = None

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        old = entry = sheet.entry(self.id)
        if self.kind and sheet.prior:
            raise InputError("Targets are chosen at baseline. Open that study to change them.")
        if old.parents and (self.organ, self.node) != (None, None):
            raise InputError("Set the organ and the node flag where the lesion was first recorded.")
        if self.name is not None:
            entry = entry.but(name=_words(self.name))
        if self.kind:
            entry = entry.but(kind=Kind(self.kind))
        if self.organ is not None:
            organ = _words(self.organ)
            entry = entry.but(organ=organ, node=names_node(organ) if organ else None)
        if self.node is not None:
            said_node = entry.organ is None or names_node(entry.organ)
            organ = (NODES if self.node else None) if said_node else entry.organ
            entry = entry.but(node=self.node, organ=organ)
        # The selection stays: typing ends with a click, perhaps on another lesion.
        return sheet.with_entry(outlining.on_recist_slice(case, entry, old)), None


def _words(text: str) -> str | None:
    words = " ".join(text.split())
    if len(words) > MAX_NAME_LENGTH or not words.isprintable():
        raise InputError(f"Use at most {MAX_NAME_LENGTH} printable characters.")
    return words or None


class Delete(Model):
    type: Literal["delete"]
    id: str

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        entry = sheet.entry(self.id)
        if entry.parents and not entry.outline:
            raise InputError(f"{entry.id} was on the prior study. Mark it gone or not evaluable.")
        return sheet.but(entries=tuple(e for e in sheet.entries if e is not entry)), None


class Relink(Model):
    type: Literal["link"]
    id: str
    parents: tuple[str, ...]

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        if unknown := set(self.parents) - set(case.priors):
            raise InputError(f"The prior study has no lesion {min(unknown)}.")
        return linking.relinked(case, sheet, sheet.entry(self.id), self.parents)


class Mark(Model):
    type: Literal["mark"]
    id: str
    verdict: Verdict

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        entry = sheet.entry(self.id)
        allowed = verdicts(case, sheet, entry)
        if self.verdict not in allowed:
            choices = f"Choose from: {', '.join(allowed.values())}." if allowed else ""
            raise InputError(f"That does not apply to {entry.id}. {choices}".strip())
        if self.verdict in ("present", "equivocal", "progression") and entry.outline:
            return _replaced(sheet, entry.accepted().but(state=self.verdict))
        # The verdict is on each prior lesion that this one stood for, and the outline goes.
        rest = [other for other in sheet.entries if other is not entry]
        continued = {parent for other in rest for parent in other.parents}
        if self.verdict != "gone" and continued & set(entry.parents):
            raise InputError(f"{entry.id} is one fragment of several. Delete the others first.")
        marked = [
            linking.placeholder(case, parent, sheet).but(
                status=Status.DISAPPEARED if self.verdict == "gone" else Status.NOT_ASSESSED,
                state=None if self.verdict in ("gone", "not_evaluable") else self.verdict,
                origin=Origin.ACCEPTED,
                note=None,
            )
            for parent in entry.parents
            if parent not in continued
        ]
        at = sheet.entries.index(entry)
        return sheet.but(entries=(*rest[:at], *marked, *rest[at:])), marked[0] if marked else None


def verdicts(case: Case, sheet: Sheet, entry: Entry) -> dict[Verdict, str]:
    """What a reader may say of a lesion at a follow-up, in words."""
    kinds = {case.counted_before[parent].kind for parent in entry.parents}
    absent: dict[Verdict, str] = {"gone": "Gone", "not_evaluable": "Not evaluable"}
    if Kind.TARGET in kinds:
        return {**absent, "too-small": "Too small to measure"}
    if Kind.NON_TARGET in kinds:
        return {**absent, "present": "Present", "progression": "Unequivocal progression"}
    certainty: dict[Verdict, str] = {"present": "Unequivocal", "equivocal": "Equivocal"}
    return {**(absent if kinds else {}), **certainty} if sheet.prior else {}


class Accept(Model):
    """The reader has looked at one lesion: the outline is right, or the lesion is not there."""

    type: Literal["accept"]
    id: str

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        entry = sheet.entry(self.id).accepted()
        if entry.outline:
            flags = tuple(flag for flag in entry.outline.flags if flag is not Flag.NEEDS_REVIEW)
            entry = entry.but(outline=entry.outline.but(flags=flags))
        elif entry.status is Status.NOT_FOUND:
            entry = entry.but(status=Status.DISAPPEARED)
        return _replaced(sheet, entry)


class AcceptClear(Model):
    type: Literal["accept_clear"]

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        entries = (e if needs_review(sheet, e) else e.accepted() for e in sheet.entries)
        return sheet.but(entries=tuple(entries)), None


class Refresh(Model):
    """Changes nothing, but shows the response as it is against the prior study now."""

    type: Literal["refresh"]

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        return sheet, None


class SignOff(Model):
    type: Literal["sign_off"]

    def apply(self, case: Case, sheet: Sheet) -> Outcome:
        if waiting := [e.id for e in sheet.entries if e.pending or needs_review(sheet, e)]:
            raise InputError(f"Accept or correct {', '.join(waiting)} before signing off.")
        return sheet.but(signed_off=True), None


Action = Annotated[
    Prompting | Drag | Describe | Delete | Relink | Mark | Accept | AcceptClear | Refresh | SignOff,
    Field(discriminator="type"),
]


def act(case: Case, sheet: Sheet, action: Action) -> tuple[Sheet, str | None]:
    """The next sheet, and the id to select. A change to any lesion takes the sign-off back."""
    changed, touched = action.apply(case, sheet)
    if changed.entries == sheet.entries:
        return changed, touched.id if touched else None
    changed = linking.settled(case, changed.but(signed_off=False), sheet)
    # Its id may have changed with its links; its outline has not.
    same = [
        entry.id
        for entry in changed.entries
        if touched and (entry is touched or (entry.outline and entry.outline is touched.outline))
    ]
    return changed, same[0] if same else None
