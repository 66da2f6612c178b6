import subprocess

import pytest

from tests.integrations.aws import Aws
from tests.support import find_free_port, run_process


@pytest.fixture(scope="session")
def moto():
    port = find_free_port()
    with run_process(
        "moto.server", "-H", "127.0.0.1", "-p", port, port=port, stderr=subprocess.DEVNULL
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def aws(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return Aws(moto)
