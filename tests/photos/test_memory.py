"""A valid photo that does not fit in memory is a retryable failure, and never a crash."""

import sys

import pytest
from PIL import Image

from tests.support import ROOT, encode_image, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/self/statm")

# Each limit gets its own child process, which prints the name of its outcome.
PROTECT_UNDER_LIMITS = """
import os, resource
from atfs_sdk import AtfsError
from atfs_sdk.testing import FakeProtector

for path in {paths}:
    for spare_megabytes in (4, 16, 40, 100, 1500):
        if not (pid := os.fork()):
            pages = int(open("/proc/self/statm").read().split()[0])
            limit = pages * resource.getpagesize() + spare_megabytes * 10**6
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            try:
                outcome = FakeProtector(max_side=64).protect_file(path)
            except AtfsError as error:
                outcome = error
            print(type(outcome).__name__, end=" ", flush=True)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0, (path, spare_megabytes)
    print(flush=True)
"""


def test_running_out_of_memory_raises_protection_failed(tmp_path):
    image = Image.linear_gradient("L").resize((2400, 1800)).convert("RGB")
    paths = [ROOT / "tests" / "photos" / "turned.heic"]
    for format in ("JPEG", "WEBP", "AVIF"):
        paths.append(tmp_path / format)
        paths[-1].write_bytes(encode_image(image, format, progressive=True, method=0, speed=10))
    lines = run_python(PROTECT_UNDER_LIMITS.format(paths=[*map(str, paths)])).splitlines()
    assert len(lines) == len(paths)
    for outcomes in map(str.split, lines):
        assert (outcomes[0], outcomes[-1]) == ("ProtectionFailed", "Result")
        assert set(outcomes) == {"ProtectionFailed", "Result"}
