"""A client that records a job's writes and deletes, and sends only its reads."""

from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from atfs_sdk.integrations.s3.outcome import ObjectOutcome

_READ_METHODS = ("get_object", "get_object_tagging", "get_paginator", "list_objects_v2")


@dataclass(frozen=True)
class DryRun:
    """What a real run would do.

    Attributes:
        outcome: The outcome that it would have, without reports.
        writes, deletes: Each object as `s3://bucket/key`, with `?versionId=` for one version.
    """

    outcome: ObjectOutcome
    writes: list[str]
    deletes: list[str]


class DryRunClient:
    """Wraps a boto3 client. `writes` and `deletes` list the URLs that it would have changed."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.writes: list[str] = []
        self.deletes: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name not in _READ_METHODS:
            raise AttributeError(f"A dry run cannot call {name}.")
        return getattr(self._client, name)

    def head_object(self, **parameters: Any) -> Any:
        if _format_url(parameters) in self.deletes:
            raise ClientError({"Error": {"Code": "404"}}, "HeadObject")
        return self._client.head_object(**parameters)

    def put_object(self, **parameters: Any) -> None:
        self.writes.append(_format_url(parameters))

    copy_object = put_object

    def delete_object(self, **parameters: Any) -> None:
        self.deletes.append(_format_url(parameters))


def _format_url(parameters: dict[str, Any]) -> str:
    query = f"?versionId={parameters['VersionId']}" if "VersionId" in parameters else ""
    return f"s3://{parameters['Bucket']}/{parameters['Key']}{query}"
