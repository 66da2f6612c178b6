"""The task queue recipe, with the real protector on a real Celery worker."""

import io
import os
import subprocess
import sys
from pathlib import Path

from atfs_sdk import Protector, Upload
from atfs_sdk.integrations.gate import Gate
from tests.support import (
    ROOT,
    compute_difference,
    decode_image,
    make_portrait,
    run_process,
    wait_until,
)

RECIPE = "integrations.celery_app.tasks"


def test_each_queued_photo_is_published_sealed_or_has_its_error_recorded(png, tmp_path):
    environment = os.environ | {"QUEUE_DATA": str(tmp_path), "ATFS_SECRET": "shared"}
    uploads = [png + b"kill once", png[:300], png + b"kill always", png + b"raise"]
    paths = [tmp_path / str(index) for index in range(len(uploads))]
    for path, data in zip(paths, uploads, strict=True):
        path.write_bytes(data)
    command = [sys.executable, "-m", RECIPE, *paths]
    printed = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    valid, truncated, crashing, failing = map(Path, printed.splitlines())
    assert not (tmp_path / "public").exists()

    errors = {
        tmp_path / "refused" / truncated.name: "truncated",
        tmp_path / "failed" / crashing.name: "WorkerLostError",
        tmp_path / "failed" / failing.name: "The service is down.",
    }
    worker = ["--app", "tests.integrations.faulty_tasks", "worker", "--concurrency", 1]
    with run_process("celery", *worker, env=environment):
        wait_until(lambda: all(path.exists() for path in [valid / "square.jpg", *errors]))

    assert all(message in path.read_text() for path, message in errors.items())
    assert list(tmp_path.glob("public/*")) == [valid] and (tmp_path / "killed").exists()
    assert sorted(path.read_bytes() for path in tmp_path.glob("intake/*")) == sorted(uploads)
    large, square = ((valid / name).read_bytes() for name in ("large.jpg", "square.jpg"))
    assert (
        decode_image(square).size == (48, 48)
        and compute_difference(decode_image(large), make_portrait()).mean() > 1.5
    )
    another_worker = Gate(Protector(), secret="shared")
    for data in (large, square):
        assert another_worker.process_upload(io.BytesIO(data), Upload()).data == data
