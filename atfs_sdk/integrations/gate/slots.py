"""A bound on the photos that one process works on, and on those that wait."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from atfs_sdk.errors import Overloaded

QUEUE_TIMEOUT_SECONDS = 20  # gunicorn kills a worker after 30 s.
OVERLOADED_MESSAGE = "Too many photos are waiting to be protected. Try again shortly."


class _Semaphores(NamedTuple):
    in_flight: threading.Semaphore
    admitted: threading.Semaphore


# `setdefault` is atomic. A lock here could be inherited in its locked state by a forked child.
_semaphores: dict[tuple[int, int, int], _Semaphores] = {}


@contextmanager
def acquire_slot(max_in_flight: int, max_waiting: int) -> Iterator[None]:
    """Hold one of the slots that all adapters with these bounds share, or raise `Overloaded`."""
    semaphores = _semaphores.setdefault(
        (os.getpid(), max_in_flight, max_waiting),
        _Semaphores(
            threading.Semaphore(max_in_flight), threading.Semaphore(max_in_flight + max_waiting)
        ),
    )
    with _acquire(semaphores.admitted, 0), _acquire(semaphores.in_flight, QUEUE_TIMEOUT_SECONDS):
        yield


@contextmanager
def _acquire(semaphore: threading.Semaphore, timeout: float) -> Iterator[None]:
    if not semaphore.acquire(timeout=timeout):
        raise Overloaded(OVERLOADED_MESSAGE)
    try:
        yield
    finally:
        semaphore.release()
