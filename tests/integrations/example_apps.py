"""Starts the example apps, with the real protector under real servers."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support import ROOT, find_free_port, run_process


@contextmanager
def run_example_app(server, app, data_directory, workers=2, stderr=None):
    port = find_free_port()
    options = ["--port", port]
    if server == "gunicorn":
        options = ["--preload", "-w", workers, "-t", 120, "-b", f"127.0.0.1:{port}"]
        options += ["--threads", 1 if workers > 1 else 4, "--no-control-socket"]
    environment = os.environ | {
        "MEDIA": str(data_directory / "media"),
        "SITE_DATA": str(data_directory),
        "PROMETHEUS_MULTIPROC_DIR": str(data_directory),
    }
    if app.startswith("django"):
        migrate = [sys.executable, "-m", "integrations.django_app", "migrate", "-v0"]
        subprocess.run(migrate, env=environment, cwd=ROOT, check=True)
    with run_process(
        server, f"integrations.{app}", *options, port=port, env=environment, stderr=stderr
    ):
        yield f"http://127.0.0.1:{port}"
