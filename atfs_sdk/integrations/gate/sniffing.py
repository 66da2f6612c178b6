"""Refusing a file that wraps a raster image: a compressed image, or an SVG that embeds one."""

import io
from functools import partial
from typing import IO

from atfs_sdk.errors import BadImage, ImageTooLarge
from atfs_sdk.integrations.gate.compression import (
    COMPRESSED_HEAD_BYTES,
    decompress_head,
    iter_decompressed,
    may_be_compressed,
)
from atfs_sdk.integrations.gate.streams import PrefixedStream, read_up_to
from atfs_sdk.integrations.gate.svg import MAX_SVG_BYTES, embeds_raster_image, may_be_svg
from atfs_sdk.photos.formats import HEAD_BYTES, identify_format

_MAX_COMPRESSION_RATIO = 200  # It bounds the work that a small compressed SVG can cause.


def reject_wrapped_image(
    stream: IO[bytes], content_encoding: str | None = None, *, head: bytes = b""
) -> None:
    """Raise `BadImage` if the content is a compressed image, or an SVG with a raster image in it.

    `stream` is only read forward, and `head` is what the caller has already read from it. This
    reads 16 KiB of most files, 256 KiB of a compressed file, and all of an SVG.
    An image that is not wrapped raises nothing.
    """
    head += read_up_to(stream, HEAD_BYTES - len(head))
    if may_be_compressed(head, content_encoding):
        head += read_up_to(stream, COMPRESSED_HEAD_BYTES - len(head))
    content, codings = decompress_head(head, content_encoding)
    if codings and (format := identify_format(content)):
        raise BadImage(
            f"The file is a {format} image compressed with {codings[0]}. Upload it uncompressed."
        )
    if not may_be_svg(content):
        return
    source = PrefixedStream(head, stream)
    blocks = (
        iter_decompressed(source, codings) if codings else iter(partial(source.read, 1 << 20), b"")
    )
    document, max_bytes = io.BytesIO(), MAX_SVG_BYTES
    if codings:
        max_bytes = min(max(_MAX_COMPRESSION_RATIO * len(head), COMPRESSED_HEAD_BYTES), max_bytes)
    for block in blocks:
        if document.tell() + len(block) > max_bytes:
            raise ImageTooLarge(f"The SVG exceeds the limit of {max_bytes:,} bytes.")
        document.write(block)
    if embeds_raster_image(document.getvalue()):
        raise BadImage(
            "The SVG embeds a raster image, which cannot be protected there. "
            "Upload the image as a file of its own, or remove it from the SVG."
        )
