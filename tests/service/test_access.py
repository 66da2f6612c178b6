"""Who may use the service."""

import socket

import pytest
import requests
from click.testing import CliRunner

from atfs_sdk.cli import main
from atfs_sdk.integrations.service import create_app, server
from atfs_sdk.testing import FakeProtector
from tests.service.servers import (
    BEARER,
    TOKEN,
    post_photo,
    run_service,
    serve_in_thread,
    start_partial_post,
)


@pytest.fixture(scope="module")
def token_service():
    with run_service(token=f"{TOKEN}\n") as url:
        yield url


@pytest.mark.parametrize("sent", [None, TOKEN, "Bearer", "Bearer é", f"Bearer {TOKEN}x"])
def test_work_needs_the_token(token_service, png, sent):
    response = post_photo(token_service, png, {"Authorization": sent})
    assert response.status_code == 401 and response.headers["WWW-Authenticate"] == "Bearer"


def test_with_the_token_any_host_name_is_accepted(token_service, png):
    assert post_photo(token_service, png, BEARER | {"Host": "photos.example"}).ok


def test_only_the_page_openapi_and_health_checks_are_open(token_service):
    paths = [*requests.get(f"{token_service}/openapi.json").json()["paths"], "/", "/docs", "/redoc"]
    statuses = {path: requests.get(token_service + path).status_code for path in paths}
    assert {path for path in paths if statuses[path] == 200} == {"/", "/healthz", "/readyz"}
    assert (
        statuses["/metrics"] == 401 and requests.get(f"{token_service}/metrics", headers=BEARER).ok
    )


def test_the_token_is_checked_before_a_form_is_read(token_service):
    headers = {"Content-Length": 1000, "Content-Type": "multipart/form-data; boundary=x"}
    with start_partial_post(token_service, headers) as connection:
        assert connection.getresponse().status == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_token_other_sites_pages_are_refused(url, png, headers, status):
    assert post_photo(url, png, headers).status_code == status


def test_without_a_token_the_app_refuses_to_work_on_another_address(png):
    app = create_app(FakeProtector())

    async def use_public_address(scope, receive, send):
        await app(scope | {"server": ("192.0.2.1", 80)}, receive, send)

    with serve_in_thread(use_public_address) as url:
        assert post_photo(url, png).status_code == 403


@pytest.fixture
def bound_hosts(monkeypatch):
    """The hosts that the command would have listened on. Nothing listens."""
    hosts = []
    monkeypatch.setattr(server, "serve", lambda make_app, host, *_: hosts.append(host))
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("a socket was bound"))
    return hosts


@pytest.mark.parametrize("token", [None, "", " "])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "0"])
def test_it_will_not_start_on_another_address_without_a_token(bound_hosts, host, token):
    result = CliRunner().invoke(main, ["serve", "--host", host], env={"ATFS_TOKEN": token})
    assert (result.exit_code, bound_hosts) == (2, []) and "token" in result.output


def test_it_starts_on_loopback_or_with_a_token(bound_hosts):
    CliRunner().invoke(main, ["serve"])
    CliRunner().invoke(main, ["serve", "--host", "::1"])
    CliRunner().invoke(main, ["serve", "--host", "192.0.2.1"], env={"ATFS_TOKEN": TOKEN})
    assert bound_hosts == ["127.0.0.1", "::1", "192.0.2.1"]
