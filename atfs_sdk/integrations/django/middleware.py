"""Protecting a request's uploads before its view sees them."""

import io
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.utils.deprecation import MiddlewareMixin

from atfs_sdk.errors import AtfsError, BadImage
from atfs_sdk.integrations.django import conf, internals
from atfs_sdk.integrations.django.files import OutputFile, current_request
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.web.bodies import RequestFile, RequestGuard, update_environ
from atfs_sdk.integrations.web.error_responses import build_error_response, render_response
from atfs_sdk.photos.formats import may_be_image


def protection_exempt(view: Callable[..., Any]) -> Callable[..., Any]:
    """Exempt `view` from the middleware, so that it receives photos as they were sent."""

    def exempt(*args: Any, **kwargs: Any) -> Any:
        return view(*args, **kwargs)

    async def exempt_async(*args: Any, **kwargs: Any) -> Any:
        return await view(*args, **kwargs)

    # A wrapper is marked, so that the same view stays protected at its other URLs.
    wrapper = wraps(view)(exempt_async if iscoroutinefunction(view) else exempt)
    vars(wrapper)["atfs_exempt"] = True
    return wrapper


class RefusalMiddleware(MiddlewareMixin):
    """Maps each `AtfsError` to its HTTP response, and passes the request to hooks.

    It protects nothing itself.
    """

    def process_request(self, request: HttpRequest) -> None:
        request.atfs_state = RequestState()
        current_request.set(request)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        current_request.set(None)
        if response.streaming:  # It may still be reading the request.
            internals.call_on_close(
                response, lambda: request.atfs_state.finish(response.status_code)
            )
        else:
            request.atfs_state.finish(response.status_code)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, AtfsError):
            return None
        error_response = build_error_response(error, request.headers.get("X-Request-ID"))
        body, headers = render_response(
            error_response, request.headers.get("accept"), vars(error).get("field")
        )
        return HttpResponse(body, status=error_response.status, headers=headers)


class ProtectUploadsMiddleware(RefusalMiddleware):
    """Protects each request's photos. List it after `CsrfViewMiddleware`, which is cheaper.

    Subclass it to give it a `protector` other than the one in the settings.
    """

    protector: Any = None

    def __init__(self, get_response: Any) -> None:
        super().__init__(get_response)
        conf.create_gate(protector=self.protector)

    def process_view(self, request: HttpRequest, view: Any, *_: Any) -> HttpResponse | None:
        """Django runs this in a thread under ASGI, so the event loop stays free."""
        if getattr(view, "atfs_exempt", False) or not _may_have_a_body(request):
            return None
        gate = conf.create_gate(protector=self.protector)
        guard = RequestGuard(gate, "django", {"request": request}, request.atfs_state)
        try:
            if internals.is_form_parsed_from_stream(request):
                _reject_images_in_text_fields(request, guard)
                _protect_parsed_files(request, guard)
            else:
                _protect_body(request, guard)
        except AtfsError as error:
            return self.process_exception(request, error)
        return None


def _may_have_a_body(request: HttpRequest) -> bool:
    """Whether it may have a body. Under ASGI, one can come without a Content-Length."""
    return hasattr(request, "scope") or request.META.get("CONTENT_LENGTH") not in (None, "", "0")


def _reject_images_in_text_fields(request: HttpRequest, guard: RequestGuard) -> None:
    """Django has decoded each part without a file name as text, so it cannot be protected."""
    for field, values in request.POST.lists():
        for value in values:
            data = value.encode(request.encoding or settings.DEFAULT_CHARSET, errors="replace")
            is_binary = "\0" in value and "\N{REPLACEMENT CHARACTER}" in value
            if is_binary or may_be_image(data):
                raise BadImage(f"The field {field!r} holds a file. Send it with a file name.")
            guard.reject_wrapped_image(RequestFile(io.BytesIO(data), None, None, field))


def _protect_parsed_files(request: HttpRequest, guard: RequestGuard) -> None:
    """Change the files in place, because the body was already read, usually by the CSRF check."""
    locations = [
        (field, files, index)
        for field, files in request.FILES.lists()
        for index in range(len(files))
    ]
    sent = [
        RequestFile(files[index], files[index].name, files[index].content_type, field)
        for field, files, index in locations
    ]
    for (field, files, index), output in zip(locations, guard.protect_files(sent), strict=True):
        if output:
            files[index].close()
            files[index] = OutputFile(output)
            files[index].file, files[index].field_name = guard.open_output(output), field


def _protect_body(request: HttpRequest, guard: RequestGuard) -> None:
    """Leave the body unread, so that the view can read or parse it in any way that it could."""
    restore_body = partial(internals.set_body_stream, request)
    sent_length = str(request.META.get("CONTENT_LENGTH"))
    stream = internals.get_body_stream(request)
    request.atfs_state.close_later(stream)
    try:
        body = guard.protect_stream(stream, request.headers, restore_body)
    except OSError as error:
        raise UnreadablePostError(*error.args) from error
    restore_body(body.file)
    if not body.headers:
        return
    update_environ(request.META, body.headers)
    internals.clear_parsed_body(request)
    # `request.body` must not be refused for what the protection added.
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if (
        limit
        and sent_length.isdecimal()
        and int(sent_length) <= limit < int(request.META["CONTENT_LENGTH"])
    ):
        internals.cache_body(request, body.file.read())
        body.file.seek(0)
