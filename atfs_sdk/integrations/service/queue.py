"""One worker process's bounded queue. Only its event loop uses it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
from starlette.requests import ClientDisconnect, Request

from atfs_sdk.errors import Overloaded
from atfs_sdk.integrations.gate.slots import OVERLOADED_MESSAGE, QUEUE_TIMEOUT_SECONDS


class RequestQueue:
    """Accepts `max_in_flight + max_waiting` requests, and runs `max_in_flight` at once."""

    def __init__(self, max_in_flight: int, max_waiting: int) -> None:
        self._free_slot_count = max_in_flight + max_waiting
        self._workers = anyio.Semaphore(max_in_flight)

    @property
    def has_capacity(self) -> bool:
        return self._free_slot_count > 0

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Hold a slot from before the body is read, so that arriving uploads are bounded too."""
        if not self.has_capacity:
            raise Overloaded(OVERLOADED_MESSAGE)
        self._free_slot_count -= 1
        try:
            yield
        finally:
            self._free_slot_count += 1

    @asynccontextmanager
    async def acquire_worker(self, request: Request) -> AsyncIterator[None]:
        """Wait for a free worker thread. `request`'s body must have been read completely.

        Raises:
            ClientDisconnect: The client disconnected while it waited.
            Overloaded: The wait exceeded `QUEUE_TIMEOUT_SECONDS`.
        """
        is_acquired = is_disconnected = False

        async def cancel_on_disconnect(scope: anyio.CancelScope) -> None:
            nonlocal is_disconnected
            while not is_disconnected:
                is_disconnected = (await request.receive())["type"] == "http.disconnect"
            scope.cancel()

        try:
            with anyio.move_on_after(QUEUE_TIMEOUT_SECONDS) as scope:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(cancel_on_disconnect, scope)
                    await self._workers.acquire()
                    is_acquired = True
                    scope.cancel()
            if is_disconnected:
                raise ClientDisconnect
            if not is_acquired:
                raise Overloaded(OVERLOADED_MESSAGE)
            yield
        finally:
            if is_acquired:
                self._workers.release()
