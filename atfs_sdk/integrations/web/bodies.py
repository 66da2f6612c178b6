"""Protecting the photos in one web request: its parsed files, a multipart body or a raw one."""

import base64
import binascii
import math
import quopri
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from email.message import Message
from typing import IO, Any, Protocol

from atfs_sdk.errors import BadImage, ImageTooLarge
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.gate import Gate, Output
from atfs_sdk.integrations.gate.compression import (
    COMPRESSED_HEAD_BYTES,
    decompress_head,
    iter_decompressed,
    may_be_compressed,
)
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.gate.sniffing import reject_wrapped_image
from atfs_sdk.integrations.gate.streams import (
    Bytes,
    PrefixedStream,
    ReadTrackingBytesIO,
    map_file,
    open_slice,
    read_up_to,
)
from atfs_sdk.integrations.gate.svg import MAX_SVG_BYTES, may_be_svg
from atfs_sdk.integrations.web import multipart
from atfs_sdk.integrations.web.error_responses import attach_field_name
from atfs_sdk.integrations.web.message_streams import count_first_message_bytes
from atfs_sdk.photos.formats import HEAD_BYTES, WRITABLE_FORMATS, identify_format, may_be_image
from atfs_sdk.report import Report

BLOCK_BYTES = 1 << 20
MAX_CONTAINER_PARTS = 1000  # Compressed parts and SVGs, each of which takes time to inspect.
_OUTDATED_HEADERS = (
    "content-md5",
    "content-digest",
    "repr-digest",
    "digest",
    "content-encoding",
    "transfer-encoding",
)


class Headers(Protocol):
    """A request's headers, in any framework."""

    def get(self, lower_case_name: str, /) -> str | None: ...


@dataclass(frozen=True)
class RequestFile:
    """A file in a request. `field` is None for a raw body, and `report` for an unprotected file."""

    file: IO[bytes]
    name: str | None
    content_type: str | None
    field: str | None = None
    report: Report | None = None


@dataclass(frozen=True)
class ProtectedBody:
    """The body for the application, and the uploads in it.

    `headers` is empty if the body is unchanged. A header whose value is None must be removed.
    """

    file: IO[bytes]
    headers: dict[str, str | None] = field(default_factory=dict)
    uploads: list[RequestFile] = field(default_factory=list)


def count_head_bytes(head: bytes, headers: Headers) -> int:
    """Return the length that `head` must reach for `count_body_bytes`. It can grow with `head`."""
    encoding = headers.get("content-encoding")
    count = count_first_message_bytes(head, headers.get("content-type"), encoding)
    if count is not None:
        return count
    return COMPRESSED_HEAD_BYTES if may_be_compressed(head, encoding) else HEAD_BYTES


class RequestGuard:
    """Runs one request's photos through the gate. Hooks get `context`, and each file's field."""

    def __init__(
        self, gate: Gate, source: str, context: Mapping[str, Any], state: RequestState
    ) -> None:
        self._gate, self._source, self._context, self._state = gate, source, context, state

    def protect_files(self, files: list[RequestFile]) -> list[Output | None]:
        """Return the output for each file, or None where it is not a photo."""
        uploads = [self._describe_upload(request_file) for request_file in files]
        pairs = list(zip(files, uploads, strict=True))
        self._gate.check_request(
            (request_file.file, upload, request_file.content_type) for request_file, upload in pairs
        )
        outputs = []
        for request_file, upload in pairs:
            with attach_field_name(request_file.field):
                result = self._gate.process_upload(
                    request_file.file, upload, request_file.content_type, self._state
                )
            outputs.append(result if isinstance(result, Output) else None)
        return outputs

    def open_output(self, output: Output) -> IO[bytes]:
        """Return `output` as a file for the application."""
        return ReadTrackingBytesIO(output.data, self._state.mark_read)

    def wrap_output(self, output: Output, field: str | None) -> RequestFile:
        """Return `output` as a file, with its report even if an outer layer protected it."""
        report = output.report or self._state.find_report(output.data)
        return RequestFile(
            self.open_output(output), output.name, output.content_type, field, report
        )

    def reject_wrapped_image(
        self, request_file: RequestFile, content_encoding: str | None = None
    ) -> None:
        """Inspect content that is not sent as a file, and so does not go through the gate."""
        with (
            attach_field_name(request_file.field),
            self._gate.report_errors(self._describe_upload(request_file)),
        ):
            request_file.file.seek(0)
            reject_wrapped_image(request_file.file, content_encoding)
            request_file.file.seek(0)

    def reject_images_in_text(self, fields: Iterable[tuple[str, str]]) -> None:
        """Inspect a parsed form's text. A part that was decoded as Latin-1 has lost no byte."""
        for name, text in fields:
            content = text.encode("latin-1", "replace")
            if not multipart.may_be_file_content(content):
                continue
            if identify_format(content):
                raise BadImage(f"The text field {name!r} holds an image. Give its part a filename.")
            self.reject_wrapped_image(RequestFile(open_slice(content), None, None, name))

    def count_body_bytes(self, head: bytes, headers: Headers) -> float:
        """Return how many bytes `protect_body` needs. 0 means that the body holds no photo."""
        if not head:
            return 0
        content, codings = self._decompress_head(head, headers)
        request_file = _wrap_raw_body(content, headers)
        if _is_multipart(content, headers):
            return self._get_max_decoded_bytes() + 1 if codings else math.inf
        if may_be_image(content, request_file.name, request_file.content_type):
            return self._gate.protector.limits.max_bytes + 1
        if may_be_svg(content):
            return self._get_max_decoded_bytes() + 1
        if request_file.name is not None:  # It is sent as a file, so `other_files` applies.
            self.protect_files([request_file])
        return 0

    def protect_body(self, body: Bytes, headers: Headers) -> ProtectedBody:
        """Return `body` with its photos protected. A changed body is no longer compressed."""
        _, codings = self._decompress_head(body[:COMPRESSED_HEAD_BYTES], headers)
        content = self._decompress(body, codings, headers) if codings else body
        if _is_multipart(content[:HEAD_BYTES], headers):
            new_body = self._protect_parts(content, headers)
        else:
            new_body = self._protect_raw_body(content, headers)
        return new_body if new_body.headers else replace(new_body, file=open_slice(body))

    def protect_stream(
        self, stream: IO[bytes], headers: Headers, expose_body: Callable[[IO[bytes]], None]
    ) -> ProtectedBody:
        """As `protect_body`, but a raw body that is not a photo keeps streaming.

        `expose_body` is called with the unchanged body before any hook runs, so that a hook can
        read the form.
        """
        head = b""
        while block := read_up_to(stream, count_head_bytes(head, headers) - len(head)):
            head += block
        if not (required_bytes := self.count_body_bytes(head, headers)):
            return ProtectedBody(PrefixedStream(head, stream))
        spool = self._state.create_temporary_file()
        spool.write(head)
        while spool.tell() < required_bytes and (block := stream.read(BLOCK_BYTES)):
            spool.write(block)
        body = map_file(spool)
        expose_body(open_slice(body))
        return self.protect_body(body, headers)

    def _describe_upload(self, request_file: RequestFile) -> Upload:
        return Upload(
            request_file.name, self._source, {**self._context, "field": request_file.field}
        )

    def _get_max_decoded_bytes(self) -> int:
        return max(self._gate.protector.limits.max_bytes, MAX_SVG_BYTES)

    def _decompress_head(self, head: bytes, headers: Headers) -> tuple[bytes, list[str]]:
        encoding = headers.get("content-encoding")
        if not may_be_compressed(head, encoding) or identify_format(head) in WRITABLE_FORMATS:
            return head, []
        with self._gate.report_errors(self._describe_upload(_wrap_raw_body(head, headers))):
            return decompress_head(head, encoding)

    def _decompress(self, body: Bytes, codings: list[str], headers: Headers) -> Bytes:
        spool, max_bytes = self._state.create_temporary_file(), self._get_max_decoded_bytes()
        with self._gate.report_errors(self._describe_upload(_wrap_raw_body(body, headers))):
            for block in iter_decompressed(open_slice(body), codings):
                spool.write(block)
                if max(spool.tell(), len(body)) > max_bytes:
                    raise ImageTooLarge(f"The compressed body exceeds {max_bytes:,} bytes.")
        return map_file(spool)

    def _protect_raw_body(self, body: Bytes, headers: Headers) -> ProtectedBody:
        request_file = _wrap_raw_body(body, headers)
        if request_file.name is None and not may_be_image(
            request_file.file, None, request_file.content_type
        ):
            self.reject_wrapped_image(request_file)
        elif output := self.protect_files([request_file])[0]:
            changes = {
                "content-type": output.content_type,
                "content-disposition": multipart.rename_file(
                    _parse_disposition(headers), output.format
                ),
            }
            return self._build_changed_body(output.data, changes, [self.wrap_output(output, None)])
        return ProtectedBody(request_file.file)

    def _protect_parts(self, body: Bytes, headers: Headers) -> ProtectedBody:
        boundary = multipart.find_boundary(body, headers.get("content-type"))
        self.reject_wrapped_image(_wrap_raw_body(body, headers))  # An SVG can hold a delimiter.
        parts = list(multipart.Scanner(body).iter_parts(boundary)) if boundary else []
        _check_container_count(body, parts)
        file_parts = [
            (part, request_file)
            for part in parts
            if (request_file := self._extract_file(body, part))
        ]
        outputs = self.protect_files([request_file for _, request_file in file_parts])
        uploads = [
            self.wrap_output(output, request_file.field) if output else request_file
            for (_, request_file), output in zip(file_parts, outputs, strict=True)
        ]
        if not any(outputs):
            return ProtectedBody(open_slice(body), uploads=uploads)
        spool, offset = self._state.create_temporary_file(), 0
        for (part, _), output in zip(file_parts, outputs, strict=True):
            if output:
                spool.write(memoryview(body)[offset : part.start])
                spool.write(_build_part_headers(part.headers, output))
                spool.write(output.data)
                offset = part.end
        spool.write(memoryview(body)[offset:])
        return self._build_changed_body(map_file(spool), {}, uploads)

    def _extract_file(self, body: Bytes, part: multipart.Part) -> RequestFile | None:
        """Return the file in `part`, or None for a text field or an empty file input."""
        name, field = multipart.get_filename(part.headers), multipart.get_field_name(part.headers)
        file, content_type = (
            open_slice(body, part.content_start, part.end),
            part.headers["content-type"],
        )
        if transfer_encoding := _get_transfer_encoding(part):
            encoded, file = file, self._state.create_temporary_file()
            try:
                (base64 if transfer_encoding == "base64" else quopri).decode(encoded, file)
            except binascii.Error as error:
                raise BadImage("A part of the request is not valid base64.") from error
        request_file = RequestFile(file, name, content_type, field)
        if not name and part.content_start >= part.end:
            return None
        is_file = name is not None or may_be_image(file, None, content_type)
        if part.headers["content-encoding"] or not is_file:
            self.reject_wrapped_image(request_file, part.headers["content-encoding"])
        return request_file if is_file else None

    def _build_changed_body(
        self, body: Bytes, headers: Mapping[str, str | None], uploads: list[RequestFile]
    ) -> ProtectedBody:
        changes = {**dict.fromkeys(_OUTDATED_HEADERS), **headers, "content-length": str(len(body))}
        return ProtectedBody(open_slice(body, on_read=self._state.mark_read), changes, uploads)


def update_environ(environ: dict[str, Any], headers: Mapping[str, str | None]) -> None:
    """Apply `NewBody.headers` to a WSGI environment."""
    for name, value in headers.items():
        key = name.upper().replace("-", "_")
        environ.pop(f"HTTP_{key}", None)
        if value is not None:
            environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value


def _get_transfer_encoding(part: multipart.Part) -> str | None:
    value = part.headers.get("content-transfer-encoding", "").lower()
    return next((name for name in ("base64", "quoted-printable") if value.startswith(name)), None)


def _check_container_count(body: Bytes, parts: list[multipart.Part]) -> None:
    if len(parts) <= MAX_CONTAINER_PARTS:
        return
    count = 0
    for part in parts:
        head = body[part.content_start : min(part.end, part.content_start + HEAD_BYTES)]
        is_encoded = _get_transfer_encoding(part) is not None or "content-encoding" in part.headers
        count += is_encoded or may_be_compressed(head) or may_be_svg(head)
    if count > MAX_CONTAINER_PARTS:
        raise ImageTooLarge(
            f"The request has {count:,} encoded, compressed or SVG parts, over the limit of "
            f"{MAX_CONTAINER_PARTS:,}."
        )


def _is_multipart(head: bytes, headers: Headers) -> bool:
    """Whether to scan the body for parts. An image is a raw body under any declared type."""
    if (headers.get("content-type") or "").lower().lstrip().startswith("multipart/"):
        return multipart.detect_boundary(head) is not None or identify_format(head) is None
    if multipart.detect_boundary(head) is None:
        return False
    request_file = _wrap_raw_body(head, headers)
    return request_file.name is None and not may_be_image(b"", None, request_file.content_type)


def _parse_disposition(headers: Headers) -> Message:
    return multipart.parse_header("content-disposition", headers.get("content-disposition"))


def _wrap_raw_body(body: Bytes, headers: Headers) -> RequestFile:
    name = multipart.get_filename(_parse_disposition(headers))
    return RequestFile(open_slice(body), name, headers.get("content-type"))


def _build_part_headers(part_headers: Message, output: Output) -> bytes:
    headers = {
        "Content-Disposition": multipart.rename_file(part_headers, output.format),
        "Content-ID": part_headers["content-id"],
        "Content-Type": output.content_type,
        "Content-Length": len(output.data),
    }
    lines = [f"\r\n{name}: {value}" for name, value in headers.items() if value is not None]
    return "".join([*lines, "\r\n\r\n"]).encode("latin-1")
