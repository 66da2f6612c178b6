"""Error responses, as JSON that names the SDK's error."""

from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from atfs_sdk.errors import AtfsError, Skipped
from atfs_sdk.hooks import REQUEST_ID_HEADER
from atfs_sdk.integrations.web.error_responses import build_error_response
from atfs_sdk.remote.wire import ERRORS

_DESCRIPTIONS = {
    400: "A damaged or unsupported photo, or a wrong parameter.",
    401: "The token is missing or wrong.",
    403: "The service has no token, and the request came from another site or host name.",
    408: "The body stalled, or arrived too slowly.",
    413: "The photo is over a limit.",
    415: "The file is not a photo.",
    422: "One of the service's own hooks skipped the photo.",
    500: "The service's settings are wrong. Its log has the cause.",
    503: "Overload, or a failure that a retry may resolve. See `Retry-After`.",
}


class Problem(BaseModel):
    """The body of an error response."""

    error: str = Field(description="The SDK's error.", json_schema_extra={"enum": [*ERRORS]})
    detail: str = Field(description="What is wrong, for a person to read.")


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return OpenAPI's entries for `statuses`, or for all if it is empty."""
    return {
        s: {"model": Problem, "description": _DESCRIPTIONS[s]} for s in statuses or _DESCRIPTIONS
    }


def make_parameter_error(errors: Iterable[Mapping[str, Any]]) -> HTTPException:
    """Convert pydantic's validation `errors` to a status 400."""
    lines = (f"{error['loc'][-1]}: {error['msg']}." for error in errors)
    return HTTPException(400, " ".join(lines))


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(AtfsError)
    async def handle_sdk_error(request: Request, error: AtfsError) -> JSONResponse:
        if isinstance(error, Skipped):
            return _build_response(422, "Skipped", error.reason)
        names = (name for name, cls in ERRORS.items() if isinstance(error, cls))
        response = build_error_response(error, request.state.request_id)
        name = next(names, "ConfigurationError")
        return _build_response(response.status, name, response.message, response.headers)

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> JSONResponse:
        name = "ProtectionFailed" if error.status_code == 408 else "ConfigurationError"
        return _build_response(error.status_code, name, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_query(request: Request, error: RequestValidationError) -> JSONResponse:
        return await handle_http_error(request, make_parameter_error(error.errors()))

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> JSONResponse:
        return _build_response(408, "ProtectionFailed", _DESCRIPTIONS[408])

    # Starlette runs this outside all middleware, and raises the error afterwards for the log.
    @app.exception_handler(Exception)
    async def handle_crash(request: Request, error: Exception) -> JSONResponse:
        error.add_note(f"Request {request.state.request_id}")
        detail = "The service failed. Its log has the cause."
        headers = {REQUEST_ID_HEADER: request.state.request_id}
        return _build_response(500, "ProtectionFailed", detail, headers)


def _build_response(
    status: int, name: str, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"error": name, "detail": detail}, status, headers)
