"""Request IDs, structured log fields and OpenTelemetry spans."""

import json
import logging
import re
from types import SimpleNamespace

import pytest
import requests
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from atfs_sdk import BadImage, RemoteProtector, Skip, Skipped, Upload
from atfs_sdk.integrations.logs import JsonFormatter, LoggingHook
from atfs_sdk.integrations.opentelemetry import OpenTelemetryHook
from atfs_sdk.testing import FakeProtector
from tests.integrations.test_request_bodies import (
    make_asgi_sender,
    make_dependency_sender,
    make_flask_sender,
)
from tests.service.servers import get_report, post_photo


def get_outcome_records(caplog):
    return [record for record in caplog.records if hasattr(record, "outcome")]


def test_the_service_logs_and_echoes_a_request_id(url, png, caplog):
    caplog.set_level(logging.INFO, "atfs_sdk")
    response = post_photo(url, png, {"X-Request-ID": "abc-1"}, name="a.png")
    generated_id = post_photo(url, png[:300], {"X-Request-ID": "a b"}).headers["X-Request-ID"]
    RemoteProtector(url).protect(png, upload=Upload(context={"request_id": "abc-3"}))
    assert response.headers["X-Request-ID"] == "abc-1" and re.fullmatch(r"\w{32}", generated_id)
    assert requests.get(f"{url}/absent").headers["X-Request-ID"] != generated_id
    records = get_outcome_records(caplog)
    assert [record.request_id for record in records] == ["abc-1", generated_id, "abc-3"]
    protected, refused, _ = (json.loads(JsonFormatter().format(record)) for record in records)
    assert protected["fingerprint"] == get_report(response)["fingerprint"]
    assert protected["upload_name"] == "a.png" and "abc-1" in protected["message"]
    assert (refused["outcome"], refused["error_type"]) == ("refused", "BadImage")


@pytest.mark.parametrize(
    "create_site", [make_flask_sender, make_asgi_sender, make_dependency_sender]
)
def test_an_adapter_logs_the_request_id_and_echoes_it_in_a_refusal(create_site, png, caplog):
    send = create_site(None, FakeProtector(hooks=[LoggingHook()]), {})
    actual = send("/echo", png[:300], {"Content-Type": "image/png", "X-Request-ID": "abc"})
    assert (actual.status, actual.headers["X-Request-ID"]) == (400, "abc")
    assert [record.request_id for record in get_outcome_records(caplog)] == ["abc"]


@pytest.fixture
def tracing():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return SimpleNamespace(
        hook=OpenTelemetryHook(provider),
        tracer=provider.get_tracer("test"),
        get_spans=exporter.get_finished_spans,
    )


def test_each_stage_is_a_span_under_the_applications(tracing, png):
    upload = Upload("private.png", context={"request_id": "abc"})
    with tracing.tracer.start_as_current_span("view"):
        FakeProtector(hooks=[tracing.hook]).protect_sizes(png, [16, 32], upload=upload)
    *stages, call, view = tracing.get_spans()
    expected = ["atfs.decode", *["atfs.resize", "atfs.perturb", "atfs.encode"] * 2]
    assert [span.name for span in stages] == expected and call.name == "atfs.protect"
    assert {span.parent.span_id for span in stages} == {call.context.span_id}
    assert call.parent.span_id == view.context.span_id
    assert call.attributes == {"atfs.source": "direct", "atfs.request_id": "abc"}


def test_an_error_marks_its_spans_and_a_skip_does_not(tracing, png):
    with pytest.raises(BadImage):
        FakeProtector(hooks=[tracing.hook]).protect(png[:300])
    opt_out = SimpleNamespace(should_protect=lambda _: Skip("opted out"))
    with pytest.raises(Skipped):
        FakeProtector(hooks=[tracing.hook, opt_out]).protect(png)
    assert [(span.name, span.status.status_code) for span in tracing.get_spans()] == [
        ("atfs.decode", StatusCode.ERROR),
        ("atfs.protect", StatusCode.ERROR),
        ("atfs.protect", StatusCode.UNSET),
    ]
