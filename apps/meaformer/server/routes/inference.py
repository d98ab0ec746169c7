"""The app's description, inference, sessions and the next image to read."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, File, Form, Response, UploadFile
from fastapi.responses import JSONResponse
from urllib3 import encode_multipart_formdata

from meaformer.infers.task import Answer, label_name
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import LabelledLesion
from meaformer.lib.io.seg_writer import build_seg
from meaformer.lib.measuring.masks import measure_region
from meaformer.server.outbox import to_bytes
from meaformer.server.routes.forms import download, json_object, received
from meaformer.server.site import Site
from meaformer.server.studies.uploads import read_upload


def router(site: Site) -> APIRouter:
    routes = APIRouter()

    def uploaded(files: list[UploadFile]) -> Volume:
        with received(files, site.scratch) as path:
            volume = read_upload(path)
        return Volume(volume.hu, volume.geometry)

    @routes.get("/info", include_in_schema=False)
    @routes.get("/info/")
    def info() -> Any:
        return site.app.info() | {"model_version": site.measurers.current_version}

    @routes.post("/infer/{model}")
    def infer(
        model: str,
        image: str = "",
        session_id: str = "",
        output: Literal["image", "json", "all", "dicom_seg"] = "all",
        params: Annotated[str, Form()] = "{}",
        file: Annotated[UploadFile | None, File()] = None,
    ) -> Response:
        task, request = site.app.task(model), json_object(params)
        if task.needs_history and (session_id or file):
            raise InputError(f"{model} works on stored images. Upload this one, and name it.")
        if session_id:
            volume = site.sessions.volume(session_id)
        elif file:
            volume = uploaded([file])
        elif image:
            volume = site.volume(image)
        else:
            raise InputError("Name an image or a session, or send a file.")
        answer = task.answer(image, volume, request)
        if output == "json":
            return JSONResponse(answer.params)
        if output == "dicom_seg":
            return download("seg.dcm", _seg(volume, answer), "application/dicom")
        name, content = answer.file(request, markups=output == "all")
        if output == "image":
            return download(name, content)
        body, content_type = encode_multipart_formdata(
            {
                "params": (None, json.dumps(answer.params), "application/json"),  # type: ignore[dict-item]
                "image": (name, content, "application/octet-stream"),
            }
        )
        return Response(body, media_type=content_type)

    @routes.post("/activelearning/{strategy}")
    def next_sample(strategy: str, params: dict[str, Any] | None = None) -> Any:
        return site.app.next_sample({**(params or {}), "strategy": strategy})

    @routes.put("/session/")
    def open_session(files: list[UploadFile]) -> Any:
        return {"session_id": site.sessions.open(uploaded(files)), "session_info": {}}

    @routes.get("/session/{session_id}")
    def session(session_id: str) -> Any:
        return {"name": session_id, "size": site.sessions.volume(session_id).geometry.size_ijk}

    @routes.delete("/session/{session_id}")
    def close_session(session_id: str) -> Any:
        site.sessions.volume(session_id, close=True)
        return {"name": session_id}

    return routes


def _seg(volume: Volume, answer: Answer) -> bytes:
    lesions = [
        LabelledLesion(measure_region(region), label_name(value), value)
        for region, value in answer.regions
    ]
    return to_bytes(build_seg(volume, lesions))
