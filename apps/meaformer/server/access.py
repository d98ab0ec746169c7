"""The gate before every route: who may call, from where, and with how large a body."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meaformer.lib.core.errors import MeaFormerError
from meaformer.server.errors import ForbiddenError, LoginError, TooLargeError, explain, status_of
from meaformer.server.login import Login
from meaformer.server.settings import Settings, is_loopback

COOKIE = "meaformer_session"
MAX_UPLOAD_BYTES = 2**30
MAX_JSON_BYTES = 2**25
OPEN_PATHS = ("/auth/", "/auth/token", "/auth/login", "/auth/callback")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, login: Login) -> None:
        self._app, self._settings, self._login = app, settings, login
        self._names = {name.lower() for name in settings.allow_host}
        if settings.requires_login:
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started = Request(scope), False

        async def send_privately(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                headers = MutableHeaders(scope=message)
                headers["X-Content-Type-Options"] = "nosniff"
                if "etag" not in headers:  # All but the viewer's own files.
                    headers.setdefault("Cache-Control", "no-store")
            await send(message)

        try:
            self._check_place(request)
            request.state.reader = await self._reader(request)
            await self._app(scope, _limited(request, receive), send_privately)
        except ClientDisconnect:
            pass
        except Exception as error:
            # Raised again, its text would be logged. A reply that has begun is cut off.
            refusal = _refusal(request, error)
            if not started:
                await refusal(scope, receive, send_privately)

    def _check_place(self, request: Request) -> None:
        """A page from elsewhere in the reader's browser can reach loopback too."""
        own_address = (request.scope.get("server") or ("",))[0]
        if not self._settings.requires_login and not is_loopback(own_address):
            raise ForbiddenError(
                "This server answers on loopback only. Start it with MEAFORMER_TOKEN or "
                "--oidc-issuer to use it from another computer."
            )
        host, name = request.headers.get("host", "").lower(), ""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
        if not (is_loopback(name) or name in self._names or self._is_own_address(name)):
            raise ForbiddenError("The Host header names another server. See --allow-host.")
        origin = request.headers.get("origin")
        if origin in self._settings.allow_origin:
            return
        foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        followed_link = request.headers.get("sec-fetch-dest") == "document"
        if origin.lower().partition("://")[2] != host if origin else foreign and not followed_link:
            raise ForbiddenError("Pages from other origins may not call. See --allow-origin.")

    def _is_own_address(self, name: str) -> bool:
        """Behind a login, any numeric address will do: only a name can be rebound."""
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name)) and self._settings.requires_login
        return False

    async def _reader(self, request: Request) -> str:
        if not self._settings.requires_login or request.scope["path"] in OPEN_PATHS:
            return ""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token if scheme.lower() == "bearer" else request.cookies.get(COOKIE, "")
        return await run_in_threadpool(self._login.reader, token)


def _limited(request: Request, receive: Receive) -> Receive:
    is_upload = request.headers.get("content-type", "").lower().startswith("multipart/")
    limit = MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES
    words = f"The request is over the limit of {limit >> 20:,} MiB. Compress or crop it."
    if int(request.headers.get("content-length") or 0) > limit:
        raise TooLargeError(words)
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise HTTPException(413, words)
        return message

    return counted


def _refusal(request: Request, error: Exception) -> Response:
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    wants_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    if isinstance(error, LoginError) and wants_page and path not in OPEN_PATHS:
        return RedirectResponse(f"/auth/login?{urlencode({'then': f'{path}?{query}'})}", 303)
    if isinstance(error, MemoryError):
        error = TooLargeError("The server has too little memory for this now. Crop the image.")
    status = status_of(error) if isinstance(error, MeaFormerError) else 500
    words = explain(error).encode(errors="replace").decode()
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": words}, status, challenge)
