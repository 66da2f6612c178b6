"""Limits on input, checked before the work they guard."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from atfs_sdk.errors import BadImage, ImageTooLarge

File = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes]

# Each is far above what cameras and editors write, and keeps a file's headers quick to read.
MAX_SIDE = 100_000
MAX_METADATA_BYTES = 32_000_000  # decompressed, of the types that are parsed
MAX_SCANS = 100  # in a JPEG
MAX_SEGMENTS = 10_000  # in a JPEG
MAX_CHUNKS = 150_000  # in a PNG or WebP
MAX_BLOCKS = 1_000_000  # in a GIF
MAX_BOXES = 20_000  # in a HEIC or AVIF
MAX_AV1_UNITS = 50_000  # in an AVIF, where a frame takes two or three
MAX_TAGS = 50_000  # in a TIFF
MAX_TAG_VALUES = 1_000_000  # in a TIFF

# For one file, as `cost.py` estimates them.
MAX_SECONDS = 55
_MAX_MEMORY_BYTES = 3_600_000_000


def check_count(name: str, count: int, maximum: int) -> None:
    if count > maximum:
        raise ImageTooLarge(f"The file has more than {maximum:,} {name}.")


def check_metadata(size: int) -> None:
    check_count("bytes of metadata", size, MAX_METADATA_BYTES)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The maximum size of an input. `max_pixels` applies to the sum over all frames."""

    max_pixels: int = 210_000_000
    max_bytes: int = 100_000_000
    max_frames: int = 500

    def check_bytes(self, count: int) -> None:
        if count > self.max_bytes:
            raise ImageTooLarge(f"The file is over the limit of max_bytes={self.max_bytes:,}.")

    def check_frames(self, frames: int, pixels: int) -> None:
        """Check `frames` against `max_frames`, and the total `pixels` against `max_pixels`."""
        if frames > self.max_frames:
            raise ImageTooLarge(f"The image has more than max_frames={self.max_frames:,} frames.")
        if pixels > self.max_pixels:
            raise ImageTooLarge(
                f"The image has {pixels:,} pixels, over the limit of "
                f"max_pixels={self.max_pixels:,}."
            )

    def check_sizes(self, sizes: Sequence[tuple[int, int]]) -> None:
        """Check `sizes`, the width and height of each frame."""
        self.check_frames(len(sizes), sum(width * height for width, height in sizes))
        if not all(map(min, sizes)):
            raise BadImage("The image has no pixels.")
        longest = round(MAX_SIDE * self._work_factor)
        if max(map(max, sizes)) > longest:
            raise ImageTooLarge(f"The image has a side of over {longest:,} pixels.")

    def check_work(self, seconds: float, memory: float) -> None:
        for required, maximum, unit, name in [
            (seconds, MAX_SECONDS, 1, "seconds of work"),
            (memory, _MAX_MEMORY_BYTES, 1e6, "MB of memory"),
        ]:
            if required > maximum * self._work_factor:
                raise ImageTooLarge(
                    f"The image would need about {required / unit:,.0f} {name}, over the limit of "
                    f"{maximum * self._work_factor / unit:,.0f}. Reduce its size or frames."
                )

    @property
    def _work_factor(self) -> float:
        """Raising `max_pixels` or `max_frames` raises the other limits by this factor."""
        return max(self.max_pixels / Limits.max_pixels, self.max_frames / Limits.max_frames, 1)

    def read(self, file: File) -> bytes:
        """Read all of `file`, up to `max_bytes`. A seekable file keeps its position."""
        if isinstance(file, bytes | bytearray | memoryview):
            self.check_bytes(memoryview(file).nbytes)
            return bytes(file)
        with _open_stream(file) as stream:
            if _is_seekable(stream):
                stream.seek(0, os.SEEK_END)
                self.check_bytes(stream.tell())
                stream.seek(0)
            buffer = io.BytesIO()
            while block := stream.read(1 << 20):
                buffer.write(block)
                self.check_bytes(buffer.tell())
            return buffer.getvalue()


@contextmanager
def open_seekable(file: File) -> Iterator[IO[bytes]]:
    """Open `file` as a seekable stream. One that cannot seek is read, up to `max_bytes`."""
    with _open_stream(file) as stream:
        yield stream if _is_seekable(stream) else io.BytesIO(Limits().read(stream))


@contextmanager
def _open_stream(file: File) -> Iterator[IO[bytes]]:
    """Open `file`, and restore its position afterwards. Read errors become `BadImage`."""
    try:
        if isinstance(file, bytes | bytearray | memoryview):
            yield io.BytesIO(file)
        elif isinstance(file, str | os.PathLike):
            with Path(file).open("rb") as stream:
                yield stream
        elif not hasattr(file, "read"):
            raise BadImage(
                f"Expected bytes, a path, a file object or a PIL image, not {type(file).__name__}."
            )
        else:
            position = file.tell() if _is_seekable(file) else None
            try:
                yield file
            finally:
                if position is not None:
                    file.seek(position)
    except (OSError, ValueError, TypeError) as error:
        raise BadImage(f"The file cannot be read as bytes: {error}") from error


def _is_seekable(stream: IO[bytes]) -> bool:
    return bool(getattr(stream, "seekable", bool)())


NO_LIMITS = Limits(max_pixels=2**62, max_bytes=2**62, max_frames=2**62)  # for our own outputs
