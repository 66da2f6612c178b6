"""The result of handling one object."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from atfs_sdk.remote.wire import serialize_report
from atfs_sdk.report import Report

FORMAT_VERSION = 1

Status = Literal["protected", "skipped", "refused", "removed"]


@dataclass(frozen=True)
class OutputDetails:
    """One output.

    Attributes:
        width, height: In pixels. None if it is not a photo, or an earlier release wrote it.
        fingerprint: None if it is not protected.
        report: None unless this run perturbed it.
    """

    key: str
    width: int | None
    height: int | None
    fingerprint: str | None
    report: Report | None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"report": self.report and serialize_report(self.report)}


@dataclass(frozen=True)
class ObjectOutcome:
    """The result for the upload under `key`.

    Attributes:
        etag: The upload's.
        output_key: This upload's output, or its first size.
        output_keys: An output for each of `sizes`, in their order. After a refusal or a delete,
            all that is still public for this key.
        removed_keys: The outputs that were taken down just now.
        notes: What was changed or left out on the way.
        outputs: The details of this upload's outputs, in the order of `output_keys`.
    """

    status: Status
    bucket: str
    key: str
    etag: str | None = None
    output_bucket: str | None = None
    output_key: str | None = None
    reason: str | None = None
    output_keys: list[str] = field(default_factory=list, hash=False)
    removed_keys: list[str] = field(default_factory=list, hash=False)
    notes: list[str] = field(default_factory=list, hash=False)
    outputs: list[OutputDetails] = field(default_factory=list, hash=False)

    @property
    def report(self) -> Report | None:
        """The report of `output_key`."""
        return self.outputs[0].report if self.outputs else None

    def as_dict(self) -> dict[str, Any]:
        outputs = [output.as_dict() for output in self.outputs]
        return {"version": FORMAT_VERSION} | asdict(self) | {"outputs": outputs}


class SendToQueue:
    """An `on_outcome` callback that sends each outcome, as JSON, to an SQS queue."""

    def __init__(self, queue_url: str, client: Any) -> None:
        self._queue_url, self._client = queue_url, client

    def __call__(self, outcome: ObjectOutcome) -> None:
        send_message(self._client, self._queue_url, json.dumps(outcome.as_dict()))


def send_message(client: Any, queue_url: str, body: str) -> None:
    fifo = {"MessageGroupId": "atfs", "MessageDeduplicationId": uuid.uuid4().hex}
    extra = fifo if queue_url.endswith(".fifo") else {}
    client.send_message(QueueUrl=queue_url, MessageBody=body, **extra)
