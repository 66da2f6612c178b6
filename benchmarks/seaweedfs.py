"""A SeaweedFS server on loopback, as a real implementation of S3."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

CREDENTIALS = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
_INSTALL_DIRECTORY = Path(__file__).parents[1] / ".tools/seaweedfs/bin"
_START_TIMEOUT_SECONDS = 120


def find_executable():
    """Return the path of `weed`, or None. `.ci/install-seaweedfs` installs it."""
    return shutil.which("weed") or shutil.which("weed", path=_INSTALL_DIRECTORY)


def create_client(endpoint, **options):
    return boto3.client("s3", "us-east-1", endpoint_url=endpoint, **CREDENTIALS, **options)


@contextmanager
def run_server():
    """Yield the endpoint's URL and the server's process ID, once it accepts writes."""
    services = ("master", "volume", "filer", "s3")
    names = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(names, _find_free_ports(len(names)), strict=True))
    with tempfile.TemporaryDirectory() as directory:
        keys = dict(zip(("accessKey", "secretKey"), CREDENTIALS.values(), strict=True))
        identity = {"name": "testing", "credentials": [keys], "actions": ["Admin"]}
        Path(directory, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "ip": "127.0.0.1",
            "dir": directory,
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",  # It elects a single master sooner.
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
        }
        command = [find_executable(), "server", *(f"-{k}={v}" for k, v in options.items())]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = os.environ | {"TMPDIR": directory}
        with subprocess.Popen(command, cwd=directory, env=environment, **quiet) as server:
            try:
                endpoint = f"http://127.0.0.1:{ports['s3.port']}"
                _wait_until_writable(endpoint, server)
                yield endpoint, server.pid
            finally:
                server.kill()


def _find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def _wait_until_writable(endpoint, server):
    client = create_client(endpoint, config=Config(retries={"total_max_attempts": 1}))
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while True:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="probe")
            return client.put_object(Bucket="probe", Key="probe", Body=b"probe")
        except (BotoCoreError, ClientError):
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
