"""Protects many photos in parallel, one on each core, within a memory budget."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from atfs_sdk import process
from atfs_sdk.errors import AtfsError, ConfigurationError
from atfs_sdk.hooks import Hooks, Upload
from atfs_sdk.photos.formats import READABLE_FORMATS
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.photo import Survey
from atfs_sdk.report import Result

MEMORY_PER_CORE = 300_000_000  # enough for a photo of 16 megapixels
_MAX_COPIED_PIXELS = 16_000_000


@dataclass(frozen=True)
class Outcome:
    """The result or the error for one input, never both."""

    source: Any = field(repr=False)
    result: Result | None = None
    error: AtfsError | None = None


class FileProtector(Protocol):
    """The part of a protector that a batch uses."""

    hooks: Hooks

    @property
    def limits(self) -> Limits: ...
    def survey(self, file: Any) -> Survey: ...
    def protect_file(self, photo: Any, *, upload: Upload | None = None) -> Result: ...


class MemoryBudget:
    """Runs photos while their total memory fits. One that exceeds the budget runs alone."""

    def __init__(self, total: float) -> None:
        self._total = self._free = int(total)
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, required: float) -> Iterator[None]:
        byte_count = min(int(required), self._total)
        with self._changed:
            self._changed.wait_for(lambda: byte_count <= self._free)
            self._free -= byte_count
        try:
            yield
        finally:
            with self._changed:
                self._free += byte_count
                self._changed.notify_all()


def protect_in_order(protector: FileProtector, sources: Iterable[Any]) -> Iterator[Outcome]:
    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        raise ConfigurationError("protect_many takes a list or other iterable of photos.")
    # Even on one core, a GPU or a disk can work beside it.
    threads = max(process.get_core_count(), 2)
    memory = MemoryBudget(threads * MEMORY_PER_CORE)
    pending: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(threads, "atfs")
    try:
        for source in sources:
            upload = Upload.from_source(source)
            try:
                photo = _detach_source(protector, source)
            except AtfsError as error:
                protector.hooks.notify("on_error", upload, error)
                pending.append(pool.submit(Outcome, source, error=_strip_traceback(error)))
            else:
                pending.append(
                    pool.submit(_protect_source, protector, source, photo, upload, memory)
                )
                if photo is source and isinstance(source, Image.Image):
                    pending[-1].result()
            # Reading ahead keeps the other cores busy while a slow photo delays the output.
            if len(pending) == 2 * threads - 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _detach_source(protector: FileProtector, source: Any) -> Any:
    """Copy a file object or image, which the caller may close or reuse after yielding it."""
    if hasattr(source, "read"):
        return protector.limits.read(source)
    is_plain_still = (
        isinstance(source, Image.Image)
        and source.format in {None, *READABLE_FORMATS} - {"TIFF"}
        and source.width * source.height <= min(_MAX_COPIED_PIXELS, protector.limits.max_pixels)
        and not getattr(source, "tile", None)  # It is loaded, so no decoder runs here.
        and not getattr(source, "is_animated", False)
    )
    if is_plain_still:
        with suppress(ValueError):  # A closed image gets its error from `protect_file`.
            copy = source.copy()
            copy.format = source.format
            return copy
    return source


def _protect_source(
    protector: FileProtector, source: Any, photo: Any, upload: Upload, memory: MemoryBudget
) -> Outcome:
    required = 0.0
    with suppress(AtfsError, OSError):  # `protect_file` reports the error.
        if isinstance(photo, str | os.PathLike) and Path(photo).is_file():
            photo = protector.limits.read(photo)  # A pipe could not be read again after an error.
        if isinstance(photo, bytes):
            required = protector.survey(photo).memory
    try:
        with memory.reserve(required):
            return Outcome(source, protector.protect_file(photo, upload=upload))
    except AtfsError as error:
        return Outcome(source, error=_strip_traceback(error))


def _strip_traceback(error: AtfsError) -> AtfsError:
    """Remove the traceback, which would keep the photo's pixels alive with the outcome."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
