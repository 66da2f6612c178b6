"""Protected files as a response: one is the body itself, and several are JSON."""

import base64
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from atfs_sdk.integrations.gate import Output
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.remote.wire import REPORT_HEADER, serialize_report
from atfs_sdk.report import Report

_PRIVATE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_NULL_REPORT_DESCRIPTION = "Null if the photo came already protected, and is returned unchanged."


class File(BaseModel):
    """One output."""

    name: str
    format: str
    content_type: str
    data: str = Field(json_schema_extra={"contentEncoding": "base64"})
    report: Report | None = Field(description=_NULL_REPORT_DESCRIPTION)


class Files(BaseModel):
    """The body of a response with several sizes."""

    outputs: list[File] = Field(description="One for each size, in the order asked.")


OPENAPI_RESPONSE: dict[str, Any] = {
    "model": Files,
    "description": "The protected file. For two sizes or more, JSON that holds each.",
    "content": {file_type.content_type: {} for file_type in WRITABLE_FORMATS.values()},
    "headers": {
        REPORT_HEADER: {
            "description": f"With one file, its report as JSON. {_NULL_REPORT_DESCRIPTION}",
            "schema": {"type": "string"},
        }
    },
}


def build_response(outputs: Sequence[Output]) -> Response:
    if len(outputs) > 1:
        return JSONResponse(
            {"outputs": [*map(_serialize_output, outputs)]}, headers=_PRIVATE_HEADERS
        )
    (output,) = outputs
    headers = {
        REPORT_HEADER: json.dumps(_serialize_report(output)),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(_get_filename(output))}",
    }
    return Response(output.data, media_type=output.content_type, headers=_PRIVATE_HEADERS | headers)


def _get_filename(output: Output) -> str:
    """Drop the directories, whose length is unbounded. Proxies limit a response's headers."""
    return output.name.rpartition("/")[2]


def _serialize_output(output: Output) -> dict[str, Any]:
    return {
        "name": _get_filename(output),
        "format": output.format,
        "content_type": output.content_type,
        "data": base64.b64encode(output.data).decode(),
        "report": _serialize_report(output),
    }


def _serialize_report(output: Output) -> dict[str, Any] | None:
    return serialize_report(output.report) if output.report else None
