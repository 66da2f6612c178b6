"""Suspends `PIL.Image.MAX_IMAGE_PIXELS` for the SDK's own calls, where `Limits` applies instead.

Pillow has no per-call limit. Changing the global one would also change it for the host
application's other threads, so Pillow's check is wrapped, and skipped only in the current context.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

_is_suspended = ContextVar("atfs_pillow_limit_is_suspended", default=False)
_pillow_check = Image._decompression_bomb_check


@contextmanager
def suspend_pillow_limit() -> Iterator[None]:
    """Skip Pillow's check in this thread or task. The caller must check `Limits` first."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


class UnlimitedAvifDecoder:
    """Wraps the decoder of an `AvifImageFile`, which passes the global limit to libavif."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def get_frame(self, index: int, _max_pixels: int) -> Any:
        return self._decoder.get_frame(index, 0)


def _check_unless_suspended(*args: Any, **kwargs: Any) -> None:
    if not _is_suspended.get():
        _pillow_check(*args, **kwargs)


Image._decompression_bomb_check = _check_unless_suspended
