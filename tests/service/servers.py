"""The service on loopback: on a thread of the test's process, or as the real command."""

import http.client
import json
import os
import socket
import threading
from contextlib import contextmanager, suppress

import requests
import uvicorn

from atfs_sdk.integrations.service import create_app
from atfs_sdk.integrations.service.protocol import HeaderTimeoutProtocol
from atfs_sdk.testing import FakeProtector
from tests.support import find_free_port, run_process, wait_until

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def serve_in_thread(app):
    server = uvicorn.Server(
        uvicorn.Config(
            app, log_config=None, http=HeaderTimeoutProtocol, timeout_graceful_shutdown=5
        )
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            yield url
        finally:
            server.should_exit = True
            thread.join()


def run_service(protector=None, **options):
    return serve_in_thread(create_app(protector or FakeProtector(), **options))


@contextmanager
def run_serve_command(*arguments, **variables):
    """Yield the URL and the process, once a worker is ready."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert process.poll() is None, "the service ended"
        with suppress(requests.RequestException):
            return requests.get(f"{url}/readyz", timeout=5).ok

    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with run_process("atfs_sdk", "serve", "--port", port, *arguments, env=environment) as process:
        wait_until(is_ready)
        yield url, process


def post_photo(url, data, headers=None, **parameters):
    return requests.post(f"{url}/v1/protect", data, params=parameters, headers=headers, timeout=120)


def get_report(response):
    return json.loads(response.headers["ATFS-Report"])


def get_error(response):
    return response.status_code, response.json()["error"]


@contextmanager
def start_partial_post(url, headers, start=b""):
    """Sends the headers and the start of a body, and no more."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.putrequest("POST", "/v1/protect")
    for header in headers.items():
        connection.putheader(*header)
    connection.endheaders(start)
    try:
        yield connection
    finally:
        connection.close()
