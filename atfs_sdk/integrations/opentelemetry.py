"""A hook that records an OpenTelemetry span for each stage of a call."""

from collections.abc import Iterator
from contextlib import contextmanager

from atfs_sdk.errors import Skipped
from atfs_sdk.extras import needs_extra
from atfs_sdk.hooks import Upload
from atfs_sdk.version import __version__

with needs_extra("opentelemetry"):
    from opentelemetry import trace


class OpenTelemetryHook:
    """Records `atfs.protect` under the current span, with a child span for each stage.

    No span holds the upload's name. The default `tracer_provider` is the global one.
    """

    def __init__(self, tracer_provider: trace.TracerProvider | None = None) -> None:
        self._tracer_provider = tracer_provider

    @contextmanager
    def around_stage(self, upload: Upload, stage: str) -> Iterator[None]:
        tracer = trace.get_tracer("atfs_sdk", __version__, self._tracer_provider)
        attributes = {"atfs.source": upload.source}
        if request_id := upload.request_id:
            attributes["atfs.request_id"] = request_id
        with tracer.start_as_current_span(f"atfs.{stage}", attributes=attributes) as span:
            try:
                yield
            except Skipped as skip:  # A skip is no error. The protector raises it in any case.
                span.set_attribute("atfs.skip_reason", skip.reason)
