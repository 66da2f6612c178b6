"""Images, hooks and processes that many tests use."""

import io
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def get_shared_path(*parts):
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"the outside test data {'/'.join(parts)} is not here")
    return path


@cache
def _load_astronaut():
    from skimage.data import astronaut

    return Image.fromarray(astronaut())


def make_portrait(width=64, height=48):
    return _load_astronaut().resize((width, height), Image.Resampling.LANCZOS)


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode_image(data):
    return Image.open(io.BytesIO(data))


def compute_difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int))


def is_flipped_once(original, output):
    """Whether a lossless file went through `FakeProtector` exactly once."""
    return np.array_equal(np.asarray(decode_image(original)) ^ 4, np.asarray(decode_image(output)))


class RecordingHook:
    """A hook that records every event."""

    def __init__(self):
        self.events = []

    def on_step(self, upload, step, steps):
        self.events.append(("step", upload, (step, steps)))

    def on_protected(self, upload, report):
        self.events.append(("protected", upload, report))

    def on_skipped(self, upload, reason):
        self.events.append(("skipped", upload, reason))

    def on_error(self, upload, error):
        self.events.append(("error", upload, error))

    @property
    def event_names(self):
        return [name for name, _, _ in self.events]


def run_python(code, **options):
    """Run code in a fresh interpreter, and return what it prints."""
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=240, cwd=ROOT, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within timeout={timeout} s."
        time.sleep(0.1)
    return result


@contextmanager
def run_process(*arguments, port=None, **options):
    """Run `python -m` with `arguments`. If `port` is set, wait until it listens there."""

    def is_listening():
        assert process.poll() is None, "The server exited."
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True

    process = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], **{"cwd": ROOT} | options
    )
    try:
        if port:
            wait_until(is_listening)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
