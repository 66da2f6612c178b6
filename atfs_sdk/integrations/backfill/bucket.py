"""A backfill of an S3 prefix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import batched

from botocore.exceptions import BotoCoreError, ClientError

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.backfill.jobs import Row, create_orphan_row
from atfs_sdk.integrations.gate import ALREADY_PROTECTED, NOT_A_PHOTO
from atfs_sdk.integrations.s3 import ObjectOutcome, S3Handler
from atfs_sdk.integrations.s3.bucket import RESERVED_PREFIX, Location, call_or_none, list_keys
from atfs_sdk.integrations.s3.marker import Marker, compute_source_id
from atfs_sdk.integrations.s3.objects import GONE, OWN_OUTPUT
from atfs_sdk.integrations.s3.output_store import strip_suffixes
from atfs_sdk.remote.wire import serialize_report

_STATUSES = {
    ("protected", ALREADY_PROTECTED): "done",
    ("skipped", NOT_A_PHOTO): "other",
    ("skipped", GONE): "other",
    ("skipped", OWN_OUTPUT): "other",
}
_CONNECTION_COUNT = 10  # boto3's default pool size


class BucketJob:
    """Runs `handler` on each key under `source`."""

    def __init__(self, handler: S3Handler, source: Location, *, dry_run: bool = False) -> None:
        self._handler, self._source, self._dry_run = handler, source, dry_run
        if handler.policy.output and handler.policy.output.contains(*source):
            raise ConfigurationError("The output must not be, or contain, the source.")

    def list_tasks(self) -> Iterator[str]:
        output = self._handler.policy.output
        for key in self._list_keys(self._source):
            if not (output and output.contains(self._source.bucket, key)):
                yield key

    def prepare(self) -> tuple[list[str], list[str]]:
        return [], []

    def run(self, task: str) -> Row:
        if not self._dry_run:
            return _create_row(self._handler.protect_object(self._source.bucket, task))
        preview = self._handler.preview_object(self._source.bucket, task)
        row = replace(_create_row(preview.outcome), writes=preview.writes, deletes=preview.deletes)
        return replace(row, status="pending") if row.status == "protected" else row

    def find_orphans(self) -> Iterator[Row]:
        policy = self._handler.policy
        if (output := policy.output) is None:
            return
        prefix = self._source.prefix
        prefix = (
            ""
            if policy.strip_prefix.startswith(prefix)
            else prefix.removeprefix(policy.strip_prefix)
        )
        keys = (
            key
            for key in self._list_keys(Location(output.bucket, output.prefix + prefix))
            if not key.startswith(output.prefix + RESERVED_PREFIX)
        )
        is_outdated = cache(self._handler.is_outdated)
        with ThreadPoolExecutor(_CONNECTION_COUNT) as pool:
            for batch in batched(keys, 1000):
                orphans = pool.map(lambda key: self._check_output(output, key), batch)
                for key, upload_key, fingerprint in filter(None, orphans):
                    if is_outdated(fingerprint) or self._dry_run:
                        yield create_orphan_row(upload_key, [key], is_outdated(fingerprint))

    def _check_output(self, output: Location, key: str) -> tuple[str, str, str] | None:
        """If the original of a protected output is gone, return both keys and the fingerprint."""
        client, bucket = self._handler.client, self._source.bucket
        head = call_or_none(client.head_object, Bucket=output.bucket, Key=key)
        if not head or not (marker := Marker.from_head(head)) or not marker.fingerprint:
            return None
        for name in strip_suffixes(key.removeprefix(output.prefix)):
            for upload_key in (name, self._handler.policy.strip_prefix + name):
                if compute_source_id(bucket, upload_key) == marker.source:
                    if not self._source.contains(bucket, upload_key):
                        return None
                    upload = call_or_none(client.head_object, Bucket=bucket, Key=upload_key)
                    return None if upload else (key, upload_key, marker.fingerprint)
        return None

    def _list_keys(self, location: Location) -> Iterator[str]:
        try:
            yield from list_keys(self._handler.client, *location)
        except (BotoCoreError, ClientError) as error:
            url = f"s3://{location.bucket}/{location.prefix}"
            raise ConfigurationError(f"Cannot list {url}: {error}") from error


def _create_row(outcome: ObjectOutcome) -> Row:
    reason = outcome.reason or ""
    return Row(
        outcome.key,
        _STATUSES.get((outcome.status, reason), outcome.status),
        outcome.output_key or "",
        reason,
        outcome.output_keys,
        notes=outcome.notes,
        report=serialize_report(outcome.report) if outcome.report else None,
        deletes=[f"s3://{outcome.output_bucket}/{key}" for key in outcome.removed_keys],
    )
