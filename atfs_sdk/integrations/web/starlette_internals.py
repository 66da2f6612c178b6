"""The only module that touches Starlette's private state: a request's body, and `max_body_size`.

The first size limit that a request meets puts a responder in the scope, which counts the bytes.
Every later limit, such as a route's, only sets that responder's `max_body_size`.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The ASGI middleware does not depend on Starlette.
    from starlette.datastructures import UploadFile
    from starlette.requests import Request
    from starlette.types import Receive

_RESPONDER_KEY = "starlette._body_limit_responder"


@dataclass
class InnerLimit:
    """Replaces the responder, so that no inner limit counts the bytes of the protected body."""

    max_body_size: int | None = None
    total_size: int = 0


def may_exceed_outer_limit(scope: MutableMapping[str, Any], content_length: str | None) -> bool:
    """Whether the application's limit could refuse this body, although its route may raise it."""
    if (responder := scope.get(_RESPONDER_KEY)) is None or responder.max_body_size is None:
        return False
    if content_length is None or not content_length.isdecimal():
        return True
    return bool(int(content_length) > responder.max_body_size)


def capture_inner_limit(scope: MutableMapping[str, Any]) -> InnerLimit:
    """Return the object that receives inner limits. An outer responder keeps receiving them."""
    limit = InnerLimit()
    scope.setdefault(_RESPONDER_KEY, limit)
    return limit


def has_parsed_form(request: Request) -> bool:
    """Starlette caches an empty form for a type that it does not parse, which does not count."""
    return bool(request._form)


def get_cached_body(request: Request) -> bytes | None:
    return vars(request).get("_body")


def is_stream_consumed(request: Request) -> bool:
    return request._stream_consumed


def set_receive(request: Request, receive: Receive) -> None:
    """Make `request` read its body again, from `receive`, and its headers from the scope."""
    request._receive, request._stream_consumed = receive, False
    for name in ("_body", "_headers"):
        vars(request).pop(name, None)


async def clear_form(request: Request) -> None:
    await request.close()
    request._form = None


def overwrite_upload(target: UploadFile, source: UploadFile) -> None:
    """Change `target` in place, because FastAPI has already bound it to a parameter."""
    target.file.close()
    vars(target).update(vars(source))
