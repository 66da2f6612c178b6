"""The records that keep removed content from being published again under the same key.

Each is an empty object in the output location. Version 2 has these under
`.atfs/removed-2/SOURCE_ID/`:

- `etag-HASH` and `content-HASH`, for the removed content;
- `output-HASH`, for the output name under which the removal found outputs.

Version 1 is `.atfs/removed-1/HASH`, of the source ID and one upload's ETag, version and time.
"""

from collections.abc import Callable
from typing import Any

from atfs_sdk.integrations.directory.receipts import hash_bytes
from atfs_sdk.integrations.s3 import bucket as s3
from atfs_sdk.integrations.s3.bucket import RESERVED_PREFIX, Location
from atfs_sdk.integrations.s3.original import UploadIdentity


class RemovalProbe:
    """Checks with one request that an output location has no record of either version."""

    def __init__(self, location: Location) -> None:
        self._bucket, self._prefix = location.bucket, f"{location.prefix}{RESERVED_PREFIX}removed-"
        self._has_found_record = False

    def may_have_records(self, client: Any) -> bool:
        """Only True is cached, because another process can add the first record at any time."""
        if not self._has_found_record:
            self._has_found_record = s3.list_first_keys(client, self._bucket, self._prefix, 1) != []
        return self._has_found_record


class RemovalRecords:
    """The records for one upload's key."""

    def __init__(self, client: Any, location: Location, source_id: str) -> None:
        self._client, self._bucket, self._source_id = client, location.bucket, source_id
        self._root = location.prefix + RESERVED_PREFIX
        self._prefix = f"{self._root}removed-2/{source_id}/"
        self._written: set[str] = set()

    def add_content(self, etag: str, content_hash: str) -> bool:
        """Record content as removed, and return whether this instance had not yet done so."""
        names = [_get_etag_name(etag), *([f"content-{content_hash}"] if content_hash else [])]
        return sum(map(self._put, names)) > 0

    def add_output(self, output_name: str) -> None:
        self._put(_get_output_name(output_name))

    def has_output(self, output_name: str) -> bool:
        return _get_output_name(output_name) in self._list_names() | self._written

    def is_removed(self, upload: UploadIdentity, get_content_hash: Callable[[], str]) -> bool:
        """`get_content_hash` may download the upload, so it is called only for a key with records.

        A version 1 record that matches is copied to version 2, which follows the content.
        """
        names = self._list_names()
        if _get_etag_name(upload.etag) in names:
            return True
        if s3.call_or_none(self._client.head_object, **self._locate_version_1(upload)):
            self.add_content(upload.etag, get_content_hash())
            return True
        return bool(names) and f"content-{get_content_hash()}" in names

    def delete_all(self, upload: UploadIdentity | None) -> bool:
        """Delete this key's records, and return whether there were any."""
        records = [
            {"Bucket": self._bucket, "Key": self._prefix + name} for name in self._list_names()
        ]
        if upload and s3.call_or_none(self._client.head_object, **self._locate_version_1(upload)):
            records.append(self._locate_version_1(upload))
        for record in records:
            self._client.delete_object(**record)
        return bool(records)

    def _put(self, name: str) -> bool:
        if name in self._written:
            return False
        self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=b"")
        self._written.add(name)
        return True

    def _list_names(self) -> set[str]:
        keys = s3.list_keys(self._client, self._bucket, self._prefix)
        return {key.removeprefix(self._prefix) for key in keys}

    def _locate_version_1(self, upload: UploadIdentity) -> dict[str, str]:
        name = hash_bytes("\n".join([self._source_id, *upload]).encode())
        return {"Bucket": self._bucket, "Key": f"{self._root}removed-1/{name}"}


def _get_etag_name(etag: str) -> str:
    return f"etag-{hash_bytes(etag.encode())}"


def _get_output_name(output_name: str) -> str:
    return f"output-{hash_bytes(output_name.encode())}"
