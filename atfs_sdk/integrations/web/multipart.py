"""Finding the files in a multipart body, so that photos can be replaced in place.

The frameworks' parsers report no offsets, and each accepts bodies that the others refuse. This only
finds the delimiters, as leniently as any of them, and leaves the headers to `email`. Every byte
outside a photo's part is unchanged.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value, encode_rfc2231, quote
from typing import Any

from atfs_sdk.errors import BadImage, ImageTooLarge
from atfs_sdk.integrations.gate.filenames import make_output_name
from atfs_sdk.integrations.gate.streams import Bytes
from atfs_sdk.photos.formats import HEAD_BYTES, identify_format

_MAX_PARTS = 20_000
_MAX_PART_HEADER_BYTES = 8192
_MAX_TOTAL_HEADER_BYTES = 2_000_000
_MAX_NESTING_DEPTH = 3
_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_LAST_LINE_END = re.compile(rb"(\r\n|\n|\r)?\Z")
_MORE_HEADERS = re.compile(rb"filename[^\r]*\r\n", re.IGNORECASE)
_FILE_HEADERS = re.compile(rb"filename|content-type|encoding", re.IGNORECASE)
_FILE_CONTENT = re.compile(rb"[\0-\x08\x0e-\x1f]|\A\W{0,9}(?:P[4-7]\s|<svg|<\?xml|<!)")
_FIRST_DELIMITER = re.compile(rb"\s{0,9}--([ -~]{0,200}[!-~])[ \t]*\r?\n(?i:content-)")
_ANY_DELIMITER = re.compile(rb"(?m)^--([ -~]{0,200}[!-~])[ \t]*\r?\n")
_ENCODED_WORD = re.compile(r"=\?[\w-]+\?[BQbq]\?[!-~]*\?=")


@dataclass(frozen=True)
class Part:
    """A part's headers begin at `start`, and its content runs from `content_start` to `end`."""

    headers: Message
    start: int
    content_start: int
    end: int


def parse_header(name: str, value: str | None) -> Message:
    """Parse one header, whose `value` the server has decoded as Latin-1."""
    message = Message()
    if value is not None:
        message[name] = value
    return message


def get_field_name(headers: Message) -> str | None:
    return next(iter(_get_parameter_values(headers, "name").values()), None)


def get_filename(headers: Message) -> str | None:
    """Return the file name in Content-Disposition. `filename*` has precedence, as in RFC 6266."""
    names = _get_parameter_values(headers, "filename")
    name = names.get("filename*", names.get("filename"))
    return name and _decode_encoded_word(name)


def rename_file(headers: Message, format: str) -> str | None:
    """Return the Content-Disposition for an output in `format`.

    `filename` and `filename*` are each renamed, because frameworks differ in which one they read.
    """
    if not (filenames := _get_parameter_values(headers, "filename")):
        return headers["content-disposition"]
    parameters = _get_parameter_values(headers, "name")
    for key, filename in filenames.items():
        decoded = _decode_encoded_word(filename)
        renamed = make_output_name(decoded, format)
        parameters[key] = filename if renamed == decoded else renamed
    disposition_type = headers.get_content_disposition()
    pieces = [disposition_type if disposition_type in ("form-data", "inline") else "attachment"]
    for key, value in parameters.items():
        value = " ".join(value.splitlines()).encode(errors="replace").decode()
        encoded = encode_rfc2231(value, "utf-8") if key.endswith("*") else f'"{quote(value)}"'
        pieces.append(f"{key}={encoded}")
    return "; ".join(pieces).encode().decode("latin-1")


def detect_boundary(head: bytes) -> bytes | None:
    """Return the boundary that the first line of `head` shows, if it is a delimiter."""
    return match[1] if (match := _FIRST_DELIMITER.match(head)) else None


def find_boundary(body: Bytes, content_type: str | None) -> bytes | None:
    """Return the declared boundary if `body` contains it, or else the one that `body` shows."""
    parsed = parse_header("content-type", content_type)
    if parsed.get_content_maintype() == "multipart":
        if [name for name, _ in parsed.get_params([])].count("boundary") > 1:
            raise BadImage("The request's Content-Type has more than one boundary.")
        declared = parsed.get_boundary("").encode("latin-1", "replace")
        if declared and body.find(b"--" + declared) >= 0:
            return declared
        if delimiter := _ANY_DELIMITER.search(body[:HEAD_BYTES]):
            return delimiter[1]
    return detect_boundary(body[:HEAD_BYTES])


class Scanner:
    """Finds the parts of one body, and enforces the limits on their count and headers."""

    def __init__(self, body: Bytes, *, include_text_fields: bool = False) -> None:
        self._body, self._include_text_fields = body, include_text_fields
        self._part_counter, self._header_bytes = itertools.count(1), 0

    def iter_parts(self, boundary: bytes) -> Iterator[Part]:
        """Yield each part whose headers or content may be a file's, nested parts included."""
        return self._iter_parts(boundary, 0, len(self._body), 0)

    def _iter_parts(self, boundary: bytes, start: int, end: int, depth: int) -> Iterator[Part]:
        if depth > _MAX_NESTING_DEPTH:
            raise BadImage(f"The request nests more than {_MAX_NESTING_DEPTH} multipart bodies.")
        for span in self._iter_spans(b"--" + boundary, start, end):
            if (part := self._parse_part(*span)) is None:
                continue
            content = self._body[
                part.content_start : min(part.end, part.content_start + HEAD_BYTES)
            ]
            content_type = part.headers["content-type"]
            nested = get_filename(part.headers) is None and find_boundary(content, content_type)
            if nested:
                yield from self._iter_parts(nested, part.content_start, part.end, depth + 1)
            else:
                yield part

    def _parse_part(self, start: int, end: int) -> Part | None:
        body = self._body
        head = body[start : min(end, start + _MAX_PART_HEADER_BYTES)]
        blank_line = _BLANK_LINE.search(head)
        if _FILE_CONTENT.search(
            head[: blank_line.start() if blank_line else None]
        ) and identify_format(head):
            raise BadImage("The multipart body has an image in place of a part's headers.")
        if blank_line is None and len(head) < _MAX_PART_HEADER_BYTES:
            return None
        # Parsers disagree on where the headers end if line endings are mixed.
        if not blank_line or (
            blank_line[0] != b"\r\n\r\n" and _MORE_HEADERS.search(head, blank_line.end())
        ):
            raise BadImage("A part of the request has headers that cannot be read.")
        header_block, content = head[: blank_line.start()], head[blank_line.end() :]
        if not (
            self._include_text_fields
            or _FILE_HEADERS.search(header_block)
            or _FILE_CONTENT.search(body[start + blank_line.end() : min(end, start + HEAD_BYTES)])
            or detect_boundary(content)
        ):
            return None
        self._header_bytes += len(header_block)
        if self._header_bytes > _MAX_TOTAL_HEADER_BYTES:
            raise ImageTooLarge(f"The parts' headers exceed {_MAX_TOTAL_HEADER_BYTES:,} bytes.")
        lines = [line for line in header_block.splitlines() if b":" in line or line[:1].isspace()]
        headers = HeaderParser().parsestr(b"\n".join(lines).decode("latin-1"))
        content_start = start + blank_line.end()
        ending = _LAST_LINE_END.search(body[max(end - 2, content_start) : end])
        return Part(headers, start, content_start, end - len(ending[0] if ending else b""))

    def _iter_spans(self, delimiter: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the ranges before, between and after the delimiters. Django finds parts in all."""
        while next(self._part_counter) <= _MAX_PARTS:
            offset = self._body.find(delimiter, start, end)
            yield start, end if offset < 0 else offset
            if offset < 0:
                return
            start = offset + len(delimiter)
        raise ImageTooLarge(f"The request has more than {_MAX_PARTS:,} parts.")


def may_be_file_content(content: bytes) -> bool:
    """A cheap test that excludes ordinary text, so that a form's fields need not be identified."""
    return _FILE_CONTENT.search(content[:HEAD_BYTES]) is not None


def _get_parameter_values(headers: Message, name: str) -> dict[str, str]:
    """Return the first `name` and the first `name*` of Content-Disposition. Browsers send UTF-8."""
    values: dict[str, str] = {}
    parameters: list[tuple[str, Any]] = headers.get_params([], header="content-disposition")
    for key, value in parameters:
        if key.lower() == name and isinstance(value, tuple):
            values.setdefault(f"{name}*", collapse_rfc2231_value(value))
        elif key.lower() == name:
            values.setdefault(name, value.encode("latin-1", "replace").decode(errors="replace"))
    return values


def _decode_encoded_word(name: str) -> str:
    """Decode RFC 2047, which .NET uses for a `filename` that is not ASCII."""
    if _ENCODED_WORD.fullmatch(name):
        with suppress(HeaderParseError, LookupError, ValueError):
            return str(make_header(decode_header(name)))
    return name
