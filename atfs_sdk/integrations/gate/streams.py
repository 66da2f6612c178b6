"""Read-only files that pass a request's body to the application."""

import io
import mmap
import os
from collections.abc import Callable
from typing import IO, Any, BinaryIO

from atfs_sdk.integrations.gate.request_state import SPOOL_BYTES

Bytes = bytes | mmap.mmap


def map_file(file: IO[bytes]) -> Bytes:
    """Return the content of the temporary `file`. A large one is memory-mapped."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= SPOOL_BYTES:
        return file.read()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def open_slice(
    data: Bytes, start: int = 0, end: int | None = None, on_read: Callable[[], None] | None = None
) -> IO[bytes]:
    """Return a seekable file over part of `data`, which is not copied."""
    return io.BufferedReader(_Slice(memoryview(data)[start:end], on_read))


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes, or fewer only at the end of the stream."""
    data = bytearray()
    while len(data) < size and (block := stream.read(size - len(data))):
        data += block
    return bytes(data)


class PrefixedStream(io.BufferedIOBase, BinaryIO):
    """`prefix`, then `stream`. It never reads ahead, so it cannot stall a stream of messages."""

    def __init__(self, prefix: bytes, stream: IO[bytes]) -> None:
        self._prefix, self._stream = io.BytesIO(prefix), stream

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._prefix.read(size)
        if size is None or size < 0:
            return data + self._stream.read()
        return data if len(data) == size else data + self._stream.read(size - len(data))

    def read1(self, size: int = -1) -> bytes:
        size = io.DEFAULT_BUFFER_SIZE if size < 0 else size
        return self._prefix.read(size) or self._stream.read(size)

    def readline(self, size: int | None = -1) -> bytes:
        line = self._prefix.readline(size)
        if line.endswith(b"\n") or len(line) == size:
            return line
        if size is None or size < 0:
            return line + self._stream.readline()
        return line + self._stream.readline(size - len(line))


class ReadTrackingBytesIO(io.BytesIO):
    """A `BytesIO` that calls `on_read` when any method reads it."""

    def __init__(self, data: bytes, on_read: Callable[[], None]) -> None:
        super().__init__(data)
        self._on_read = on_read

    def __getattribute__(self, name: str) -> Any:
        if name.startswith(("read", "get")):
            self._on_read()
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return io.BytesIO, (self.getvalue(),)


class _Slice(io.RawIOBase):
    def __init__(self, view: memoryview, on_read: Callable[[], None] | None) -> None:
        self._view, self._on_read, self._position = view, on_read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, len(self._view))[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = self._read_view(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def readall(self) -> bytes:
        return bytes(self._read_view(len(self._view)))

    def _read_view(self, count: int) -> memoryview:
        if self._on_read:
            self._on_read()
        block = self._view[self._position : self._position + count]
        self._position += len(block)
        return block
