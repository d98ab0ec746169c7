"""The routes that the panel calls. Nothing is kept between them until a save."""

import io
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Body, FastAPI, Request
from pydantic import Field
from starlette.responses import HTMLResponse, Response, StreamingResponse

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_choice import AcquisitionChoiceError
from meaformer.lib.report.page import render_report
from meaformer.lib.report.pictures import Window, draw_lesion, draw_site
from meaformer.lib.response import assess_graph
from meaformer.lib.store.reads import Version
from meaformer.server.courses import course_to
from meaformer.server.errors import NotFoundError
from meaformer.server.label_maps import check_boxes
from meaformer.server.pinning import check_one_model
from meaformer.server.site import Site
from meaformer.server.viewer.actions import Action, act
from meaformer.server.viewer.case import Case
from meaformer.server.viewer.linking import reconciled
from meaformer.server.viewer.opening import (
    Start,
    acquisition_to_open,
    frames_of,
    importable,
    open_sheet,
    saved_in_study,
)
from meaformer.server.viewer.pages import add_pages
from meaformer.server.viewer.progress import Progress, with_progress
from meaformer.server.viewer.sheet import Model, Outline, Point, Sheet
from meaformer.server.viewer.view import Json, view_of

PICTURE_PIXELS = 320
MOST_SERIES_PASSED = 20


class Edit(Model):
    sheet: Sheet
    action: Action


class Save(Model):
    sheet: Sheet
    based_on: int | None
    """The version that the reader started from, 0 for none, or None to save after any."""


class Picture(Model):
    image: str
    center_mm: Point
    side_mm: float = Field(ge=10, le=2000)
    window: tuple[str, Annotated[int, Field(gt=-1e5, lt=1e5)], Annotated[int, Field(gt=0, lt=1e5)]]
    outline: Outline | None
    is_prior: bool = False


def add_viewer(api: FastAPI, site: Site) -> None:
    api.include_router(_router(site))
    add_pages(api, has_dicomweb=bool(site.library.archive))


def _router(site: Site) -> APIRouter:
    router = APIRouter(prefix="/reading")

    @router.get("/open")
    def open_(image: str, start: Start = "saved") -> StreamingResponse:
        def work(progress: Progress) -> Json:
            try:
                chosen = acquisition_to_open(site, image)
            except AcquisitionChoiceError as error:
                choices = error.choices.items()
                return {
                    "choices": {x: f"Scan {x.partition(':')[2]}: {words}" for x, words in choices}
                }
            case, sheet, saved, as_saved, notices, prior = open_sheet(site, chosen, start, progress)
            return {
                "view": view_of(case, sheet),
                "frames": frames_of(case),
                "receipt": saved and _receipt(saved.version),
                "as_saved": as_saved,
                "notices": notices,
                "importable": [] if sheet.entries else importable(site, chosen),
                "has_prior": bool(prior),
            }

        return with_progress(work)

    @router.post("/edit")
    def edit(body: Edit) -> Json:
        case = Case(site, body.sheet)
        return view_of(case, *act(case, reconciled(case, body.sheet), body.action))

    @router.post("/save")
    def save(body: Save, request: Request) -> Json:
        case = Case(site, body.sheet)
        sheet = reconciled(case, body.sheet)
        view = view_of(case, sheet)
        # Against an empty baseline, every lesion of the next study would be new.
        empty = not sheet.entries and not sheet.prior
        if empty and not site.store.latest(sheet.image):
            raise InputError("There is nothing to save yet. Click a lesion first.")
        read = case.read(sheet, request.state.reader)
        # The panel takes a conflict for another reader's save.
        check_one_model(site, read, InputError)
        saved = site.save(read, body.based_on)
        receipt = _receipt(saved.version)
        if empty:
            site.store.withdraw(sheet.image, request.state.reader)
            receipt["words"] = "Withdrawn: this study counts as unread. Earlier versions are kept."
        return {"view": view, "receipt": receipt}

    @router.get("/saved")
    def saved(study: str) -> list[str]:
        return saved_in_study(site, study)

    @router.post("/picture")
    def picture(body: Picture) -> Response:
        volume = (site.volume_as_saved if body.is_prior else site.volume)(body.image)
        file = io.BytesIO()
        framing = body.side_mm, PICTURE_PIXELS, Window(*body.window)
        if body.outline:
            check_boxes([body.outline.shape_kji])
            image = draw_lesion(volume, body.outline.lesion(volume.geometry), *framing)
        else:
            image = draw_site(volume, np.array(body.center_mm), *framing)
        image.save(file, "PNG", compress_level=1)
        return Response(file.getvalue(), media_type="image/png")

    @router.get("/report")
    def report(image: str) -> HTMLResponse:
        if not (saved := site.latest(image)):
            raise NotFoundError("Nothing is saved for this series yet. Save it first.")
        graph = course_to(site.store, saved.read, saved.version).graph

        def volume_of(visit: int) -> Volume:
            shown = graph.visits[visit].image
            return site.volume(shown) if shown == image else site.volume_as_saved(shown)

        page = render_report(graph, assess_graph(graph), volume_of, site.image(image).patient)
        return HTMLResponse(page)

    @router.post("/next")
    def next_case(after: Annotated[str, Body(embed=True)]) -> Json:
        """One series is read for each visit, so the others of a study that was read are passed."""
        for _ in range(MOST_SERIES_PASSED):
            if not (image := site.app.next_sample({}).get("id")):
                break
            info = site.image(image)
            if (
                info.series_uid != after
                and info.study_uid
                and not saved_in_study(site, info.study_uid)
            ):
                return {"image": info.series_uid, "study": info.study_uid}
        raise NotFoundError("There is no other unread study.")

    @router.get("/model")
    def model() -> Json:
        return {"version": site.measurers.current_version, "training": site.app.trainer.summary()}

    return router


def _receipt(version: Version) -> Json:
    words = f"Saved as version {version.number}"
    if version.archived:
        words += ", with SEG and SR"
    elif version.archived is False:
        words += (
            f". SEG and SR will be sent when the archive takes them. {version.archive_error or ''}"
        )
    return {"version": version.number, "words": words.strip(), "delayed": version.archived is False}
