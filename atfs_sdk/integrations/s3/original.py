"""An upload's headers and tags, as stored in its bucket."""

import json
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from atfs_sdk.integrations.directory.receipts import hash_bytes
from atfs_sdk.integrations.s3.bucket import ArchivedError, Head, call_conditionally, call_or_none
from atfs_sdk.integrations.s3.headers import TEXT_HEADERS, get_user_metadata
from atfs_sdk.integrations.s3.marker import Marker


class UploadIdentity(NamedTuple):
    """Distinguishes an upload from the others under its key. `time` has whole seconds."""

    etag: str
    object_version: str
    time: str

    @classmethod
    def from_head(cls, head: Head) -> "UploadIdentity":
        return cls(head["ETag"], head.get("VersionId") or "", head["LastModified"].isoformat())

    @classmethod
    def from_marker(cls, marker: Marker) -> "UploadIdentity":
        return cls(marker.etag, marker.object_version, marker.time)


@dataclass(frozen=True)
class Original:
    """An upload's headers and tags.

    Attributes:
        is_archived: S3 refused even the tags.
        read_time: In microseconds, between the HEAD and the conditional GET, so an instant at
            which this upload was current.
    """

    head: Head
    tags: dict[str, str]
    is_archived: bool = False
    read_time: int = 0

    @classmethod
    def read(
        cls, client: Any, bucket: str, key: str, *, trust_tag_count: bool = False
    ) -> "Original | None":
        """Return None if there is no such object.

        `trust_tag_count` saves the request for tags if the HEAD counts none. Some servers omit
        that count, and S3 does so for a caller without the permission to read tags.
        """
        head = call_or_none(client.head_object, Bucket=bucket, Key=key)
        if head is None:
            return None
        tags = []
        try:
            if head.get("TagCount") or not trust_tag_count:
                response = call_conditionally(client.get_object_tagging, Bucket=bucket, Key=key)
                tags = response["TagSet"]
        except ArchivedError:
            return cls(head, {}, is_archived=True)
        return cls(
            head, {tag["Key"]: tag["Value"] for tag in tags}, read_time=time.time_ns() // 1000
        )

    @property
    def identity(self) -> UploadIdentity:
        return UploadIdentity.from_head(self.head)

    @property
    def details(self) -> str:
        """A hash of the headers, metadata and tags. Hooks may use them. The ETag omits them."""
        values = [get_user_metadata(self.head), self.tags, [*map(self.head.get, TEXT_HEADERS)]]
        return hash_bytes(json.dumps(values, sort_keys=True).encode())[:12]

    def is_source_of(self, marker: Marker) -> bool:
        same_details = self.is_archived or marker.details in ("", self.details)
        return marker.etag == self.head["ETag"] and same_details
