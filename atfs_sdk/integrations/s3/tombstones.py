"""The records of the delete events that `follow_deletes` has handled.

A job that crashes after its writes may have missed the delete event. Its retry finds no upload, and
only a tombstone distinguishes a delete from a lifecycle expiry, which keeps the outputs.
Each is an empty object, `.atfs/deleted-1/SOURCE_ID/at-SEQUENCER`, in the output location.
"""

from datetime import datetime
from typing import Any

from atfs_sdk.integrations.s3.bucket import RESERVED_PREFIX, Location, list_objects
from atfs_sdk.integrations.s3.events import is_sequenced_before
from atfs_sdk.integrations.s3.marker import Marker


class Tombstones:
    """The tombstones of one upload's key."""

    def __init__(self, client: Any, location: Location, source_id: str) -> None:
        self._client, self._bucket = client, location.bucket
        self._prefix = f"{location.prefix}{RESERVED_PREFIX}deleted-1/{source_id}/at-"

    def add(self, sequencer: str) -> None:
        self._client.put_object(Bucket=self._bucket, Key=self._prefix + sequencer, Body=b"")

    def is_deleted(self, marker: Marker) -> bool:
        """Whether a delete came after the upload that `marker` describes."""
        upload_time = datetime.fromisoformat(marker.time)
        return any(
            item["LastModified"] >= upload_time
            and not is_sequenced_before(item["Key"].removeprefix(self._prefix), marker.sequencer)
            for item in list_objects(self._client, self._bucket, self._prefix)
        )
