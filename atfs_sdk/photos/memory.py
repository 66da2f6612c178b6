"""Distinguishes a lack of memory from a damaged file. Most decoders report both alike."""

import mmap
import sys

from atfs_sdk.errors import ProtectionFailed

_HEADROOM_BYTES = 64_000_000  # For a decoder's code and tables.
_THREAD_ADDRESS_BYTES = 72 << 20  # glibc reserves a stack and a malloc arena for each thread.


def require_memory(byte_count: float, *, thread_count: int = 0) -> None:
    """Raise `ProtectionFailed` unless `byte_count` bytes and `thread_count` threads would fit.

    It detects a limit that makes allocations fail, such as RLIMIT_AS. It touches no page.
    """
    size = int(byte_count) + _HEADROOM_BYTES
    try:
        with mmap.mmap(-1, size, access=mmap.ACCESS_COPY):
            if thread_count and sys.platform == "linux":
                reserved_bytes = thread_count * _THREAD_ADDRESS_BYTES
                mmap.mmap(-1, reserved_bytes, flags=mmap.MAP_PRIVATE, prot=0).close()
    except (OSError, MemoryError) as error:
        raise ProtectionFailed("There is not enough memory to decode the image.") from error
