"""Giving each request an ID, which its log records and its response carry."""

import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from atfs_sdk.hooks import REQUEST_ID_HEADER, parse_request_id


class RequestIdMiddleware:
    """Sets `request.state.request_id` to the caller's X-Request-ID if it is valid, or a new one."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        sent_id = parse_request_id(Headers(scope=scope).get(REQUEST_ID_HEADER))
        request_id = scope.setdefault("state", {})["request_id"] = sent_id or uuid.uuid4().hex

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[REQUEST_ID_HEADER] = request_id
            await send(message)

        await self.app(scope, receive, send_with_id)
