"""`RemoteProtector` does what a local protector does, and fails closed."""

import asyncio
import io
import json
import pickle
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import requests

from atfs_sdk import (
    AtfsError,
    ConfigurationError,
    ImageTooLarge,
    Overloaded,
    ProtectionFailed,
    RemoteProtector,
    Size,
    Skip,
    Skipped,
    Upload,
)
from atfs_sdk.integrations.service import create_app
from atfs_sdk.remote import client
from atfs_sdk.remote.deadline import Deadline
from atfs_sdk.testing import FakeProtector
from tests.service.servers import TOKEN, post_photo, run_service, serve_in_thread
from tests.support import (
    ROOT,
    decode_image,
    encode_image,
    find_free_port,
    is_flipped_once,
    make_portrait,
    run_python,
    wait_until,
)


def strip_timing(result):
    return replace(result, report=replace(result.report, seconds=0))


def make_sources():
    frames = [make_portrait(), make_portrait().rotate(180)]
    several = {"save_all": True, "append_images": frames[1:]}
    return {
        "jpeg": encode_image(make_portrait(), "JPEG"),
        "webp": encode_image(make_portrait(), "WEBP"),
        "alpha": encode_image(make_portrait().convert("RGBA").rotate(20), "PNG"),
        "grey gif": encode_image(make_portrait().convert("L"), "GIF"),
        "animation": encode_image(frames[0], "GIF", **several),
        "pages": encode_image(frames[0], "TIFF", **several),
        "heic": (ROOT / "tests/photos/turned.heic").read_bytes(),
    }


@pytest.mark.parametrize("case_name", make_sources())
def test_a_file_gives_the_same_result_as_a_local_protector(url, case_name):
    data = make_sources()[case_name]
    expected, actual = FakeProtector().protect_file(data), RemoteProtector(url).protect_file(data)
    assert strip_timing(actual) == strip_timing(expected)


@pytest.mark.parametrize(
    "case_name", [case_name for case_name in make_sources() if case_name != "heic"]
)
def test_an_image_gives_the_same_pixels_and_format(url, case_name):
    data, local, remote = make_sources()[case_name], FakeProtector(), RemoteProtector(url)
    assert np.array_equal(remote.protect(decode_image(data)), local.protect(decode_image(data)))
    expected, actual = (
        local.protect_file(decode_image(data)),
        remote.protect_file(decode_image(data)),
    )
    assert (actual.format, actual.report.notes) == (expected.format, expected.report.notes)
    assert getattr(decode_image(actual.data), "n_frames", 1) == getattr(
        decode_image(expected.data), "n_frames", 1
    )


def test_arrays_sizes_and_batches(url, png, tmp_path):
    local, remote = FakeProtector(), RemoteProtector(url + "/")
    array = np.asarray(make_portrait())
    assert np.array_equal(remote.protect(array), array ^ 4)
    for sizes in [[], [32], [Size(20, 10, True, "jpg", 70), (9, 30), *range(10, 25)]]:
        expected, actual = local.protect_sizes(png, sizes), remote.protect_sizes(png, sizes)
        assert [*map(strip_timing, actual)] == [*map(strip_timing, expected)]
    (tmp_path / "a.png").write_bytes(png)
    outcomes = remote.protect_many([tmp_path / "a.png", b"text", io.BytesIO(png)])
    assert [outcome.error is None for outcome in outcomes] == [True, False, True]


def test_a_sealed_photo_is_protected_again_as_by_any_direct_call(url, png):
    assert (
        RemoteProtector(url).protect_file(post_photo(url, png).content).report.largest_change == 4
    )


def test_the_settings_and_errors_are_the_services(jpeg, tmp_path):
    settings = {"max_side": 32, "max_bytes": 9000, "max_pixels": 4000, "epsilon": 8 / 255}
    local = FakeProtector(**settings)
    with run_service(local, token=TOKEN) as url:
        remote = RemoteProtector(url, TOKEN)
        assert (remote.limits, remote.output, remote.levels) == (local.limits, local.output, 8)
        assert remote.warm_up() == local.warm_up()
        too_wide = encode_image(make_portrait(100, 100), "JPEG")
        for bad in [b"text", b"", jpeg[:700], jpeg * 9, too_wide, tmp_path / "absent.jpg", 5]:
            with pytest.raises(AtfsError) as expected:
                local.protect_file(bad)
            with pytest.raises(AtfsError) as actual:
                remote.protect_file(bad)
            assert actual.type is expected.type
        for token in [None, "wrong"]:
            with pytest.raises(ConfigurationError, match="token"):
                RemoteProtector(url, token).protect(jpeg)


def test_hooks_run_in_the_caller_and_a_skipped_photo_is_never_sent(png, recorder):
    opt_out = SimpleNamespace(should_protect=lambda u: Skip("no") if u.name == "skip" else None)
    served = FakeProtector()
    with run_service(served) as url:
        remote = RemoteProtector(url, hooks=[opt_out, recorder])
        remote.protect(png, upload=Upload("a.png"))
        with pytest.raises(Skipped):
            remote.protect(png, upload=Upload("skip"))
        assert len(served.calls) == 1
    with pytest.raises(ProtectionFailed):
        remote.protect(png)
    assert recorder.event_names == ["protected", "skipped", "error"]
    assert recorder.events[0][1].name == "a.png"


@pytest.fixture
def sleeps(monkeypatch):
    """The client's sleeps, which take no time."""
    slept = []
    monkeypatch.setattr(Deadline, "sleep", lambda _, seconds: slept.append(seconds))
    return slept


def test_it_is_made_and_pickled_while_the_service_is_down_and_then_fails_closed(png, sleeps):
    remote = pickle.loads(
        pickle.dumps(RemoteProtector(f"http://127.0.0.1:{find_free_port()}", TOKEN))
    )
    with pytest.raises(ProtectionFailed, match="did not respond") as failure:
        remote.protect(png)
    assert len(sleeps) == 2 and TOKEN not in f"{remote!r} {vars(remote)} {failure.value}"


@contextmanager
def run_scripted_server(url, scripted_responses):
    """A server that describes itself as the service at `url`, and scripts each POST response."""
    description, finished = requests.get(f"{url}/v1/setup").content, threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_reply(200, {}, description)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            scripted_response = scripted_responses.pop(0)
            if scripted_response == "silence":
                finished.wait()
            elif isinstance(scripted_response, bytes):
                self.trickle(scripted_response)
            else:
                self.send_reply(*scripted_response)

        def trickle(self, start):
            """Never finish, and never stay silent for as long as a socket timeout."""
            with suppress(OSError):
                self.wfile.write(start)
                while not finished.wait(0.05):
                    self.wfile.write(b"a")

        def send_reply(self, status, headers, body):
            self.send_response(status)
            for header in ({"Content-Length": len(body)} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            finished.set()
            server.shutdown()


BUSY = (503, {"Retry-After": 5}, json.dumps({"error": "Overloaded", "detail": "Busy."}).encode())


def test_it_retries_overload_and_a_truncated_response(url, png, sleeps):
    good = post_photo(url, png)
    report = {"ATFS-Report": good.headers["ATFS-Report"]}
    cut_off = (200, report | {"Content-Length": len(good.content)}, good.content[:-9])
    with run_scripted_server(url, [BUSY, cut_off, (200, report, good.content)]) as flaky:
        assert RemoteProtector(flaky).protect(png) == good.content
    assert sleeps[0] >= 5 > sleeps[1]


@pytest.mark.parametrize(("options", "tries"), [({}, 3), ({"retries": 0}, 1), ({"timeout": 4}, 1)])
def test_retries_end_at_their_count_or_the_timeout(url, png, sleeps, options, tries):
    scripted_responses = [BUSY] * 9
    with run_scripted_server(url, scripted_responses) as busy, pytest.raises(Overloaded):
        RemoteProtector(busy, **options).protect(png)
    assert len(scripted_responses) == 9 - tries


def test_a_slow_upload_has_the_whole_timeout(monkeypatch, png):
    app = create_app(FakeProtector())

    async def read_slowly(scope, receive, send):
        await asyncio.sleep(1 if scope.get("method") == "POST" else 0)
        await app(scope, receive, send)

    with serve_in_thread(read_slowly) as url:
        remote = RemoteProtector(url, retries=0)
        remote.warm_up()
        monkeypatch.setattr(client, "_CONNECT_TIMEOUT_SECONDS", 0.2)
        assert is_flipped_once(png, remote.protect(png + bytes(20_000_000)))


@pytest.mark.parametrize(
    "response",
    ["silence", b"HTTP/1.1 200 OK\r\nA: ", b"HTTP/1.1 200 OK\r\n\r\n"],
    ids=["silence", "endless headers", "endless body"],
)
def test_the_timeout_is_a_deadline_for_the_call(url, png, response):
    with (
        run_scripted_server(url, [response]) as slow,
        pytest.raises(ProtectionFailed, match="timed out"),
    ):
        RemoteProtector(slow, timeout=0.5).protect(png)


def test_cancelling_an_async_call_ends_its_request(url, png, recorder):
    responses = ["silence"]

    async def cancel_call(remote):
        task = asyncio.create_task(remote.protect_async(png))
        await asyncio.to_thread(wait_until, lambda: not responses)
        task.cancel()

    with run_scripted_server(url, responses) as silent:
        asyncio.run(cancel_call(RemoteProtector(silent, hooks=[recorder])))
        assert wait_until(lambda: recorder.event_names, 30) == ["error"]


def test_another_servers_response_is_never_a_result_or_bad_image(url, png):
    for scripted_response, error in [
        ((200, {}, png), ProtectionFailed),
        ((200, {"ATFS-Report": "null"}, png), ProtectionFailed),
        ((307, {"Location": f"{url}/v1/protect?seal=false"}, b""), ConfigurationError),
        ((413, {}, b"<h1>Too large</h1>"), ImageTooLarge),
        ((400, {}, b'{"error": "__doc__", "detail": ""}'), ConfigurationError),
        ((502, {}, b"[]"), ProtectionFailed),
    ]:
        with (
            run_scripted_server(url, [scripted_response]) as other,
            pytest.raises(error, match="atfs serve"),
        ):
            RemoteProtector(other, retries=0).protect(png)


@pytest.mark.parametrize(
    "wrong",
    [
        *(
            {"url": url}
            for url in [None, "localhost:8000", "http://", "http://a:b", "http://u:p@a"]
        ),
        *({"token": token} for token in ["", "a\nb", 5]),
        *[{"timeout": 0}, {"timeout": "9"}, {"retries": -1}],
    ],
)
def test_invalid_settings_are_refused_at_construction(wrong):
    with pytest.raises(ConfigurationError):
        RemoteProtector(**{"url": "http://127.0.0.1:9"} | wrong)


def test_the_import_loads_no_http_client_and_a_call_loads_no_model_or_server(url):
    code = f"""
import sys, numpy, atfs_sdk
assert "urllib3" not in sys.modules
atfs_sdk.RemoteProtector({url!r}).protect(numpy.zeros((9, 9), "uint8"))
print({{"torch", "onnxruntime", "fastapi", "pydantic"}} & sys.modules.keys())
"""
    assert run_python(code) == "set()"
