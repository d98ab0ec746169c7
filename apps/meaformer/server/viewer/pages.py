"""Serves the OHIF that comes with MONAI Label, with our settings and nothing from other hosts."""

import re
from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

HERE = Path(__file__).parent
WEB_FONTS = re.compile(r"<link[^>]*https://fonts\.[^>]*>|@import url\(https://fonts\.[^)]*\);")
OWN_HOST_ONLY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'self'"
)
# Files whose names stay the same from one release to the next.
REVALIDATE = {"Cache-Control": "no-cache"}


def bundled_ohif() -> Path:
    spec = find_spec("monailabel")
    assert spec and spec.origin
    return Path(spec.origin).parent / "endpoints/static/ohif"


class Ohif(StaticFiles):
    def __init__(self) -> None:
        folder = bundled_ohif()
        super().__init__(directory=folder)
        self.index, self.styles = (
            WEB_FONTS.sub("", (folder / name).read_text("utf-8"))
            for name in ("index.html", "app.bundle.css")
        )

    async def get_response(self, path: str, scope: Scope) -> Response:
        if path == "app-config.js":
            return FileResponse(HERE / path, headers=REVALIDATE)
        if path == "app.bundle.css":
            return Response(self.styles, media_type="text/css")
        # An address without a suffix is one of OHIF's own routes.
        if path == "index.html" or not Path(path).suffix:
            headers = {"Content-Security-Policy": OWN_HOST_ONLY, **REVALIDATE}
            return Response(self.index, media_type="text/html", headers=headers)
        return await super().get_response(path, scope)


class Extension(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(REVALIDATE)
        return response


def add_pages(api: FastAPI, has_dicomweb: bool) -> None:
    @api.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        if not has_dicomweb:
            raise HTTPException(
                404,
                "OHIF shows DICOM only. Open these studies with 3D Slicer's MONAI Label module.",
            )
        return RedirectResponse("/ohif/")

    api.mount("/ohif", Ohif())
    api.mount("/reading/extension", Extension(directory=HERE / "extension"))
