"""How much of a stream of messages (gRPC, Connect, NDJSON) must arrive before it is identified.

Such a client may wait for a reply before it sends more. The declared type only shortens the wait,
and only if the first bytes really are a message. The content is inspected in either case.
"""

import re

from atfs_sdk.integrations.gate.compression import decompress_head
from atfs_sdk.photos.formats import HEAD_BYTES

_FRAMED_TYPES = ("application/grpc", "application/connect+")
_LINE_TYPES = ("application/x-ndjson", "application/ndjson", "application/jsonl")
_FRAME_HEADER_BYTES = 5  # One byte of flags, then the message length.
_FRAME_FLAGS = b"\x00\x01\x02\x03\x80\x81"
# Only TGA can start with these characters, and its second byte is 0 or 1.
_JSON_START = re.compile(rb'\s*(?:[{\["][^\0\1]|(?:-?\d[\d.eE+-]*|true|false|null)\s)')
_MAX_JSON_START_BYTES = 512


def is_message_stream_type(content_type: str | None) -> bool:
    return (content_type or "").lower().startswith(_FRAMED_TYPES + _LINE_TYPES)


def count_first_message_bytes(
    head: bytes, content_type: str | None, content_encoding: str | None
) -> int | None:
    """Return the length that `head` must reach, or None if the body is no stream of messages."""
    content_type = (content_type or "").lower()
    if content_type.startswith(_LINE_TYPES) and len(head) < _MAX_JSON_START_BYTES:
        is_json = _JSON_START.match(decompress_head(head, content_encoding)[0])
        return len(head) if is_json else len(head) + 1
    if content_type.startswith(_FRAMED_TYPES) and head[:1] in _FRAME_FLAGS:
        if len(head) < _FRAME_HEADER_BYTES:
            return _FRAME_HEADER_BYTES
        return min(_FRAME_HEADER_BYTES + int.from_bytes(head[1:_FRAME_HEADER_BYTES]), HEAD_BYTES)
    return None
