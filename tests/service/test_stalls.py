"""Slow clients, clients that disconnect, and a full temporary directory."""

import select
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest
import requests

from atfs_sdk.integrations.service import app, body, protocol, queue
from atfs_sdk.testing import FakeProtector
from tests.service.servers import get_error, post_photo, run_service, start_partial_post
from tests.support import is_flipped_once, wait_until

REQUEST_START = b"POST /v1/protect HTTP/1.1\r\nHost: 127.0.0.1\r\n"


def trickle_until_response(url, start):
    """Send `start` and then a byte every 20 ms. Return the response, or b"" if it just closes."""
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
        connection.sendall(start)
        with suppress(ConnectionError):
            for _ in range(1500):
                if select.select([connection], [], [], 0.02)[0]:
                    return connection.recv(99)
                connection.sendall(b"a")
            pytest.fail("The connection is still open after 30 s.")
        return b""


def test_a_trickling_body_is_dropped_and_frees_its_slot(png, monkeypatch):
    with run_service(max_in_flight=1, max_waiting=0) as url:
        with monkeypatch.context() as patch:
            patch.setattr(body, "GRACE_PERIOD_SECONDS", 0.2)
            response = trickle_until_response(url, REQUEST_START + b"Content-Length: 99999\r\n\r\n")
        assert response.startswith(b"HTTP/1.1 408") and post_photo(url, png).ok


def test_unfinished_headers_time_out_but_a_slow_photo_does_not(png, monkeypatch):
    monkeypatch.setattr(protocol, "HEADER_TIMEOUT_SECONDS", 0.5)
    delay = SimpleNamespace(should_protect=lambda _: threading.Event().wait(1) or None)
    with run_service(FakeProtector(hooks=[delay])) as url:
        assert trickle_until_response(url, REQUEST_START + b"A: ") == b""
        assert is_flipped_once(png, post_photo(url, png).content)


@pytest.fixture
def busy_service(png):
    """A service with one waiting slot, whose only worker is blocked until `release` is set."""
    release = threading.Event()
    protector = FakeProtector(hooks=[SimpleNamespace(should_protect=lambda _: release.wait(60))])
    with (
        run_service(protector, max_in_flight=1, max_waiting=1) as url,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(post_photo, url, png, name="first")
        wait_until(lambda: protector.calls)
        yield SimpleNamespace(url=url, protector=protector, release=release, pool=pool)
        release.set()


def test_a_queued_photo_is_dropped_when_its_client_disconnects(busy_service, png):
    url = busy_service.url
    with start_partial_post(url, {"Content-Length": len(png)}, png):
        wait_until(lambda: requests.get(f"{url}/readyz").status_code == 503)
    wait_until(lambda: requests.get(f"{url}/readyz").ok, 15)
    response = busy_service.pool.submit(post_photo, url, png, name="next")
    busy_service.release.set()
    assert response.result().ok
    assert [call.upload.name for call in busy_service.protector.calls] == ["first", "next"]


def test_waiting_in_the_queue_times_out(busy_service, png, monkeypatch):
    monkeypatch.setattr(queue, "QUEUE_TIMEOUT_SECONDS", 0.1)
    assert get_error(post_photo(busy_service.url, png)) == (503, "Overloaded")


def test_a_full_temporary_directory_is_a_503(url, png, monkeypatch):
    monkeypatch.setattr(body, "MAX_MEMORY_BYTES", 1000)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: PTH123, SIM115
    monkeypatch.setattr(app.shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    for response in (
        post_photo(url, png),
        requests.post(f"{url}/v1/protect", files={"file": png}),
        requests.get(f"{url}/readyz"),
    ):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")


def test_every_metric_series_exists_before_the_first_upload(url):
    metrics = requests.get(f"{url}/metrics").text
    assert 'atfs_seconds_count{source="service"}' in metrics
    for outcome in ("protected", "skipped", "refused", "overloaded", "failed"):
        assert f'atfs_uploads_total{{outcome="{outcome}",source="service"}}' in metrics
