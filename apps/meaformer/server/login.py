"""Who is calling: the holder of the server's token, or a user of an OpenID Connect provider."""

import base64
import hashlib
import secrets
import time
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import jwt
import urllib3

from meaformer.server.errors import LoginError, UpstreamError
from meaformer.server.settings import Settings

SESSION_S = 12 * 3600
PROVIDER_TIMEOUT_S = 10
_PROVIDER_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384"]


class Login:
    """Either way in ends in a session token of our own, which names the reader."""

    def __init__(self, settings: Settings, secret: str) -> None:
        self._settings = settings
        # Changing the token or the provider ends every session.
        self._key = hashlib.sha256(
            f"{secret}{settings.token}{settings.oidc_issuer}".encode()
        ).digest()

    def reader(self, token: str) -> str:
        """The name behind a bearer token. The server's own token has none."""
        if self._is_shared_token(token):
            return ""
        with suppress(LoginError):
            return self.unseal(token, "session")["reader"]
        if token and self._settings.oidc_issuer:
            return self._provider_name(token)
        raise LoginError("Log in, or send the server's token as `Authorization: Bearer TOKEN`.")

    def session(self, reader: str) -> str:
        return self.seal({"reader": reader}, "session", SESSION_S)

    def with_password(self, name: str, password: str) -> str:
        """A session for the server's token under any name, or for the provider's password."""
        if self._is_shared_token(password):
            return self.session(name[:200])
        if self._settings.oidc_issuer:
            return self._grant(grant_type="password", username=name, password=password)
        raise LoginError("Give your name, and the server's token as the password.")

    def provider_page(self, callback: str, state: str, verifier: str) -> str:
        digest = hashlib.sha256(verifier.encode()).digest()
        query = {
            "response_type": "code",
            "scope": "openid profile",
            "client_id": self._settings.oidc_client,
            "redirect_uri": callback,
            "state": state,
            "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        return f"{self._provider['authorization_endpoint']}?{urlencode(query)}"

    def with_code(self, code: str, callback: str, verifier: str) -> str:
        return self._grant(
            grant_type="authorization_code",
            code=code,
            redirect_uri=callback,
            code_verifier=verifier,
        )

    def seal(self, claims: dict[str, str], purpose: str, life_s: int) -> str:
        return jwt.encode({**claims, "aud": purpose, "exp": time.time() + life_s}, self._key)

    def unseal(self, token: str, purpose: str) -> dict[str, Any]:
        try:
            return jwt.decode(token, self._key, ["HS256"], audience=purpose)
        except jwt.InvalidTokenError:
            raise LoginError("The login has expired. Log in again.") from None

    def _is_shared_token(self, given: str) -> bool:
        token = self._settings.token
        return bool(token) and secrets.compare_digest(
            given.encode(errors="replace"), token.encode()
        )

    def _grant(self, **form: str) -> str:
        form |= {"client_id": self._settings.oidc_client, "scope": "openid profile"}
        if self._settings.oidc_secret:
            form["client_secret"] = self._settings.oidc_secret
        url = self._provider["token_endpoint"]
        tokens = self._ask("POST", url, fields=form, encode_multipart=False)
        if not (token := tokens.get("id_token") or tokens.get("access_token")):
            raise LoginError("The identity provider refused the login.")
        return self.session(self._provider_name(token))

    def _provider_name(self, token: str) -> str:
        try:
            claims = jwt.decode(
                token,
                self._keys.get_signing_key_from_jwt(token).key,
                _PROVIDER_ALGORITHMS,
                issuer=self._provider["issuer"],
                leeway=30,
                options={"verify_aud": False, "require": ["exp", "sub"]},
            )
        except jwt.PyJWKClientConnectionError:
            raise self._unreachable() from None
        except jwt.PyJWTError as error:
            raise LoginError(f"The token is refused ({type(error).__name__}).") from None
        # Keycloak names the client in azp alone.
        audience = claims.get("aud", [])
        audience = [audience] if isinstance(audience, str) else audience
        if self._settings.oidc_client not in [*audience, claims.get("azp")]:
            raise LoginError("The token was issued for another application.")
        return str(claims.get("preferred_username") or claims.get("email") or claims["sub"])

    @cached_property
    def _provider(self) -> dict[str, Any]:
        issuer = self._settings.oidc_issuer.rstrip("/")
        found = self._ask("GET", f"{issuer}/.well-known/openid-configuration")
        if not {"issuer", "jwks_uri", "token_endpoint", "authorization_endpoint"} <= found.keys():
            raise self._unreachable()
        return found

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        return jwt.PyJWKClient(self._provider["jwks_uri"], timeout=PROVIDER_TIMEOUT_S)

    def _ask(self, method: str, url: str, **options: Any) -> dict[str, Any]:
        try:
            with urllib3.PoolManager(timeout=PROVIDER_TIMEOUT_S, retries=False) as pool:
                return dict(pool.request(method, url, **options).json())
        except (urllib3.exceptions.HTTPError, ValueError, TypeError):
            raise self._unreachable() from None

    def _unreachable(self) -> UpstreamError:
        issuer = self._settings.oidc_issuer
        return UpstreamError(f"The identity provider at {issuer} does not answer as one. Check it.")
