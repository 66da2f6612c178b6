"""Flask: an extension for every view, and a decorator for one."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import IO, Any, Unpack

from atfs_sdk.base import BaseProtector
from atfs_sdk.errors import AtfsError
from atfs_sdk.extras import needs_extra
from atfs_sdk.hooks import REQUEST_ID_HEADER
from atfs_sdk.integrations.gate import (
    Gate,
    GateOptions,
    Output,
    create_web_gate,
    get_framework_secret,
)
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.gate.streams import PrefixedStream
from atfs_sdk.integrations.web.bodies import RequestFile, RequestGuard, update_environ
from atfs_sdk.integrations.web.error_responses import (
    accepts_json,
    build_error_response,
    render_response,
)
from atfs_sdk.integrations.web.message_streams import is_message_stream_type
from atfs_sdk.report import Report

with needs_extra("flask"):
    from flask import Flask, Request, Response, after_this_request, current_app, request
    from werkzeug.datastructures import FileStorage, Headers
    from werkzeug.exceptions import (
        HTTPException,
        RequestEntityTooLarge,
        ServiceUnavailable,
        default_exceptions,
    )
    from werkzeug.wsgi import get_input_stream

    from atfs_sdk.integrations.web import werkzeug_internals as internals

View = Callable[..., Any]

_STATE_KEY = "atfs.state"


class ProtectUploads:
    """Protects every photo in a request's body, in `request.files` or raw."""

    def __init__(
        self,
        app: Flask | None = None,
        protector: BaseProtector | None = None,
        **options: Unpack[GateOptions],
    ) -> None:
        self._protector = Gate(protector, **options).protector
        self._options = options
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        app.extensions["atfs"] = self
        # First, so that no other `before_request` function sees an original.
        app.before_request_funcs.setdefault(None, []).insert(0, self._before_request)

    def protect_request(self) -> None:
        """Arrange for the current request's photos to be protected before they are read."""
        if not request.content_length and "wsgi.input_terminated" not in request.environ:
            return
        current_request: Request = request._get_current_object()  # type: ignore[attr-defined]
        guard = RequestGuard(
            self._create_gate(), "flask", {"request": current_request}, _get_state(current_request)
        )
        if internals.is_form_parsed(current_request):
            with _convert_errors(current_request):
                guard.reject_images_in_text(current_request.form.items(multi=True))
            if current_request.files:
                _protect_parsed_files(current_request, guard)
                if not internals.is_body_cached(current_request):
                    return
        _GuardedBody(current_request, guard).install()

    def _before_request(self) -> None:
        view = current_app.view_functions.get(request.endpoint or "")
        if view is not None and not getattr(view, "atfs_exempt", False):
            self.protect_request()

    def _create_gate(self) -> Gate:
        options = self._options.copy()
        if options.get("secret") is None and current_app.secret_key:
            fallbacks = current_app.config["SECRET_KEY_FALLBACKS"] or []
            options["secret"] = get_framework_secret(current_app.secret_key, fallbacks)
        return create_web_gate(self._protector, **options)


def protect_uploads(
    view: View | None = None,
    /,
    *,
    protector: BaseProtector | None = None,
    **options: Unpack[GateOptions],
) -> View:
    """Protect one view's uploads. Put it below a login check, which then runs first."""
    protection = ProtectUploads(None, protector, **options)

    def decorate(view: View) -> View:
        @wraps(view)
        def protected(*args: Any, **kwargs: Any) -> Any:
            protection.protect_request()
            return current_app.ensure_sync(view)(*args, **kwargs)

        return protected

    return decorate if view is None else decorate(view)


def protection_exempt(view: View) -> View:
    """Exempt `view` from the extension, so that it receives unprotected photos."""

    @wraps(view)
    def exempt(*args: Any, **kwargs: Any) -> Any:
        return current_app.ensure_sync(view)(*args, **kwargs)

    vars(exempt)["atfs_exempt"] = True
    return exempt


def get_report(photo: FileStorage | bytes) -> Report | None:
    """Return the report of a file in `request.files`, or of a raw body's bytes.

    It is None unless the current request protected the photo.
    """
    state: RequestState | None = request.environ.get(_STATE_KEY)
    return state.find_report(photo if isinstance(photo, bytes) else photo.stream) if state else None


class _GuardedBody:
    """Replaces `request.stream`, and protects the body when it is first read.

    By then the view has checked the login and set its own `max_content_length`.
    """

    def __init__(self, request: Request, guard: RequestGuard) -> None:
        self._request, self._guard, self._environ = request, guard, dict(request.environ)
        self._sent_length = request.content_length or 0
        self._source = internals.get_opened_body(request)
        self._protected: IO[bytes] | None = None
        self._error: HTTPException | None = None

    def install(self) -> None:
        request = self._request
        if internals.is_body_cached(request):
            internals.cache_body(request, self._protect().read())
            return
        # A view may read these headers before it reads the body, and protection changes them.
        is_encoded = request.content_encoding and not is_message_stream_type(request.content_type)
        if (request.mimetype.startswith("image/") or is_encoded) and not self._is_too_long():
            self._protect()
        stream = PrefixedStream(b"", self)  # type: ignore[arg-type]
        request.stream = request.environ["wsgi.input"] = stream

    def read(self, size: int = -1) -> bytes:
        return self._open().read(size)

    def readline(self, size: int = -1) -> bytes:
        return self._open().readline(size)

    def _open(self) -> IO[bytes]:
        if self._is_too_long():
            raise RequestEntityTooLarge
        return self._protect()

    def _is_too_long(self) -> bool:
        limit = self._request.max_content_length
        return limit is not None and self._sent_length > limit

    def _protect(self) -> IO[bytes]:
        if self._error is not None:  # Raise it again for a view that caught it.
            raise self._error
        if self._protected is not None:
            return self._protected
        request = self._request
        try:
            with internals.restore_caches(request), _convert_errors(request):
                source = self._source or get_input_stream(
                    self._environ, max_content_length=request.max_content_length
                )
                expose_body = partial(setattr, request, "stream")
                body = self._guard.protect_stream(source, request.headers, expose_body)
        except HTTPException as error:
            self._error = error
            raise
        update_environ(request.environ, body.headers)
        self._protected = body.file
        return body.file


def _get_state(request: Request) -> RequestState:
    """Return the request's state, which is finished when Flask closes the request."""
    if _STATE_KEY not in request.environ:
        request.environ[_STATE_KEY] = RequestState()
        statuses = [500]

        @after_this_request
        def record_status(response: Any) -> Any:
            statuses.append(response.status_code)
            return response

        internals.call_on_close(request, lambda: state.finish(statuses[-1]))
    state: RequestState = request.environ[_STATE_KEY]
    return state


@contextmanager
def _convert_errors(request: Request) -> Iterator[None]:
    try:
        yield
    except AtfsError as error:
        response = build_error_response(error, request.headers.get(REQUEST_ID_HEADER))
        if response.status == 503:
            retry_after = int(response.headers["Retry-After"])
            http_error: HTTPException = ServiceUnavailable(
                response.message, retry_after=retry_after
            )
        else:
            http_error = default_exceptions[response.status](response.message)
        if accepts_json(accept := request.headers.get("accept")):
            body, headers = render_response(response, accept)
            http_error.response = Response(body, response.status, headers)
        if request_id := response.headers.get(REQUEST_ID_HEADER):

            @after_this_request
            def echo_request_id(final_response: Any) -> Any:
                final_response.headers.setdefault(REQUEST_ID_HEADER, request_id)
                return final_response

        raise http_error from error


def _protect_parsed_files(request: Request, guard: RequestGuard) -> None:
    """Replace the files in place, because the form was already parsed."""
    files = [
        (field, file)
        for field, file in request.files.items(multi=True)
        if file.filename or file.stream.seek(0, io.SEEK_END)  # not a file input left empty
    ]
    with _convert_errors(request):
        outputs = guard.protect_files(
            [
                RequestFile(file.stream, file.filename, file.content_type, field)
                for field, file in files
            ]
        )
    for (_, file), output in zip(files, outputs, strict=True):
        if output:
            _replace_file(file, guard.open_output(output), output)


def _replace_file(file: FileStorage, stream: IO[bytes], output: Output) -> None:
    file.stream.close()
    file.stream, file.filename = stream, output.name
    headers = Headers({"Content-Type": output.content_type, "Content-Length": len(output.data)})
    internals.replace_headers(file, headers)
