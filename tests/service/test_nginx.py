"""The service behind a real nginx on loopback, with the manual's server block."""

import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest
import requests

from atfs_sdk import BadImage, ImageTooLarge, RemoteProtector
from tests.service.servers import BEARER, TOKEN, post_photo, run_service
from tests.support import (
    ROOT,
    encode_image,
    find_free_port,
    is_flipped_once,
    make_portrait,
    wait_until,
)

NGINX = shutil.which("nginx") or shutil.which("nginx", path=ROOT / ".tools/nginx/bin")
SERVER_BLOCK = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/service.md").read_text(), re.S)[0]

pytestmark = pytest.mark.skipif(not NGINX, reason="nginx is missing: run `make nginx`")


@contextmanager
def run_nginx(server_block, directory):
    """Yield the URL of an nginx that proxies to a new service."""
    address = f"127.0.0.1:{find_free_port()}"
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{name}_temp_path {directory / name};" for name in modules)

    def is_ready():
        assert process.poll() is None, "nginx exited"
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/readyz").ok

    with run_service(token=TOKEN) as url:
        block = server_block.replace("8080", address).replace("http://127.0.0.1:8000", url)
        (directory / "nginx.conf").write_text(
            f"daemon off; master_process off; user root root; pid {directory / 'pid'}; "
            f"error_log stderr; events {{}} http {{ access_log off; {temp_paths} {block} }}"
        )
        arguments = [NGINX, "-e", "stderr", "-p", directory, "-c", directory / "nginx.conf"]
        with subprocess.Popen(arguments) as process:
            try:
                wait_until(is_ready)
                yield f"http://{address}"
            finally:
                process.terminate()


@pytest.fixture(scope="module")
def large_photo():
    return encode_image(make_portrait(900, 900), "BMP")


def test_the_manuals_block_passes_photos_errors_and_request_ids(large_photo, png, tmp_path):
    with run_nginx(SERVER_BLOCK, tmp_path) as url:
        remote = RemoteProtector(url, TOKEN)
        assert is_flipped_once(large_photo, remote.protect(large_photo))
        with pytest.raises(BadImage, match="truncated"):
            remote.protect(png[:300])
        response = post_photo(url, png, BEARER | {"X-Request-ID": "abc"}, name="写" * 800)
        assert (response.status_code, response.headers["X-Request-ID"]) == (200, "abc")
        assert post_photo(url, png).status_code == 401 and requests.get(f"{url}/page/main.js").ok


def test_the_default_body_limit_is_an_error_that_names_the_proxy(large_photo, tmp_path):
    block = re.sub(r"client_max_body_size .*", "", SERVER_BLOCK)
    with run_nginx(block, tmp_path) as url:
        for photo in (large_photo, large_photo + bytes(30_000_000)):
            with pytest.raises(ImageTooLarge, match=r"proxy \(nginx.*client_max_body_size"):
                RemoteProtector(url, TOKEN).protect(photo)
