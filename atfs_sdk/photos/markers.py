"""Markers: short ASCII texts at the end of a file, in a block that decoders skip.

Each starts with `atfs-`. Only further markers and the format's fixed terminator follow one.
"""

import zlib

TAIL_BYTES = 1024  # All of a file's markers lie within this many bytes of its end.

_PREFIX = b"atfs-"
_TERMINATORS = {"JPEG": b"\xff\xd9", "PNG": b"\0\0\0\0IEND\xaeB`\x82", "GIF": b";"}
_BLOCK_SUFFIX_BYTES = {"PNG": 4, "GIF": 1}


def append_marker(data: bytes, format: str, text: bytes) -> bytes:
    """Return the file `data`, which the SDK wrote in `format`, with the marker `text`."""
    block, view = _make_block(format, text), memoryview(data)
    if format == "WEBP":
        riff_size = (len(view[8:]) + len(block)).to_bytes(4, "little")
        return b"".join([b"RIFF", riff_size, view[8:], block])
    end = len(data) - len(_TERMINATORS.get(format, b""))
    return b"".join([view[:end], block, view[end:]])


def read_markers(data: bytes, format: str) -> list[bytes]:
    """Return the markers of a file, last first. `data` may be only its last `TAIL_BYTES`."""
    tail = data[-TAIL_BYTES:].removesuffix(_TERMINATORS.get(format, b""))
    markers = []
    while (start := tail.rfind(_PREFIX)) >= 0:
        text = tail[start : len(tail) - _BLOCK_SUFFIX_BYTES.get(format, 0)]
        text = text.removesuffix(b"\0") if format == "WEBP" else text
        if not text.isascii() or not text.decode().isprintable():
            break
        if not tail.endswith(block := _make_block(format, text)):
            break
        markers.append(text)
        tail = tail.removesuffix(block)
    return markers


def _make_block(format: str, text: bytes) -> bytes:
    size = len(text)
    match format:
        case "JPEG":
            return b"\xff\xfe" + (size + 2).to_bytes(2) + text
        case "PNG":  # The name marks a private chunk that editors must not copy.
            return size.to_bytes(4) + b"atFS" + text + zlib.crc32(b"atFS" + text).to_bytes(4)
        case "GIF":
            return b"!\xfe" + min(size, 255).to_bytes(1) + text + b"\0"
        case "WEBP":
            return b"ATFS" + size.to_bytes(4, "little") + text + bytes(size % 2)
        case "AVIF":
            return (size + 8).to_bytes(4) + b"free" + text
    return text  # TIFF and BMP locate their pixels by offset.
