"""The only module that touches the private state of Werkzeug's `Request` and `FileStorage`.

A `Request` caches whatever it has parsed in its instance dictionary.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from werkzeug.datastructures import FileStorage, Headers
from werkzeug.wrappers import Request

_BODY_CACHES = ("stream", "form", "files", "values", "data", "_cached_data")
_HEADER_CACHES = ("content_length", "_parsed_content_type")


def is_form_parsed(request: Request) -> bool:
    return "form" in vars(request)


def is_body_cached(request: Request) -> bool:
    return "_cached_data" in vars(request)


def get_opened_body(request: Request) -> IO[bytes] | None:
    """Return the cached body or the opened stream, or None if nothing has accessed either."""
    if is_body_cached(request):
        return io.BytesIO(vars(request)["_cached_data"])
    return vars(request).get("stream")


def cache_body(request: Request, body: bytes) -> None:
    vars(request).pop("data", None)
    vars(request)["_cached_data"] = body


@contextmanager
def restore_caches(request: Request) -> Iterator[None]:
    """On exit, discard what the block parsed from the body, and every cached header value."""
    caches = vars(request)
    saved = {name: caches[name] for name in _BODY_CACHES if name in caches}
    try:
        yield
    finally:
        if "files" in caches and "files" not in saved:
            for _, file in request.files.items(multi=True):
                file.close()
        for name in (*_BODY_CACHES, *_HEADER_CACHES):
            caches.pop(name, None)
        caches.update(saved)


def call_on_close(request: Request, callback: Callable[[], None]) -> None:
    close = request.close

    def call_and_close() -> None:
        callback()
        close()

    vars(request)["close"] = call_and_close


def replace_headers(file: FileStorage, headers: Headers) -> None:
    file.headers = headers
    vars(file).pop("_parsed_content_type", None)
