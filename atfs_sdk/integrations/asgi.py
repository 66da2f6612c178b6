"""A middleware for any ASGI application."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, MutableMapping
from contextlib import asynccontextmanager
from typing import IO, Any, Unpack

from atfs_sdk.base import BaseProtector
from atfs_sdk.errors import AtfsError, BadImage, ConfigurationError, ImageTooLarge
from atfs_sdk.extras import needs_extra
from atfs_sdk.integrations.gate import GateOptions, create_web_gate
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.gate.streams import map_file, open_slice
from atfs_sdk.integrations.web.bodies import (
    BLOCK_BYTES,
    ProtectedBody,
    RequestGuard,
    count_head_bytes,
)
from atfs_sdk.integrations.web.error_responses import build_error_response, render_response
from atfs_sdk.integrations.web.message_streams import is_message_stream_type
from atfs_sdk.integrations.web.starlette_internals import (
    capture_inner_limit,
    may_exceed_outer_limit,
)
from atfs_sdk.report import Report
from atfs_sdk.settings import validate_integer

with needs_extra("asgi"):
    import anyio.to_thread

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

STATE_KEY = "atfs.state"
MAX_BODY_BYTES = 10_000_000_000


class DisconnectedError(Exception):
    """The client disconnected before it had sent the whole body."""


class ProtectUploadsMiddleware:
    """Protects the photos in every request's body, multipart or raw, before the app sees it.

    Args:
        exempt: Called with the scope. If it returns True, the request is not inspected.
        max_body_bytes: The maximum size of a multipart body, which is spooled to disk.

    `Gate` describes the other options.
    """

    source = "asgi"

    def __init__(
        self,
        app: App,
        protector: BaseProtector | None = None,
        *,
        exempt: Callable[[Scope], bool] | None = None,
        max_body_bytes: int = MAX_BODY_BYTES,
        **options: Unpack[GateOptions],
    ) -> None:
        if exempt is not None and not callable(exempt):
            raise ConfigurationError("exempt must be a function of the request's scope.")
        validate_integer("max_body_bytes", max_body_bytes, 1)
        self.app, self._exempt, self._max_body_bytes = app, exempt, max_body_bytes
        self._gate = create_web_gate(protector, **options)

    def build_context(self, scope: Scope, receive: Receive) -> dict[str, Any]:
        """Return the hooks' `upload.context`. `receive` gives the body as it was sent."""
        return {"scope": scope}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (self._exempt and self._exempt(scope) is True):
            await self.app(scope, receive, send)
            return
        async with open_request_state(scope, send) as (inner_scope, inner_send):
            responder = _Responder(inner_scope, inner_send)
            try:
                await self._run_app(inner_scope, receive, responder)
            except Exception:
                if not responder.is_closed:  # Otherwise the app raised for our http.disconnect.
                    raise

    async def _run_app(self, scope: Scope, receive: Receive, responder: "_Responder") -> None:
        async def protect(source: Receive) -> Receive:
            try:
                return await self._protect(scope, source, responder)
            except AtfsError as error:
                await responder.refuse(error)
            except DisconnectedError:
                responder.is_closed = True
            return _receive_disconnect

        headers = {name.lower(): value.decode("latin-1") for name, value in scope["headers"]}
        if is_open_stream(scope) or may_exceed_outer_limit(scope, headers.get(b"content-length")):
            protected = defer_until_read(protect, receive)
        else:
            protected = await protect(receive)
        if not responder.is_closed:
            await self.app(scope, protected, responder.send)

    async def _protect(self, scope: Scope, receive: Receive, responder: "_Responder") -> Receive:
        exposed: list[Receive] = []
        context = self.build_context(scope, lambda: exposed[0]())
        guard = RequestGuard(self._gate, self.source, context, scope[STATE_KEY])
        source = _CountingReceive(receive)
        protected, body = await protect_body(
            scope, source, guard, exposed.append, self._max_body_bytes
        )
        if body is None or not body.headers:
            return protected
        limit = capture_inner_limit(scope)

        async def receive_within_limit() -> Message:
            max_bytes = limit.max_body_size
            if max_bytes is not None and source.byte_count > max_bytes:
                await responder.refuse(_make_size_error("max_body_size", max_bytes))
                return await _receive_disconnect()
            return await protected()

        return receive_within_limit


class _Responder:
    """Forwards the application's response, unless the middleware has refused the request."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope, self._send = scope, send
        self._is_started = self.is_closed = False

    async def send(self, message: Message) -> None:
        if not self.is_closed:
            self._is_started = True
            await self._send(message)

    async def refuse(self, error: AtfsError) -> None:
        """Send the error response. After the response has started, the server aborts it."""
        was_closed, self.is_closed = self.is_closed, True
        if was_closed or self._is_started:
            return
        sent = {name: value.decode("latin-1") for name, value in self._scope["headers"]}
        response = build_error_response(error, sent.get(b"x-request-id"))
        body, headers = render_response(response, sent.get(b"accept"))
        headers["Content-Length"] = str(len(body))
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        start = {"type": "http.response.start", "status": response.status, "headers": encoded}
        await self._send(start)
        await self._send({"type": "http.response.body", "body": body})


class _CountingReceive:
    def __init__(self, receive: Receive) -> None:
        self._receive, self.byte_count = receive, 0

    async def __call__(self) -> Message:
        message = await self._receive()
        self.byte_count += len(message.get("body", b""))
        return message


def get_report(scope: Mapping[str, Any], photo: bytes | IO[bytes]) -> Report | None:
    """Return the report of `photo`, or None unless this request protected it."""
    state: RequestState | None = scope.get(STATE_KEY)
    return state.find_report(photo) if state else None


@asynccontextmanager
async def open_request_state(scope: Scope, send: Send) -> AsyncIterator[tuple[Scope, Send]]:
    """Yield a copy of `scope` with the request's state, and a `send` that records the status.

    The outermost layer finishes the state with that status.
    """
    is_outermost, status = STATE_KEY not in scope, 500
    inner_scope = {**scope, "headers": list(scope.get("headers", ()))}
    state = inner_scope.setdefault(STATE_KEY, RequestState())

    def publish_app_changes() -> None:
        """Outer middleware reads what the router adds, such as "route" for its metrics."""
        for key, value in inner_scope.items():
            if key not in ("headers", STATE_KEY) and not key.startswith("starlette."):
                scope[key] = value

    async def record_status(message: Message) -> None:
        nonlocal status
        if "status" in message:
            status = message["status"]
            publish_app_changes()
        await send(message)

    try:
        yield inner_scope, record_status
    finally:
        publish_app_changes()
        if is_outermost:
            await finish_state(state, status)


def is_open_stream(scope: Scope) -> bool:
    """Whether the client may wait for the response's headers before it sends its first message."""
    headers = {name.lower(): value for name, value in scope["headers"]}
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    return b"content-length" not in headers and is_message_stream_type(content_type)


def defer_until_read(protect: Callable[[Receive], Awaitable[Receive]], receive: Receive) -> Receive:
    """Return a `receive` that runs `protect` when the application first calls it."""
    source, lock = _CountingReceive(receive), anyio.Lock()
    protected: Receive | None = None

    async def receive_protected() -> Message:
        nonlocal protected
        async with lock:
            if protected is None:
                # If an earlier call raised or was cancelled, the start of the body is lost.
                protected = _receive_disconnect if source.byte_count else await protect(source)
        return await protected()

    return receive_protected


async def protect_body(
    scope: Scope,
    receive: Receive,
    guard: RequestGuard,
    expose_body: Callable[[Receive], None],
    max_bytes: int = MAX_BODY_BYTES,
) -> tuple[Receive, ProtectedBody | None]:
    """Return a `receive` that gives the body with its photos protected, and that new body.

    It updates the scope's headers to match. The body is None if it can hold no photo, and then goes
    on streaming. `expose_body` is called with the unchanged body before any hook runs, so that a
    hook can read the form.
    """
    headers = parse_headers(scope)
    head, has_more = b"", True
    while has_more and len(head) < count_head_bytes(head, headers):
        block, has_more = await _receive_block(receive)
        head += block
    required_bytes = await run_in_thread(guard.count_body_bytes, head, headers) if head else 0
    if not required_bytes:
        return prepend_block(head, has_more, receive), None
    spool = scope[STATE_KEY].create_temporary_file()
    spool.write(head)
    while has_more and spool.tell() < min(required_bytes, max_bytes + 1):
        block, has_more = await _receive_block(receive)
        spool.write(block)
    if spool.tell() > max_bytes:
        raise _make_size_error("max_body_bytes", max_bytes)
    sent = await run_in_thread(map_file, spool)
    expose_body(_replay_file(open_slice(sent), receive))
    body = await run_in_thread(guard.protect_body, sent, headers)
    _update_headers(scope, body.headers)
    return _replay_file(body.file, receive), body


def parse_headers(scope: Scope) -> dict[str, str]:
    """Frameworks disagree on which of two Content-Types counts, so two are refused."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        if name == "content-type" and headers.get(name, value) != value:
            raise BadImage("The request has more than one Content-Type.")
        if name == "content-encoding" and name in headers:
            headers[name] += f",{value}"
        headers.setdefault(name, value)
    return headers


async def run_in_thread[T](function: Callable[..., T], *arguments: Any) -> T:
    """Run blocking work in a thread, without using up the app's pool of 40.

    The gate already limits how many photos wait, so this sets no limit of its own.
    """
    return await anyio.to_thread.run_sync(function, *arguments, limiter=anyio.CapacityLimiter(1))


async def finish_state(state: RequestState, status: int | None) -> None:
    if state.is_in_use:
        with anyio.CancelScope(shield=True):
            await run_in_thread(state.finish, status)


async def _receive_block(receive: Receive) -> tuple[bytes, bool]:
    message = await receive()
    if message["type"] != "http.request":
        raise DisconnectedError
    return message.get("body", b""), message.get("more_body", False)


def prepend_block(block: bytes, has_more: bool, receive: Receive) -> Receive:
    """Return a `receive` that first replays `block`, which was already read."""
    pending = [{"type": "http.request", "body": block, "more_body": has_more}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay


def _replay_file(file: IO[bytes], receive: Receive) -> Receive:
    has_more = True

    async def replay() -> Message:
        nonlocal has_more
        if not has_more:
            return await receive()
        block = file.read(BLOCK_BYTES)
        has_more = len(block) == BLOCK_BYTES
        return {"type": "http.request", "body": block, "more_body": has_more}

    return replay


def _update_headers(scope: Scope, changes: Mapping[str, str | None]) -> None:
    unchanged = [
        pair for pair in scope["headers"] if pair[0].decode("latin-1").lower() not in changes
    ]
    changed = [(name.encode(), value.encode("latin-1")) for name, value in changes.items() if value]
    # In place, because a Starlette `Request` shares the list.
    scope["headers"][:] = unchanged + changed


async def _receive_disconnect() -> Message:
    return {"type": "http.disconnect"}


def _make_size_error(option_name: str, max_bytes: int) -> ImageTooLarge:
    return ImageTooLarge(f"The request body exceeds {option_name}={max_bytes:,}.")
