"""The private state of Starlette and Werkzeug that the adapters rely on.

A failure here means that the framework changed. Update the module that the test names.
"""

import asyncio

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from werkzeug.test import EnvironBuilder

from atfs_sdk.integrations.web import starlette_internals, werkzeug_internals

FORM_TYPE = "application/x-www-form-urlencoded"


def make_receive(body):
    async def receive():
        return {"type": "http.request", "body": body}

    return receive


def test_starlette_internals_replace_a_requests_body():
    scope = {"type": "http", "headers": [(b"content-type", FORM_TYPE.encode())]}
    request = Request(scope, make_receive(b"a=1"))

    async def check():
        assert not starlette_internals.is_stream_consumed(request)
        assert await request.body() == starlette_internals.get_cached_body(request)
        assert (await request.form())["a"] == "1" and starlette_internals.has_parsed_form(request)
        assert starlette_internals.is_stream_consumed(request)
        await starlette_internals.clear_form(request)
        starlette_internals.set_receive(request, make_receive(b"a=2"))
        assert (await request.form())["a"] == "2"

    asyncio.run(check())


def test_starlette_internals_see_outer_and_inner_size_limits():
    results = []

    async def app(scope, receive, send):
        results.extend(starlette_internals.may_exceed_outer_limit(scope, n) for n in ("5", "6"))

    scope = {"type": "http", "headers": []}
    asyncio.run(RequestBodyLimitMiddleware(app, 5)(scope, None, None))
    assert results == [False, True]
    limit = starlette_internals.capture_inner_limit(scope)
    asyncio.run(RequestBodyLimitMiddleware(app, 7)(scope, None, None))
    assert limit.max_body_size == 7


def test_werkzeug_internals_replace_a_requests_body():
    request = EnvironBuilder(method="POST", data=b"a=1", content_type=FORM_TYPE).get_request()
    assert werkzeug_internals.get_opened_body(request) is None
    assert request.get_data() == werkzeug_internals.get_opened_body(request).read()
    with werkzeug_internals.restore_caches(request):
        assert request.form["a"] == "1" and werkzeug_internals.is_form_parsed(request)
    werkzeug_internals.cache_body(request, b"a=2")
    assert request.form["a"] == "2"
