"""S3 locations, calls, and their errors."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from atfs_sdk.errors import BadImage, ConfigurationError

Head = Mapping[str, Any]

RESERVED_PREFIX = ".atfs/"  # for the handler's own records


class Location(NamedTuple):
    """A bucket, and a prefix that is empty or ends in a slash."""

    bucket: str
    prefix: str

    @classmethod
    def parse(cls, url: str) -> "Location":
        bucket, prefix = split_url(url)
        return cls(bucket, prefix if not prefix or prefix.endswith("/") else f"{prefix}/")

    def contains(self, bucket: str, key: str) -> bool:
        return bucket == self.bucket and key.startswith(self.prefix)


def split_url(url: str) -> tuple[str, str]:
    """Return the bucket and the key or prefix."""
    match = re.fullmatch(r"s3://([^/]+)/?(.*)", str(url), re.DOTALL)
    if match is None:
        raise ConfigurationError(f"Expected s3://bucket/prefix/ or s3://bucket/key, not {url!r}.")
    return match[1], match[2]


class SupersededError(Exception):
    """Another writer changed the object meanwhile. The job must start again."""


class ArchivedError(BadImage):
    """The object cannot be read, although its content may be valid."""

    def __str__(self) -> str:
        return "The object is archived. Restore it first."


def get_error_code(error: ClientError) -> str:
    return str(error.response["Error"]["Code"])


def call_or_none(call: Callable[..., Head], **arguments: Any) -> Head | None:
    """Return None if the object or version does not exist."""
    try:
        return call(**arguments)
    except ClientError as error:
        if get_error_code(error) in ("404", "NoSuchKey", "NoSuchVersion"):
            return None
        raise


def call_conditionally(call: Callable[..., Head], **arguments: Any) -> Head:
    """Raise `SupersededError` if the call's precondition fails."""
    try:
        return call(**arguments)
    except ClientError as error:
        if get_error_code(error) in (
            "PreconditionFailed",
            "ConditionalRequestConflict",
            "NoSuchKey",
        ):
            raise SupersededError from error
        if get_error_code(error) == "InvalidObjectState":
            raise ArchivedError from error
        raise


def list_objects(client: Any, bucket: str, prefix: str, **options: str) -> Iterator[Head]:
    paginator = client.get_paginator("list_objects_v2")
    for page in paginator.paginate(Bucket=bucket, Prefix=prefix, **options):
        yield from page.get("Contents", [])


def list_first_keys(client: Any, bucket: str, prefix: str, max_count: int) -> list[str] | None:
    """Return all keys under `prefix` with one request, or None if there are over `max_count`."""
    page = client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=max_count)
    return None if page["IsTruncated"] else [item["Key"] for item in page.get("Contents", [])]


def list_keys(client: Any, bucket: str, prefix: str, **options: str) -> Iterator[str]:
    return (item["Key"] for item in list_objects(client, bucket, prefix, **options))
