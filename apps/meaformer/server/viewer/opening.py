"""The sheet that a reader starts from: what is saved, else proposals, else nothing."""

from contextlib import suppress
from typing import Literal, NamedTuple

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_choice import AcquisitionChoiceError
from meaformer.lib.store.reads import FINAL, Read, SavedRead, Version
from meaformer.server.courses import basis_of
from meaformer.server.site import Site
from meaformer.server.studies.archive import text
from meaformer.server.viewer.case import Case, sheet_of
from meaformer.server.viewer.doubts import needs_review
from meaformer.server.viewer.linking import reconciled
from meaformer.server.viewer.progress import Progress
from meaformer.server.viewer.sheet import Sheet

Start = Literal["saved", "proposals", "imported", "blank"]
MOVED = "Its lesion has been moved on the prior study. Check that this is the same one."


class Opened(NamedTuple):
    case: Case
    sheet: Sheet
    saved: SavedRead | None
    as_saved: bool
    notices: list[str]
    prior: str | None
    """The study that this one would follow if it were tracked now."""


def acquisition_to_open(site: Site, image: str) -> str:
    """The image itself or, in a series of several acquisitions, the only one that has been read."""
    try:
        site.volume(image)
    except AcquisitionChoiceError as error:
        read = [choice for choice in error.choices if site.store.latest(choice)]
        if len(read) != 1:
            raise
        return read[0]
    return image


def frames_of(case: Case) -> list[str] | None:
    """The viewer shows a whole series, so it must know which images are this acquisition's."""
    source = case.volume.dicom
    if not source or case.info.id == case.info.series_uid:
        return None
    frames = source.frame_numbers or [1] * len(source.instance_uids)
    return [f"{uid}/{n}" for uid, n in zip(source.instance_uids, frames, strict=True)]


def open_sheet(site: Site, image: str, start: Start, progress: Progress) -> Opened:
    saved, prior = site.latest(image), site.prior_of(image)
    skipped: list[str] = []
    if saved and start == "saved":
        read = saved.read
    elif prior and start != "blank":
        progress("Loading the prior study", 0)
        read = site.propose(image, prior, progress)
    else:
        imported = site.imported(image, skipped) if start == "imported" else None
        read = imported or Read(site.blank_visit(image), {}, prior=prior)

    given = sheet_of(read)
    case = Case(site, given)
    is_saved = bool(saved and read is saved.read)
    then = site.store.before(saved.version) if saved and is_saved else []
    given = given.but(basis=basis_of(then) if is_saved else case.basis)
    sheet = reconciled(case, _with_moves_noted(case, given, then))
    as_saved = is_saved and sheet == given
    doubtful_first = sorted(sheet.entries, key=lambda e: not (e.pending and needs_review(sheet, e)))
    notices = [*(f"Left out: {why}" for why in skipped), *_notices(site, case, sheet, prior)]
    if sheet.basis != given.basis:
        notices.append("An earlier study has changed since this one was saved. Check and save it.")
    if start == "imported":
        notices.append("These are from another tool. Delete any that is not a lesion.")
    return Opened(case, sheet.but(entries=tuple(doubtful_first)), saved, as_saved, notices, prior)


def importable(site: Site, image: str) -> list[str]:
    """What other tools have marked on a first study. It may be organs, so it is only offered."""
    if site.store.versions(image) or site.prior_of(image):
        return []
    marks = site.library.marks(image)
    names = [outline.name for outline in marks.outlines] + [axes.name for axes in marks.axes]
    return [*dict.fromkeys(name or "unnamed" for name in names)]


def saved_in_study(site: Site, study_uid: str) -> list[str]:
    """The series of a study that have a saved read."""
    archive = site.library.archive
    found = archive.series({"StudyInstanceUID": study_uid}, quick=True) if archive else []
    images = (text(series, "SeriesInstanceUID") for series in found)
    saved = {x.partition(":")[0] for x, stands in site.store.labelled().items() if stands}
    return [image for image in images if image in saved]


def _with_moves_noted(case: Case, sheet: Sheet, then: list[Read]) -> Sheet:
    """`then` are the earlier reads as they were when the sheet was saved."""
    moved = {
        was.id
        for was in (then[0].measured if then else ())
        if was.lesion and (now := case.priors.get(was.id)) and now is not was
        if not (now.lesion and now.lesion.region.shared_voxels(was.lesion.region))
    }
    entries = (e.but(note=MOVED) if moved & set(e.parents) else e for e in sheet.entries)
    return sheet.but(entries=tuple(entries))


def _can_be_opened(site: Site, version: Version) -> bool:
    with suppress(InputError):
        return bool(site.image(version.image))
    return False


def _notices(site: Site, case: Case, sheet: Sheet, prior: str | None) -> list[str]:
    notices = []
    if number := case.info.id.partition(":")[2]:
        notices.append(f"The series holds several scans, and this read is of scan {number}.")
    if prior and prior != sheet.prior:
        notices.append(
            f"The study of {site.image(prior).date} is saved, but does not count here. "
            "Choose Track again to follow on from it."
        )
    for version in site.store.current(case.info.patient) if case.info.patient else []:
        if version.tag != FINAL or version.image == sheet.image:
            continue
        if not _can_be_opened(site, version):
            notices.append(
                f"This patient's saved study of {version.date} is no longer among the studies, so "
                "nothing is tracked from it. Put it back, and open this one again."
            )
        elif version.prior == sheet.image:
            notices.append(
                f"The study of {version.date} follows on from this one. If you change anything "
                "here, open and save that one again."
            )
        elif version.date == case.info.date:
            notices.append("Another series of this day has been read. Read one series a visit.")
    return notices
