"""Detecting and decoding HTTP content codings: gzip, deflate, Zstandard and Brotli."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from atfs_sdk.errors import BadImage, ConfigurationError
from atfs_sdk.photos.formats import HEAD_BYTES

# Zstandard outputs nothing before the end of a block, which holds up to 128 KiB.
COMPRESSED_HEAD_BYTES = 1 << 18
MAX_COMPRESSION_LAYERS = 3

_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "deflate": re.compile(rb"\x78[\x01\x5e\x9c\xda]"),
}
_CODINGS_WITHOUT_SIGNATURE = ("br", "deflate")
_BLOCK_BYTES = 4096  # A decoding error discards the output of its own block.


def decompress_head(head: bytes, content_encoding: str | None = None) -> tuple[bytes, list[str]]:
    """Return the decompressed start of a file, and its codings from the outermost inward.

    `head` is the first `COMPRESSED_HEAD_BYTES`, or all of a shorter file. A signature identifies
    the coding. `content_encoding` only adds the codings that have none. Data that is not
    compressed is returned as it is, with an empty list.
    """
    declared = (content_encoding or "").lower().replace(" ", "").split(",")
    codings: list[str] = []
    head = head[:COMPRESSED_HEAD_BYTES]
    while candidates := _list_candidate_codings(head, declared):
        for coding in candidates:
            content = _read_head(iter_decompressed(io.BytesIO(head), [coding]))
            is_padded = len(head) == COMPRESSED_HEAD_BYTES and len(content) < HEAD_BYTES
            if is_padded and (content or coding != "deflate" or coding in declared):
                raise BadImage(
                    f"The first {len(head):,} bytes of the {coding} data decompress to "
                    f"{len(content):,} bytes, too few to identify the content."
                )
            if content:
                break
        else:
            break
        if len(codings) == MAX_COMPRESSION_LAYERS:
            raise BadImage(f"The data has more than {MAX_COMPRESSION_LAYERS} compression layers.")
        head = content
        codings.append(coding)
        if coding in declared:
            declared.remove(coding)
    return head, codings


def may_be_compressed(head: bytes, content_encoding: str | None = None) -> bool:
    """Whether `decompress_head` needs `COMPRESSED_HEAD_BYTES` of this file."""
    declared = (content_encoding or "").lower().replace(" ", "").split(",")
    return bool(_list_candidate_codings(head, declared))


def iter_decompressed(stream: IO[bytes], codings: list[str]) -> Iterator[bytes]:
    """Yield the content in small blocks, up to its end or to the first decoding error."""
    import urllib3  # Deferred, so that only compressed input pays for the import.

    if missing := set(codings) - set(urllib3.HTTPResponse.CONTENT_DECODERS):
        raise ConfigurationError(
            f"No decoder is installed for {sorted(missing)}. "
            "br needs the brotli package, and zstd needs Python 3.14."
        )
    headers = {"Content-Encoding": ", ".join(reversed(codings))}
    response = urllib3.HTTPResponse(stream, headers, preload_content=False, auto_close=False)
    with suppress(urllib3.exceptions.DecodeError):
        while block := response.read1(_BLOCK_BYTES):
            yield block


def _list_candidate_codings(head: bytes, declared: list[str]) -> list[str]:
    detected = [coding for coding, signature in _SIGNATURES.items() if signature.match(head)]
    return detected + [
        coding for coding in reversed(declared) if coding in _CODINGS_WITHOUT_SIGNATURE
    ]


def _read_head(blocks: Iterator[bytes]) -> bytes:
    head = bytearray()
    while len(head) < COMPRESSED_HEAD_BYTES and (block := next(blocks, b"")):
        head += block
    return bytes(head[:COMPRESSED_HEAD_BYTES])
