import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests import support

pytest_plugins = ["tests.browser"]

# Tests reach only what they start, and leave the user's caches alone.
_scratch = tempfile.TemporaryDirectory(prefix="atfs-tests-")
for name in [name for name in os.environ if name.startswith(("ATFS_", "AWS_"))]:
    del os.environ[name]
os.environ.update(
    ATFS_CACHE=_scratch.name,
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
)
# uv installs no bytecode. Without a cache, each subprocess would compile every package it imports.
if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{_scratch.name}/bytecode")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # The only one that depends on the clock.
)
settings.load_profile("seeded")


def pytest_unconfigure():
    _scratch.cleanup()


@pytest.fixture
def recorder():
    return support.RecordingHook()


@pytest.fixture
def jpeg():
    return support.encode_image(support.make_portrait(), "JPEG")


@pytest.fixture
def png():
    return support.encode_image(support.make_portrait(), "PNG")
