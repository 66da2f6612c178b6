"""The `atfs worker` command."""

import logging
import signal
from typing import Any

import click

from atfs_sdk.base import BaseProtector
from atfs_sdk.cli import options, s3_options


@click.command("worker")
@click.argument("queue_url")
@click.option("-o", "--output", help="s3://bucket/prefix/")
@click.option("--other-files", type=click.Choice(["pass", "refuse"]), default="pass")
@s3_options.add_policy_options
@click.option("--outcome-queue", metavar="URL", help="Gets each object's outcome.")
@click.option("--dead-letter-queue", metavar="URL", help="Default: the queue's redrive policy.")
@click.option("--max-attempts", type=int, help="Before --dead-letter-queue. Default: 5.")
@click.option("--visibility", default=60, show_default=True, help="Seconds a heartbeat lasts.")
@options.add_protector_options
def command(
    queue_url: str,
    outcome_queue: str | None,
    dead_letter_queue: str | None,
    max_attempts: int | None,
    visibility: int,
    protector: BaseProtector,
    **policy: Any,
) -> None:
    """Serve an SQS queue of S3 events. SIGTERM stops it after the current message."""
    from atfs_sdk.integrations.s3 import S3Handler, SendToQueue, Worker
    from atfs_sdk.integrations.s3.worker import create_sqs_client

    if max_attempts is not None and not dead_letter_queue:
        raise click.UsageError("--max-attempts needs --dead-letter-queue.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("atfs_sdk").setLevel(logging.INFO)
    sqs = create_sqs_client()
    on_outcome = SendToQueue(outcome_queue, sqs) if outcome_queue else None
    worker = Worker(
        S3Handler(protector, on_outcome=on_outcome, **policy),
        queue_url,
        sqs,
        visibility=visibility,
        **options.drop_none(dead_letter_url=dead_letter_queue, max_attempts=max_attempts),
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: worker.stop())
    protector.warm_up()
    worker.run()
