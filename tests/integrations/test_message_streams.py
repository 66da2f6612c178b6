"""A real stream of messages reaches the application one message at a time."""

import asyncio
import io
import zlib

import fastapi
import flask
import pytest

from atfs_sdk.integrations import asgi
from atfs_sdk.integrations import fastapi as fastapi_adapter
from atfs_sdk.integrations import flask as flask_adapter
from atfs_sdk.testing import FakeProtector
from tests.support import is_flipped_once


def compress_and_flush(message):
    compressor = zlib.compressobj(wbits=31)
    return compressor.compress(message) + compressor.flush(zlib.Z_SYNC_FLUSH)


STREAMS = [
    ("application/grpc", b"\0\0\0\0\3abc"),
    ("application/grpc+proto", bytes(5)),
    ("application/connect+json", b"\0\0\0\0\2{}"),
    ("application/x-ndjson", b'{"a": 1}\n'),
    ("application/x-ndjson", b"\n12\n"),
    ("application/x-ndjson", compress_and_flush(b'{"a": 1}\n')),
]


def make_app(is_middleware, events):
    dependency = fastapi.Depends(fastapi_adapter.ProtectUploads(FakeProtector()))
    app = fastapi.FastAPI(dependencies=[] if is_middleware else [dependency])

    @app.post("/")
    async def read_messages(request: fastapi.Request):
        events.append("started")
        async for message in request.stream():
            events.append(message)

    return asgi.ProtectUploadsMiddleware(app, FakeProtector()) if is_middleware else app


def post_messages(is_middleware, content_type, messages):
    """Return the order of the client's and the endpoint's actions, and the response's status."""
    events, statuses, pending = [], [], list(messages)

    async def receive():
        events.append("sent")
        return {"type": "http.request", "body": pending.pop(0), "more_body": bool(pending)}

    async def send(message):
        statuses.append(message.get("status"))

    headers = [(b"content-type", content_type.encode())]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": headers}
    asyncio.run(make_app(is_middleware, events)(scope, receive, send))
    return [event for event in events if event], statuses[0]


@pytest.mark.parametrize("is_middleware", [True, False])
@pytest.mark.parametrize(("content_type", "message"), STREAMS, ids=range(len(STREAMS)))
def test_asgi_forwards_each_message_before_it_waits_for_the_next(
    is_middleware, content_type, message
):
    events, status = post_messages(is_middleware, content_type, [message, message])
    assert (events, status) == (["started", "sent", message, "sent", message], 200)


@pytest.mark.parametrize("is_middleware", [True, False])
@pytest.mark.parametrize("content_type", ["application/grpc", "application/x-ndjson"])
def test_a_photo_sent_as_a_stream_is_protected_or_refused(is_middleware, content_type, png):
    events, status = post_messages(is_middleware, content_type, [png[:1], png[1:6], png[6:]])
    assert status == 200 and is_flipped_once(png, events[-1])
    assert post_messages(is_middleware, content_type, [png[:300]]) == (["started", "sent"], 400)


@pytest.mark.parametrize(("content_type", "message"), STREAMS, ids=range(len(STREAMS)))
def test_wsgi_reads_no_further_than_the_view(content_type, message):
    app, stream = flask.Flask(__name__), io.BytesIO(message * 3)
    flask_adapter.ProtectUploads(app, FakeProtector())

    @app.post("/")
    def read_messages():
        assert flask.request.stream.read(len(message)) == message
        assert stream.tell() == len(message)
        return b"".join(flask.request.stream)

    response = app.test_client().post("/", input_stream=stream, content_type=content_type)
    assert response.data == message * 2
