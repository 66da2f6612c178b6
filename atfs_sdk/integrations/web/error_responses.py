"""The HTTP response for each error."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from atfs_sdk.errors import (
    AtfsError,
    BadImage,
    ImageTooLarge,
    NotAPhoto,
    Overloaded,
    ProtectionFailed,
)
from atfs_sdk.hooks import REQUEST_ID_HEADER, parse_request_id

logger = logging.getLogger("atfs_sdk")

_RETRY = {"Retry-After": "5"}


@dataclass(frozen=True)
class ErrorResponse:
    """An HTTP error, independent of the framework that sends it."""

    status: int
    message: str
    headers: dict[str, str] = field(default_factory=dict)


def build_error_response(error: AtfsError, request_id: str | None = None) -> ErrorResponse:
    """Return the response for `error`, which echoes a valid `request_id`.

    A server-side error is logged, and its cause is not sent.
    """
    request_id = parse_request_id(request_id)
    headers = {REQUEST_ID_HEADER: request_id} if request_id else {}
    for cls, status in [(ImageTooLarge, 413), (NotAPhoto, 415), (BadImage, 400)]:
        if isinstance(error, cls):
            return ErrorResponse(status, str(error), headers)
    if isinstance(error, Overloaded):
        return ErrorResponse(503, str(error), headers | _RETRY)
    logger.error(
        "An upload could not be protected%s.",
        f" (request {request_id})" if request_id else "",
        exc_info=error,
        extra={"request_id": request_id, "error_type": type(error).__name__},
    )
    if isinstance(error, ProtectionFailed):
        message = "The photo could not be protected. Try again shortly."
        return ErrorResponse(503, message, headers | _RETRY)
    return ErrorResponse(500, "The server is not set up to protect photos.", headers)


@contextmanager
def attach_field_name(name: str | None) -> Iterator[None]:
    """Set the `field` attribute of a `BadImage` that the block raises to `name`."""
    try:
        yield
    except BadImage as error:
        vars(error)["field"] = name
        raise


def accepts_json(accept: str | None) -> bool:
    """Whether an Accept header names JSON. A browser's, which starts with HTML, does not count."""
    preferred_types = (accept or "").lower().partition("html")[0]
    return "/json" in preferred_types or "+json" in preferred_types


def render_response(
    response: ErrorResponse, accept: str | None, key: str | None = None
) -> tuple[bytes, dict[str, str]]:
    """Return the body and headers. JSON is `{key: [message]}`, or else `{"detail": message}`."""
    content_type, text = "text/plain; charset=utf-8", response.message
    if accepts_json(accept):
        content_type = "application/json"
        text = json.dumps({key: [text]} if key else {"detail": text})
    headers = {"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
    return text.encode(errors="replace"), response.headers | headers
