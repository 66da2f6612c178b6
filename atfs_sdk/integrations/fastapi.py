"""FastAPI: a middleware for the whole app, and a dependency that yields the protected uploads."""

import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

from atfs_sdk.base import BaseProtector
from atfs_sdk.errors import AtfsError, ConfigurationError, NotAPhoto
from atfs_sdk.extras import needs_extra
from atfs_sdk.hooks import REQUEST_ID_HEADER
from atfs_sdk.integrations.gate import GateOptions, create_web_gate
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.web.bodies import RequestFile, RequestGuard
from atfs_sdk.integrations.web.error_responses import build_error_response
from atfs_sdk.report import Report

with needs_extra("fastapi"):
    from fastapi import HTTPException
    from starlette.datastructures import Headers, UploadFile
    from starlette.requests import ClientDisconnect, HTTPConnection, Request

from atfs_sdk.integrations import asgi
from atfs_sdk.integrations.web import starlette_internals as internals

logger = logging.getLogger("atfs_sdk")


class ProtectedUpload(UploadFile):
    """What the dependency yields. `report` is None unless this request protected the file."""

    def __init__(self, sent: RequestFile) -> None:
        size = sent.file.seek(0, os.SEEK_END)
        sent.file.seek(0)
        headers = {"content-type": sent.content_type, "content-length": str(size)}
        super().__init__(
            sent.file,  # type: ignore[arg-type]
            size=size,
            filename=sent.name,
            headers=Headers({name: value for name, value in headers.items() if value}),
        )
        self.report: Report | None = sent.report


class ProtectUploadsMiddleware(asgi.ProtectUploadsMiddleware):
    """The ASGI middleware, with a Starlette `Request` for hooks. It covers mounted apps too."""

    source = "fastapi"

    def build_context(self, scope: asgi.Scope, receive: asgi.Receive) -> dict[str, Any]:
        return {"scope": scope, "request": Request(scope, receive)}


class OriginalsMiddleware:
    """Removes the originals that the dependency kept for a request that is rejected.

    It protects nothing. A dependency with `originals` requires it, or `ProtectUploadsMiddleware`.
    """

    def __init__(self, app: asgi.App) -> None:
        self.app = app

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        async with asgi.open_request_state(scope, send) as (inner_scope, inner_send):
            await self.app(inner_scope, receive, inner_send)


class ProtectUploads:
    """Use as `Depends(ProtectUploads())`, on an endpoint, a router or the whole app.

    The uploads are changed in place, so the endpoint's own file parameters are protected too.
    """

    def __init__(
        self, protector: BaseProtector | None = None, **options: Unpack[GateOptions]
    ) -> None:
        self._gate = create_web_gate(protector, **options)

    async def __call__(self, request: HTTPConnection) -> AsyncIterator[list[ProtectedUpload]]:
        if not isinstance(request, Request):
            yield []
            return
        is_outermost = asgi.STATE_KEY not in request.scope
        state = request.scope.setdefault(asgi.STATE_KEY, RequestState(has_status=False))
        try:
            yield await self._protect(request, state)
        finally:
            if is_outermost:
                await asgi.finish_state(state, None)

    async def _protect(self, request: Request, state: RequestState) -> list[ProtectedUpload]:
        guard = RequestGuard(self._gate, "fastapi", {"request": request}, state)
        with _convert_errors(request):
            if self._gate.originals is not None and not state.has_status:
                raise ConfigurationError(
                    "ProtectUploads(originals=...) needs app.add_middleware(OriginalsMiddleware). "
                    "A dependency cannot see a returned response's status, so it would keep the "
                    "originals of rejected requests."
                )
            uploads = []
            if internals.has_parsed_form(request):
                uploads = await _protect_parsed_form(request, guard)
            if (body := internals.get_cached_body(request)) is not None:
                body_uploads = await _protect_cached_body(request, body, guard)
                return uploads or body_uploads
            if internals.is_stream_consumed(request):
                return uploads
            if asgi.is_open_stream(request.scope):
                _protect_on_first_read(request, guard)
                return []
            return await _protect_body(request, request.receive, guard)


@contextmanager
def _convert_errors(request: Request) -> Iterator[None]:
    try:
        yield
    except asgi.DisconnectedError as error:
        raise ClientDisconnect from error
    except AtfsError as error:
        response = build_error_response(error, request.headers.get(REQUEST_ID_HEADER))
        raise HTTPException(response.status, response.message, response.headers) from error


async def _protect_parsed_form(request: Request, guard: RequestGuard) -> list[ProtectedUpload]:
    items = (await request.form()).multi_items()
    text_fields = [(field, text) for field, text in items if isinstance(text, str)]
    if text_fields:
        await asgi.run_in_thread(guard.reject_images_in_text, text_fields)
    files = [
        (field, file)
        for field, file in items
        if isinstance(file, UploadFile) and (file.filename or file.size)
    ]
    sent = [
        RequestFile(file.file, file.filename, file.content_type, field) for field, file in files
    ]
    outputs = await asgi.run_in_thread(guard.protect_files, sent)
    uploads = []
    for (field, file), sent_file, output in zip(files, sent, outputs, strict=True):
        upload = ProtectedUpload(guard.wrap_output(output, field) if output else sent_file)
        if output:
            internals.overwrite_upload(file, upload)
        else:
            upload.headers = file.headers
        uploads.append(upload)
    return uploads


async def _protect_cached_body(
    request: Request, sent: bytes, guard: RequestGuard
) -> list[ProtectedUpload]:
    has_body_parameter = getattr(request.scope.get("route"), "body_field", None) is not None
    is_bound = has_body_parameter and not internals.has_parsed_form(request)
    uploads = await _protect_body(request, asgi.prepend_block(sent, False, request.receive), guard)
    if await request.body() != sent and is_bound:
        # FastAPI gave the endpoint's parameter its value before any dependency ran.
        logger.error("A raw photo for a Body() parameter needs ProtectUploadsMiddleware.")
        raise NotAPhoto("This endpoint takes no photo as a raw body.")
    return uploads


def _protect_on_first_read(request: Request, guard: RequestGuard) -> None:
    async def protect(receive: asgi.Receive) -> asgi.Receive:
        with _convert_errors(request):
            try:
                await _protect_body(request, receive, guard)
                return request.receive
            finally:  # After a refusal, the request must not keep the body that hooks were shown.
                internals.set_receive(request, deferred)

    deferred = asgi.defer_until_read(protect, request.receive)
    internals.set_receive(request, deferred)


async def _protect_body(
    request: Request, receive: asgi.Receive, guard: RequestGuard
) -> list[ProtectedUpload]:
    had_form = internals.has_parsed_form(request)
    request.scope["headers"] = list(request.scope["headers"])
    expose_body = partial(internals.set_receive, request)
    receive, body = await asgi.protect_body(request.scope, receive, guard, expose_body)
    if not had_form:  # Discard whatever a hook parsed from the unprotected body.
        await internals.clear_form(request)
    internals.set_receive(request, receive)
    return [ProtectedUpload(sent) for sent in body.uploads] if body else []
