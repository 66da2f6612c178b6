"""Every use of Django's private state. `test_django_internals.py` checks each assumption."""

import io
from collections.abc import Callable
from typing import IO, Any

from django.db.models.fields.files import ImageFieldFile
from django.http import HttpRequest, HttpResponse


def is_form_parsed_from_stream(request: HttpRequest) -> bool:
    """Whether earlier code consumed the body, so that only `request.FILES` has its files."""
    return bool(request._read_started) and not hasattr(request, "_body")


def get_body_stream(request: HttpRequest) -> IO[bytes]:
    stream: IO[bytes] = io.BytesIO(request._body) if hasattr(request, "_body") else request._stream
    return stream


def set_body_stream(request: HttpRequest, stream: IO[bytes]) -> None:
    """Make `stream` the request's unread body."""
    request._stream, request._read_started = stream, False


def clear_parsed_body(request: HttpRequest) -> None:
    """Discard everything derived from the former body, and reread `CONTENT_TYPE` from `META`."""
    HttpRequest.close(request)
    for name in ("_body", "_post", "_files", "headers"):
        vars(request).pop(name, None)
    request._set_content_type_params(request.META)


def cache_body(request: HttpRequest, body: bytes) -> None:
    """Make `request.body` return `body` without checking `DATA_UPLOAD_MAX_MEMORY_SIZE`."""
    request._body = body


def call_on_close(response: HttpResponse, callback: Callable[[], None]) -> None:
    response._resource_closers.append(callback)


def is_committed(file: Any) -> bool:
    """Whether `file` is a field's file that is already in its storage."""
    return bool(getattr(file, "_committed", False))


class ImageFieldFileBase(ImageFieldFile):
    """Gives a subclass control over how an unsaved image is measured and marked as saved."""

    def measure_upload(self) -> tuple[int | None, int | None]:
        """Return the width and height of the file before it is saved."""
        raise NotImplementedError

    def mark_committed(self, name: str, content: Any) -> None:
        """Do what `FieldFile.save` does after it has stored `content` as `name`."""
        self.name, self.file, self._committed = name, content, True
        self.__dict__.pop("_dimensions_cache", None)
        self.instance.__dict__[self.field.attname] = self
        self.field.update_dimension_fields(self.instance, force=True)
        self.instance.__dict__[self.field.attname] = name

    def _get_image_dimensions(self) -> tuple[int | None, int | None]:
        if not self._committed and "_dimensions_cache" not in vars(self):
            self._dimensions_cache = self.measure_upload()
        dimensions: tuple[int | None, int | None] = super()._get_image_dimensions()
        return dimensions
