"""Protecting in a queue. Nothing reaches the public directory before it is protected.

celery --app integrations.celery_app.tasks worker --concurrency 1
python -m integrations.celery_app.tasks me.jpg
"""

import os
import sys
import uuid
from pathlib import Path
from typing import Any

from celery import Celery
from celery.signals import task_failure

from atfs_sdk import BadImage, Size
from atfs_sdk.files import write_atomically
from atfs_sdk.integrations.gate import Gate

DATA = Path(os.environ.get("QUEUE_DATA", "out/queue")).resolve()
INTAKE, PUBLIC, MESSAGES = DATA / "intake", DATA / "public", DATA / "messages"
REFUSED, FAILED = DATA / "refused", DATA / "failed"  # each file holds an error message
SIZES = {
    "large": Size(1080, 1080, format="JPEG"),
    "square": Size(320, 320, crop=True, format="JPEG"),
}
RETRY_DELAY_SECONDS = 15

# A directory is the broker, so that this runs anywhere. A real site gives a Redis or RabbitMQ URL.
MESSAGES.mkdir(parents=True, exist_ok=True)
app = Celery(broker="filesystem://")
app.conf.update(
    broker_transport_options={
        "data_folder_in": str(MESSAGES),
        "data_folder_out": str(MESSAGES),
        "control_folder": str(DATA / "control"),
    },
    task_acks_late=True,
    task_retry_on_worker_lost=True,
    worker_prefetch_multiplier=1,
)
gate = Gate()  # ATFS_SECRET keys its seal. The models load in each worker, on first use.


def accept_upload(upload: bytes) -> str:
    """The web tier's part: store the upload privately, and queue its key."""
    key = uuid.uuid4().hex
    write_atomically(INTAKE / key, upload)
    protect_upload.delay(key)
    return key


# The delay doubles up to Celery's limit of 10 minutes, so the retries span about an hour.
@app.task(
    name="protect",
    autoretry_for=(Exception,),
    max_retries=10,
    default_retry_delay=RETRY_DELAY_SECONDS,  # after a lost worker
    retry_backoff=RETRY_DELAY_SECONDS,
    retry_jitter=False,
)
def protect_upload(key: str) -> None:
    """It is safe to repeat. The original stays, so that newer weights can protect it again."""
    try:
        # Reading it here makes a storage error retryable, where the gate would refuse the file.
        outputs = gate.protect_sizes((INTAKE / key).read_bytes(), SIZES.values())
    except BadImage as error:
        write_atomically(REFUSED / key, str(error).encode())  # for the uploader to read
    else:
        for label, output in zip(SIZES, outputs, strict=True):
            write_atomically(PUBLIC / key / f"{label}.jpg", output.data)
    (FAILED / key).unlink(missing_ok=True)


@task_failure.connect
def record_failure(sender: Any, exception: Exception, args: list[str], **_: Any) -> None:
    """After the last retry. Unlike `Task.on_failure`, this signal also reports a lost worker."""
    if sender.name == protect_upload.name:
        write_atomically(FAILED / args[0], repr(exception).encode())


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(PUBLIC / accept_upload(Path(path).read_bytes()))
