"""The Celery recipe with short retries, and a gate that fails as the upload's last bytes say."""

import os
import signal

from atfs_sdk import ProtectionFailed
from integrations.celery_app import tasks
from integrations.celery_app.tasks import app

app.conf.update(
    task_annotations={"protect": {"max_retries": 1, "default_retry_delay": 0}},
    worker_lost_wait=0.1,
)
tasks.protect_upload.retry_backoff = 0
protect_sizes = tasks.gate.protect_sizes


def fail_on_request(data, sizes):
    trace = tasks.DATA / "killed"
    if data.endswith(b"kill always") or (data.endswith(b"kill once") and not trace.exists()):
        if data.endswith(b"once"):
            trace.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if data.endswith(b"raise"):
        raise ProtectionFailed("The service is down.")
    return protect_sizes(data, sizes)


tasks.gate.protect_sizes = fail_on_request
