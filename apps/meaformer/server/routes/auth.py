"""Logging in: by password for Slicer, and by cookie for a browser."""

import re
import secrets
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials

from meaformer.server.access import COOKIE
from meaformer.server.errors import LoginError
from meaformer.server.login import SESSION_S, Login
from meaformer.server.settings import Settings

PENDING_COOKIE = "meaformer_login"
PENDING_S = 600
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")

Basic = Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]


def router(settings: Settings, login: Login) -> APIRouter:
    routes = APIRouter(prefix="/auth")

    @routes.get("/")
    def is_enabled() -> Any:
        return {"enabled": settings.requires_login}

    if not settings.requires_login:
        return routes

    @routes.post("/token")
    def token(username: Annotated[str, Form()], password: Annotated[str, Form()]) -> Any:
        return {"token_type": "Bearer", "access_token": login.with_password(username, password)}

    @routes.get("/token/valid")
    def who(request: Request) -> Any:
        return {"username": request.state.reader}

    @routes.get("/login")
    def start(request: Request, given: Basic, then: str = "/") -> Response:
        then = then if _OWN_PATH.fullmatch(then) else "/"
        if settings.oidc_issuer:
            state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(48)
            page = login.provider_page(str(request.url_for("callback")), state, verifier)
            pending = login.seal({"verifier": verifier, "then": then}, state, PENDING_S)
            return _with_cookie(request, page, PENDING_COOKIE, pending, PENDING_S)
        with suppress(LoginError):
            if given:
                session = login.with_password(given.username, given.password)
                return _with_cookie(request, then, COOKIE, session, SESSION_S)
        words = "Give your name, and the server's token as the password."
        return JSONResponse({"detail": words}, 401, {"WWW-Authenticate": 'Basic realm="MeaFormer"'})

    if settings.oidc_issuer:

        @routes.get("/callback")
        def callback(request: Request, code: str, state: str) -> Response:
            pending = login.unseal(request.cookies.get(PENDING_COOKIE, ""), state)
            if "verifier" not in pending:
                raise LoginError("The login did not start here. Log in again.")
            session = login.with_code(code, str(request.url_for("callback")), pending["verifier"])
            return _with_cookie(request, pending["then"], COOKIE, session, SESSION_S)

    return routes


def _with_cookie(request: Request, url: str, name: str, value: str, life_s: int) -> Response:
    response = RedirectResponse(url, 303)
    response.set_cookie(name, value, life_s, httponly=True, secure=request.url.scheme == "https")
    return response
