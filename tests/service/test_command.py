"""`atfs serve` as a real process."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from atfs_sdk import RemoteProtector
from tests.service.servers import BEARER, TOKEN, get_report, post_photo, run_serve_command
from tests.support import ROOT, is_flipped_once, wait_until

SCRIPTED = ["--protector", "tests.service.protectors:SCRIPTED"]


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) != 0


def run_failing_command(*arguments):
    line = [sys.executable, "-m", "atfs_sdk", "serve", *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=120, cwd=ROOT)
    assert result.returncode == 2, result.stderr
    return result.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_the_current_request_and_exits_cleanly(workers, png, tmp_path):
    with (
        run_serve_command(*SCRIPTED, "--workers", workers, TRACES=tmp_path) as (url, process),
        ThreadPoolExecutor() as pool,
    ):
        future = pool.submit(post_photo, url, png, name="slow")
        try:
            wait_until(lambda: any(tmp_path.iterdir()))
            process.terminate()
            wait_until(lambda: is_closed(url), 20)
        finally:
            (tmp_path / "go").touch()
        assert is_flipped_once(png, future.result().content) and process.wait(60) == 0


def test_workers_act_as_one_service_and_a_dead_one_is_replaced(png, tmp_path):
    with run_serve_command(*SCRIPTED, "--workers", 2, TRACES=tmp_path, ATFS_TOKEN=TOKEN) as (
        url,
        process,
    ):
        assert post_photo(url, png).status_code == 401
        output = post_photo(url, png, BEARER).content
        (tmp_path / "die").touch()
        assert is_flipped_once(png, RemoteProtector(url, TOKEN).protect(png))

        def has_replacement_worker():
            assert get_report(post_photo(url, output, BEARER)) is None
            return len(list(tmp_path.glob("worker-*"))) == 3

        wait_until(has_replacement_worker)
        metrics = requests.get(f"{url}/metrics", headers=BEARER).text
        assert 'atfs_uploads_total{outcome="protected",source="service"} 2.0' in metrics

        process.kill()
        wait_until(lambda: is_closed(url), 60)


def test_a_worker_that_dies_during_a_health_check_is_replaced_before_the_timeout(png, tmp_path):
    with run_serve_command(*SCRIPTED, "--workers", 2, TRACES=tmp_path) as (url, process):
        post_photo(url, png)
        supervisor = psutil.Process(process.pid)
        before = supervisor.children()
        (worker,) = (child for child in before if (tmp_path / f"worker-{child.pid}").exists())
        worker.suspend()
        time.sleep(1.5)  # The supervisor checks each worker twice a second.
        worker.kill()
        wait_until(lambda: set(supervisor.children()) - set(before), 25)


@pytest.mark.parametrize("workers", [1, 2])
def test_models_that_cannot_load_stop_it(workers):
    broken = "tests.service.protectors:BROKEN"
    assert "weights are missing" in run_failing_command(
        "--port", 0, "--workers", workers, "--protector", broken
    )


def test_a_port_in_use_stops_it():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Cannot listen" in run_failing_command("--port", listener.getsockname()[1])
