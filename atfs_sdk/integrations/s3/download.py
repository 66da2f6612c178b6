"""Fetching no more of an object than the decision on it needs."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO

from atfs_sdk.integrations.gate.sniffing import reject_wrapped_image
from atfs_sdk.integrations.s3.bucket import Head
from atfs_sdk.photos.formats import HEAD_BYTES, may_be_image


@contextmanager
def download_object(response: Head, key: str, max_bytes: int) -> Iterator[IO[bytes]]:
    """Download all of an image within `max_bytes`, and only the start of any other file.

    Raises `BadImage` for an image inside a compressed stream or an SVG.
    """
    with closing(response["Body"]) as body, tempfile.SpooledTemporaryFile(1 << 25) as file:
        start = b""
        while len(start) < HEAD_BYTES and (block := body.read(HEAD_BYTES)):
            start += block
        file.write(start)
        if not may_be_image(start, key, response.get("ContentType")):
            reject_wrapped_image(body, response.get("ContentEncoding"), head=start)
        elif response["ContentLength"] <= max_bytes:
            shutil.copyfileobj(body, file)
        else:  # A sparse file of the right size, for the protector to refuse and report.
            file.rollover()
            file.truncate(response["ContentLength"])
        file.seek(0)
        yield file


def hash_stream(stream: IO[bytes]) -> str:
    """Hash the rest of `stream`. Unlike an ETag, this survives a copy and a change of KMS key."""
    content_hash = hashlib.sha256()
    for block in iter(partial(stream.read, 1 << 20), b""):
        content_hash.update(block)
    return content_hash.hexdigest()[:32]
