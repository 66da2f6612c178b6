"""Applies `max_request_seconds` to work that headers cannot predict, such as a photo's faces."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic

from atfs_sdk.errors import ImageTooLarge

_active_limit: ContextVar["tuple[TimeBudget, int] | None"] = ContextVar("atfs_time", default=None)


@dataclass
class TimeBudget:
    """The processing time of one request. Time in a queue does not count."""

    used_seconds: float = 0

    @contextmanager
    def enforce_limit(self, max_seconds: int | None) -> Iterator[None]:
        """Make each `charge_time` in the block count toward `max_seconds`, unless that is None."""
        token = _active_limit.set(None if max_seconds is None else (self, max_seconds))
        try:
            yield
        finally:
            _active_limit.reset(token)


@contextmanager
def charge_time() -> Iterator[None]:
    """Add a block's duration to the active budget. Raises `ImageTooLarge` if that is used up."""
    if (limit := _active_limit.get()) is None:
        yield
        return
    budget, max_seconds = limit
    if budget.used_seconds > max_seconds:
        raise ImageTooLarge(
            f"The faces need more processing time than max_request_seconds={max_seconds} allows. "
            "Send fewer faces per request, or protect the photo in a task queue."
        )
    start_time = monotonic()
    yield
    budget.used_seconds += monotonic() - start_time
