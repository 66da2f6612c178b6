"""Receiving a photo, as a raw body or in a multipart form, within the limit on its bytes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import IO

import anyio.to_thread
from fastapi import HTTPException, Request

from atfs_sdk.integrations.gate.request_state import Spool
from atfs_sdk.integrations.gate.streams import map_file, open_slice
from atfs_sdk.integrations.service.parameters import Parameters
from atfs_sdk.integrations.web import multipart
from atfs_sdk.integrations.web.bodies import RequestFile
from atfs_sdk.photos.limits import Limits

# An upload holds a queue slot while it arrives, so a stalled or trickling one is dropped.
READ_TIMEOUT_SECONDS = 30
GRACE_PERIOD_SECONDS = 10
MIN_BYTES_PER_SECOND = 16_000

MAX_MEMORY_BYTES = 8_000_000  # A larger upload waits on disk.
_FORM_OVERHEAD_BYTES = 1 << 16
_FILE = {"type": "string", "format": "binary"}

Fields = list[tuple[str, str]]


def describe_body(*, has_parameters: bool) -> dict[str, object]:
    """Return OpenAPI's `requestBody`.

    FastAPI would read a declared body before it checks the token, so the routes read their own.
    """
    parameters = Parameters.model_json_schema()["properties"] if has_parameters else {}
    form = {
        "type": "object",
        "properties": {"file": _FILE, **parameters},
        "required": ["file"],
        "additionalProperties": False,
    }
    content = {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": form},
    }
    return {"required": True, "description": "One photo.", "content": content}


@asynccontextmanager
async def receive_upload(
    request: Request, limits: Limits
) -> AsyncIterator[tuple[RequestFile, Fields]]:
    """Yield the photo, and the form's other fields."""
    content_type = request.headers.get("content-type", "")
    is_form = content_type.lower().startswith("multipart/form-data")
    with closing(Spool(MAX_MEMORY_BYTES)) as spool:
        await _receive_body(request, spool, limits, _FORM_OVERHEAD_BYTES if is_form else 0)
        if is_form:
            yield await anyio.to_thread.run_sync(_parse_form, spool, content_type)
        else:
            spool.seek(0)
            disposition = request.headers.get("content-disposition")
            name = multipart.get_filename(
                multipart.parse_header("content-disposition", disposition)
            )
            yield RequestFile(spool, name, content_type), []


async def _receive_body(request: Request, spool: IO[bytes], limits: Limits, overhead: int) -> None:
    """Write the body to `spool`. Stop at the first byte past the limit, declared or not."""
    limits.check_bytes(int(request.headers.get("content-length", 0)) - overhead)
    start_time = anyio.current_time()
    with anyio.move_on_after(min(GRACE_PERIOD_SECONDS, READ_TIMEOUT_SECONDS)) as scope:
        async for chunk in request.stream():
            limits.check_bytes(spool.tell() + len(chunk) - overhead)
            spool.write(chunk)
            rate_deadline = start_time + GRACE_PERIOD_SECONDS + spool.tell() / MIN_BYTES_PER_SECOND
            scope.deadline = min(rate_deadline, anyio.current_time() + READ_TIMEOUT_SECONDS)
        return
    message = (
        f"The body stalled for {READ_TIMEOUT_SECONDS} s, or arrived at less than "
        f"{MIN_BYTES_PER_SECOND:,} bytes per second."
    )
    raise HTTPException(408, message, {"Connection": "close"})


def _parse_form(spool: IO[bytes], content_type: str) -> tuple[RequestFile, Fields]:
    """Starlette's parser is not used, because it takes a part with only `filename*` for text."""
    body = map_file(spool)
    boundary = multipart.find_boundary(body, content_type)
    parts = (
        multipart.Scanner(body, include_text_fields=True).iter_parts(boundary) if boundary else ()
    )
    files, fields = [], []
    for part in parts:
        name, field = multipart.get_filename(part.headers), multipart.get_field_name(part.headers)
        if name is not None:
            files.append(
                RequestFile(open_slice(body, part.content_start, part.end), name, None, field)
            )
        elif field is not None:
            if part.end - part.content_start > _FORM_OVERHEAD_BYTES:
                raise HTTPException(400, f"{field} is too long. Give the photo's part a filename.")
            fields.append((field, body[part.content_start : part.end].decode(errors="replace")))
    if len(files) != 1:
        message = f"The form has {len(files)} files. Send one photo, in a part with a filename."
        raise HTTPException(400, message)
    return files[0], fields
