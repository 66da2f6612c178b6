"""Parsing the created and deleted objects out of an event, however it is wrapped."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any
from urllib.parse import unquote_plus

from atfs_sdk.errors import ConfigurationError


class EventType(Enum):
    """What happened to an object."""

    CREATED = auto()
    DELETED = auto()  # Someone deleted the key, or one version of it.
    EXPIRED = auto()  # A lifecycle rule deleted it.


_EVENT_TYPES = {
    "ObjectCreated": EventType.CREATED,
    "ObjectRemoved": EventType.DELETED,
    "LifecycleExpiration": EventType.EXPIRED,
}


@dataclass(frozen=True)
class ObjectEvent:
    """One object's part of an event. Only `bucket` and `key` are always known.

    Attributes:
        sequencer: Orders the events of one key.
        key_may_be_encoded: AWS does not say whether EventBridge form-encodes keys.
    """

    bucket: str
    key: str
    event_type: EventType = EventType.CREATED
    sequencer: str = ""
    etag: str = ""
    key_may_be_encoded: bool = False

    def __post_init__(self) -> None:
        for name in ("bucket", "key"):
            if not _validate_text(getattr(self, name)):
                raise ValueError(f"the {name} is empty")


def is_sequenced_before(sequencer: str, other: str) -> bool:
    """Whether the event with `sequencer` is known to be older than the one with `other`.

    Sequencers of different lengths are not compared, as AWS's pages disagree on how to pad them.
    """
    return len(sequencer) == len(other) and sequencer.lower() < other.lower()


@contextmanager
def _convert_parse_errors() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ConfigurationError(
            f"This is not an S3 event ({error!r}). Send only S3's notifications here."
        ) from error


def parse_object_events(event: Any) -> list[ObjectEvent]:
    """Return the object events in a direct, SNS or EventBridge event, or an SQS message body."""
    with _convert_parse_errors():
        return list(_unwrap_event(event))


def parse_queue_messages(event: Any) -> list[dict[str, Any]] | None:
    """Return the messages in an event from SQS, or None for any other event."""
    with _convert_parse_errors():
        records = _validate_list(event.get("Records", [])) if isinstance(event, dict) else []
        if not any(record.get("eventSource") == "aws:sqs" for record in records):
            return None
        for record in records:
            _validate_text(record["messageId"]), _validate_text(record.get("eventSourceARN", ""))
        return records


def parse_batch_tasks(event: dict[str, Any]) -> list[dict[str, Any]]:
    with _convert_parse_errors():
        _validate_text(event["invocationId"])
        return [
            task | {"taskId": _validate_text(task["taskId"])}
            for task in _validate_list(event["tasks"])
        ]


def parse_batch_task(task: dict[str, Any]) -> ObjectEvent:
    with _convert_parse_errors():
        bucket = task.get("s3Bucket") or task["s3BucketArn"].rpartition(":")[2]
        return ObjectEvent(bucket, unquote_plus(_validate_text(task["s3Key"])))


def _unwrap_event(event: Any) -> Iterator[ObjectEvent]:
    if isinstance(event, str):
        event = json.loads(event)
    if event.get("Event") == "s3:TestEvent":
        return
    if event.get("Type") == "Notification":
        yield from _unwrap_event(event["Message"])
    elif event.get("source") == "aws.s3":
        yield from _parse_eventbridge(_validate_text(event["detail-type"]), event["detail"])
    else:
        for record in _validate_list(event["Records"]):
            if record.get("EventSource") == "aws:sns":
                yield from _unwrap_event(record["Sns"]["Message"])
            else:
                yield from _parse_notification(record)


def _parse_notification(record: dict[str, Any]) -> Iterator[ObjectEvent]:
    if record.get("eventVersion", "2").partition(".")[0] != "2":
        raise ValueError(f"event version {record['eventVersion']}")
    event_type = _EVENT_TYPES.get(record["eventName"].removeprefix("s3:").partition(":")[0])
    if event_type is None:
        return
    details = record["s3"]["object"]
    key = unquote_plus(_validate_text(details["key"]))
    yield ObjectEvent(record["s3"]["bucket"]["name"], key, event_type, _get_sequencer(details))


def _parse_eventbridge(detail_type: str, detail: dict[str, Any]) -> Iterator[ObjectEvent]:
    if detail_type not in ("Object Created", "Object Deleted"):
        return
    details = detail["object"]
    if detail_type == "Object Created":
        event_type = EventType.CREATED
    elif detail.get("reason") == "Lifecycle Expiration":
        event_type = EventType.EXPIRED
    else:
        event_type = EventType.DELETED
    etag = _validate_text(details.get("etag") or "")
    yield ObjectEvent(
        detail["bucket"]["name"], details["key"], event_type, _get_sequencer(details), etag, True
    )


def _get_sequencer(details: dict[str, Any]) -> str:
    sequencer = _validate_text(details.get("sequencer") or "")
    return sequencer if len(sequencer) <= 64 else ""  # It goes into the marker.


def _validate_text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {type(value).__name__}")
    value.encode()  # JSON can hold half of a surrogate pair, which no key does.
    return value


def _validate_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"expected a list, not {type(value).__name__}")
    return value
