"""Passing a Django file through the gate, with the context that hooks receive."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import IO, Any

from django.core.exceptions import BadRequest
from django.core.files import File
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models.fields.files import FieldFile
from django.http import HttpRequest

from atfs_sdk.errors import BadImage, ImageTooLarge, NotAPhoto
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.gate import Gate, Output, Sizes, Unchanged
from atfs_sdk.integrations.gate.request_state import SPOOL_BYTES, RequestState
from atfs_sdk.photos.decode import decode_file
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.photo import Photo
from atfs_sdk.photos.sizes import Size

# Set by either middleware, because Django does not pass the request to a field or storage.
current_request: ContextVar[HttpRequest | None] = ContextVar("atfs_request", default=None)

# Subclasses of the same errors, which Django maps to status 400 even without our middleware.
_BAD_REQUEST_ERRORS = {
    cls: type(cls.__name__, (cls, BadRequest), {}) for cls in (BadImage, ImageTooLarge, NotAPhoto)
}


def get_request_state() -> RequestState | None:
    return getattr(current_request.get(), "atfs_state", None)


def add_hook_context(content: Any, **context: Any) -> None:
    """Add to the context that hooks receive when `content` reaches a field or storage."""
    if hasattr(content, "__dict__"):
        content.atfs_context = getattr(content, "atfs_context", {}) | context


def describe_upload(content: Any, name: str | None, source: str, **context: Any) -> Upload:
    request_context = {} if (request := current_request.get()) is None else {"request": request}
    return Upload(name, source, request_context | getattr(content, "atfs_context", {}) | context)


def make_seekable(content: Any, name: str | None) -> File:
    content = content if hasattr(content, "chunks") else File(content, name)
    if isinstance(content, FieldFile) and content.closed:
        content.open()
    if content.seekable():
        return content
    spooled = File(tempfile.SpooledTemporaryFile(SPOOL_BYTES), content.name)  # noqa: SIM115
    shutil.copyfileobj(content, spooled)
    spooled.content_type = getattr(content, "content_type", None)
    return spooled


def decode_first_frame(file: IO[bytes], limits: Limits, sizes: list[Size]) -> Photo:
    """Decode the first frame or page, at a resolution that is sufficient for `sizes`."""
    photo = decode_file(limits.read(file), limits, sizes)
    return replace(photo, frames=photo.frames[:1], loop_count=None)


class OutputFile(SimpleUploadedFile):
    """An output of the gate. `report` is None unless this request perturbed it."""

    def __init__(self, output: Output) -> None:
        super().__init__(output.name, output.data, output.content_type)
        self.format, self.report = output.format, output.report

    def __getstate__(self) -> dict[str, Any]:
        """Omit the request's state, so that it never enters a cache or a queue."""
        return {name: value for name, value in vars(self).items() if not name.startswith("atfs_")}


class DjangoUploadProcessor:
    """Passes one file through the gate, for a storage or for the next layer."""

    def __init__(self, gate: Gate, content: Any, upload: Upload) -> None:
        self.gate, self.upload = gate, upload
        self.file = make_seekable(content, upload.name)
        self._request_state = get_request_state()
        # Without a middleware, the file carries the state from layer to layer.
        self._state = self._request_state or getattr(content, "atfs_state", RequestState())
        self._output_data = b""

    def get_source(self) -> IO[bytes]:
        """Return the upload as it was sent, also if an earlier layer has protected it."""
        previous_record = self._state.find_record(self.file)
        return previous_record.upload if previous_record else self.file

    def process(self, sizes: Sizes = (None,)) -> list[OutputFile]:
        """Return a new file for each size, or an empty list if the file is not a photo."""
        content_type = getattr(self.file, "content_type", None)
        previous_record = self._state.find_record(self.file)
        try:
            outputs = self.gate.process_upload_sizes(
                self.file, self.upload, sizes, content_type, self._state
            )
        except BadImage as error:
            cls = _BAD_REQUEST_ERRORS.get(type(error), _BAD_REQUEST_ERRORS[BadImage])
            bad_request = cls(*error.args)
            bad_request.field = self.upload.context.get("field")
            raise bad_request from error
        if isinstance(outputs, Unchanged):
            return []
        self._output_data, self.name = outputs[0].data, outputs[0].name  # with its directory
        if previous_record and self.gate.originals is None:
            previous_record.is_replaced = (
                True  # This layer keeps no originals, so the earlier layer's goes.
            )
        files = [OutputFile(output) for output in outputs]
        files[0].report = files[0].report or self._state.find_report(self._output_data)
        for file in files:
            file.atfs_state = self._state
            add_hook_context(file, **self.upload.context)
        return files

    @contextmanager
    def track_save(self) -> Iterator[None]:
        """Wrap the photo's processing and saving. Its original is kept only if they succeed."""
        try:
            yield
            if self.gate.originals is not None:
                self._state.mark_saved(self._output_data)
        finally:
            if self._request_state is None:
                self._state.close(keep_unsaved=False)
