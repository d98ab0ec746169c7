"""Refusals that have an HTTP status of their own."""

import logging
import traceback

from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.store.reads import ConflictError

log = logging.getLogger("meaformer")


class NotFoundError(InputError):
    """No image, label, model or session has that name."""


class TooLargeError(InputError):
    """A request is past a stated limit."""


class LoginError(InputError):
    """The caller has not shown who they are."""


class ForbiddenError(InputError):
    """The request comes from a place that may not use this server."""


class UpstreamError(MeaFormerError):
    """The archive or the identity provider cannot be reached, or answers nonsense."""


class UpstreamRefusalError(UpstreamError):
    """The archive has said no, so asking again soon is of no use."""


_STATUS = {
    LoginError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    UpstreamError: 502,
}


def status_of(error: MeaFormerError) -> int:
    return next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 400)


def explain(error: Exception) -> str:
    """Words for the caller. A fault of our own is logged, but not its text: that can quote data."""
    if isinstance(error, MeaFormerError):
        return str(error)
    kind = type(error).__name__
    log.error("%s at\n%s", kind, "".join(traceback.format_tb(error.__traceback__)))
    cause = error.strerror if isinstance(error, OSError) and error.strerror else kind
    return f"The server failed ({cause}). Its log says where."
