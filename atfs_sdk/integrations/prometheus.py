"""A hook that counts outcomes for Prometheus."""

import os
from functools import cache

from atfs_sdk.errors import AtfsError, BadImage, Overloaded
from atfs_sdk.extras import needs_extra
from atfs_sdk.hooks import Upload
from atfs_sdk.report import Report

with needs_extra("prometheus"):
    import prometheus_client as prometheus
    from prometheus_client.multiprocess import MultiProcessCollector


@cache
def _get_metrics() -> tuple[prometheus.Counter, prometheus.Histogram]:
    buckets = (0.25, 0.5, 1, 2, 4, 8, 16, 60, 600)
    return (
        prometheus.Counter("atfs_uploads", "Uploads by outcome.", ["source", "outcome"]),
        prometheus.Histogram("atfs_seconds", "Time to protect.", ["source"], buckets=buckets),
    )


class PrometheusHook:
    """Set `PROMETHEUS_MULTIPROC_DIR` before the server starts to count across its workers."""

    def __init__(self) -> None:
        _get_metrics()

    def on_protected(self, upload: Upload, report: Report) -> None:
        _count_outcome(upload, "protected")
        _get_metrics()[1].labels(upload.source).observe(report.seconds)

    def on_skipped(self, upload: Upload, reason: str) -> None:
        _count_outcome(upload, "skipped")

    def on_error(self, upload: Upload, error: AtfsError) -> None:
        failure = "overloaded" if isinstance(error, Overloaded) else "failed"
        _count_outcome(upload, "refused" if isinstance(error, BadImage) else failure)


def initialize_series(source: str) -> None:
    """Create every series of `source` at zero.

    With several workers the series live in a sparse memory-mapped file. Creating one while its disk
    is full kills the process with SIGBUS, but updating one does not.
    """
    counter, histogram = _get_metrics()
    histogram.labels(source)
    for outcome in ("protected", "skipped", "refused", "overloaded", "failed"):
        counter.labels(source, outcome)


def _count_outcome(upload: Upload, outcome: str) -> None:
    _get_metrics()[0].labels(upload.source, outcome).inc()


def exposition() -> tuple[bytes, str]:
    """Return the body and content type for a metrics endpoint, summed over all workers."""
    registry = prometheus.REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        registry = prometheus.CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call, unused-ignore]
    return prometheus.generate_latest(registry), prometheus.CONTENT_TYPE_LATEST
