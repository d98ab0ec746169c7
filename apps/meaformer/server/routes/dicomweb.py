"""DICOMweb for viewers, on this server's own origin. It reaches nothing else of an archive."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from meaformer.server.errors import NotFoundError
from meaformer.server.site import Site
from meaformer.server.studies.archive import UID, Archive, Reply

# The second to fifth are where MONAI Label's own OHIF settings look.
ROOTS = ("/dicomweb", *(f"/proxy/dicom{part}" for part in ("/qido", "/wado", "/stow", "")))
_READ = re.compile(
    rf"studies|series|instances|studies/{UID}(/series|/instances)?"
    rf"|studies/{UID}(/series/(?P<series>{UID})(/instances(/{UID}(/frames/[0-9][0-9,]*)?)?)?)?"
    rf"(/metadata|/rendered|/thumbnail|/bulk(data)?(/[0-9A-Za-z]+)+)?"
)
_STORE = re.compile(rf"studies(/{UID})?")
# Whatever an archive sends, it does not run as one of this server's pages.
_INERT = {"Content-Security-Policy": "sandbox"}


def router(site: Site, archive: Archive) -> APIRouter:
    routes = APIRouter()

    def read(request: Request, path: str) -> Response:
        path = path.removesuffix("/")
        match = _known(_READ, path)
        if match["series"] and path.endswith("/metadata"):
            site.prefetch(match["series"])
        query = request.scope["query_string"].decode("latin-1")
        return _response(
            archive.get(path, query, request.headers.get("accept", "*/*"), _url(request))
        )

    async def store(request: Request, path: str) -> Response:
        _known(_STORE, path)
        sent = request.headers.get("content-type", ""), await request.body()
        return _response(await run_in_threadpool(archive.post, path, *sent, _url(request)))

    for root in ROOTS:
        routes.get(f"{root}/{{path:path}}", include_in_schema=root == ROOTS[0])(read)
        routes.post(f"{root}/{{path:path}}", include_in_schema=root == ROOTS[0])(store)
    return routes


def _known(grammar: re.Pattern[str], path: str) -> re.Match[str]:
    if not (match := grammar.fullmatch(path)):
        raise NotFoundError("That is not a DICOMweb resource.")
    return match


def _url(request: Request) -> str:
    return str(request.base_url).rstrip("/") + ROOTS[0]


def _response(reply: Reply) -> Response:
    headers = {"Content-Type": reply.content_type, **_INERT}
    if reply.warning:
        headers["Warning"] = reply.warning
    if isinstance(reply.body, list):
        return Response(b"".join(reply.body), reply.status, headers)
    return StreamingResponse(reply.body, reply.status, headers)
