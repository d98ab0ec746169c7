"""The web application. It speaks MONAI Label's protocol through routes of its own."""

import gc
import logging
import secrets
import tempfile
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import highdicom
from anyio import to_thread
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from monailabel.config import settings as stock_settings
from pydicom.uid import SegmentationStorage

from meaformer.infers.task import faults_in_words
from meaformer.main import MeaFormerApp
from meaformer.server.access import Gate
from meaformer.server.login import Login
from meaformer.server.routes import auth, datastore, dicomweb, inference, training
from meaformer.server.viewer import add_viewer

# Requests that wait for a slow archive must leave threads for those that do not.
THREADS = 256
_LIBRARIES_THAT_QUOTE_DATA = ("pydicom", "highdicom", "urllib3", "nibabel", "python_multipart")

# highdicom's first object loads the standard's tables, and no other thread runs meanwhile. That
# is better done now than in the middle of someone's click.
highdicom.SOPClass("1.2", "1.2", 1, "1.2", SegmentationStorage, 1, "SEG")


def create_api(app: MeaFormerApp) -> FastAPI:
    site, settings = app.site, app.site.settings
    for library in _LIBRARIES_THAT_QUOTE_DATA:
        logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=library)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = THREADS
        app.server_mode(True)
        app.on_init_complete()
        tempfile.tempdir = str(site.scratch)  # Starlette spools large uploads there.
        gc.freeze()  # Or each full collection would pause a request to walk the libraries.
        yield

    # The pages that document an API load their scripts from other hosts.
    api = FastAPI(
        title=app.name, version=app.version, lifespan=lifespan, docs_url=None, redoc_url=None
    )

    @api.exception_handler(RequestValidationError)
    def refuse(_: Request, error: RequestValidationError) -> JSONResponse:
        words = faults_in_words(error.errors()).encode(errors="replace").decode()
        return JSONResponse({"detail": words}, 422)

    if not site.store.note("login"):
        site.store.update_note("login", {"secret": secrets.token_hex(32)})
    login = Login(settings, site.store.note("login")["secret"])
    api.add_middleware(Gate, settings=settings, login=login)
    if settings.allow_origin:
        api.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allow_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
        )
    api.include_router(auth.router(settings, login))
    api.include_router(inference.router(site))
    api.include_router(datastore.router(site))
    api.include_router(training.router(site))
    if site.library.archive:
        api.include_router(dicomweb.router(site, site.library.archive))
    add_viewer(api, site)
    return api


def __getattr__(name: str) -> FastAPI:
    """`meaformer.server.api:app`, for MONAI Label's own launcher and its settings."""
    if name != "app":
        raise AttributeError(name)
    given = stock_settings
    return create_api(
        MeaFormerApp(
            given.MONAI_LABEL_APP_DIR, given.MONAI_LABEL_STUDIES, given.MONAI_LABEL_APP_CONF
        )
    )
