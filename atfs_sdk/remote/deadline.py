"""A deadline for one call to the service, over all of its requests and retries."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Deadline:
    """A socket's own timeout restarts with each byte, so this shuts the socket down instead."""

    def __init__(self, timeout: float) -> None:
        self._end_time = time.monotonic() + timeout
        self._expired = threading.Event()
        self._socket: socket.socket | None = None

    @property
    def remaining_seconds(self) -> float:
        return 0 if self._expired.is_set() else max(self._end_time - time.monotonic(), 0)

    def expire(self) -> None:
        """End the call now. Any thread may call this."""
        self._expired.set()
        if (connection := self._socket) is not None:
            with suppress(OSError):
                # Not `SSLSocket.shutdown`, which discards the state that the reader is using.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def sleep(self, seconds: float) -> None:
        self._expired.wait(seconds)

    @contextmanager
    def watch(self, connection: socket.socket) -> Iterator[None]:
        """Interrupt any read or write on `connection` when the deadline expires."""
        self._socket = connection
        timer = threading.Timer(self.remaining_seconds, self.expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self._socket = None
