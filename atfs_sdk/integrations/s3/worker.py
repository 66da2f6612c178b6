"""Consuming an SQS queue of S3 events."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.s3.handler import S3Handler
from atfs_sdk.integrations.s3.outcome import send_message
from atfs_sdk.settings import validate_integer

logger = logging.getLogger("atfs_sdk")

_POLL_SECONDS = 5  # also the longest that an idle worker takes to stop
_MAX_BACKOFF_SECONDS = 900


def create_sqs_client() -> Any:
    try:
        return boto3.client("sqs")
    except BotoCoreError as error:
        raise ConfigurationError(f"{error} Set AWS_DEFAULT_REGION and credentials.") from error


class Worker:
    """Takes one message at a time, and deletes it only once its objects are processed.

    Args:
        visibility: Seconds for which a message is hidden. A heartbeat renews it during the work.
        dead_letter_url: Gets a message after `max_attempts`. Without it, the queue's own redrive
            policy decides.
    """

    def __init__(
        self,
        handler: S3Handler,
        queue_url: str,
        client: Any = None,
        *,
        visibility: int = 60,
        dead_letter_url: str | None = None,
        max_attempts: int = 5,
    ) -> None:
        validate_integer("visibility", visibility, 1, 43_200)
        validate_integer("max_attempts", max_attempts, 1)
        self._handler, self._queue = handler, {"QueueUrl": queue_url}
        self._client = client or create_sqs_client()
        self._visibility, self._max_attempts = visibility, max_attempts
        self._dead_letter_url = dead_letter_url
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Finish the current message, then return from `run`."""
        self._stopping.set()

    def run(self) -> None:
        try:
            for url in filter(None, [self._queue["QueueUrl"], self._dead_letter_url]):
                self._client.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
        except (BotoCoreError, ClientError) as error:
            raise ConfigurationError(f"Cannot reach the queue {url}: {error}") from error
        while not self._stopping.is_set():
            try:
                self.poll()
            except (BotoCoreError, ClientError):
                logger.exception("SQS failed. Trying again.")
                self._stopping.wait(_POLL_SECONDS)

    def poll(self, wait: int = _POLL_SECONDS) -> bool:
        """Process one message, and return whether there was one."""
        messages = self._client.receive_message(
            **self._queue,
            WaitTimeSeconds=wait,
            VisibilityTimeout=self._visibility,
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
        ).get("Messages", [])
        for message in messages:
            if self._stopping.is_set():
                self._set_visibility(message, 0)
            else:
                self._process_message(message)
        return bool(messages)

    def _process_message(self, message: dict[str, Any]) -> None:
        # The receive count also limits a photo that kills the process.
        attempt = int(message["Attributes"]["ApproximateReceiveCount"])
        if self._dead_letter_url and attempt > self._max_attempts:
            logger.error("Message %s goes to the dead-letter queue.", message["MessageId"])
            send_message(self._client, self._dead_letter_url, message["Body"])
        else:
            try:
                with self._send_heartbeats(message):
                    self._handler.handle_message(message["Body"])
            except Exception:
                logger.exception("Message %s failed on attempt %d.", message["MessageId"], attempt)
                self._set_visibility(
                    message, min(self._visibility * 2**attempt // 8, _MAX_BACKOFF_SECONDS)
                )
                return
        self._client.delete_message(**self._queue, ReceiptHandle=message["ReceiptHandle"])

    def _set_visibility(self, message: dict[str, Any], seconds: int) -> None:
        self._client.change_message_visibility(
            **self._queue, ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds
        )

    @contextmanager
    def _send_heartbeats(self, message: dict[str, Any]) -> Iterator[None]:
        done = threading.Event()

        def renew_visibility() -> None:
            while not done.wait(self._visibility / 3):
                try:
                    self._set_visibility(message, self._visibility)
                except (BotoCoreError, ClientError):
                    logger.exception("A heartbeat failed.")

        thread = threading.Thread(target=renew_visibility, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
