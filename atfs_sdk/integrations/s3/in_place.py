"""Replacing an upload with its protected or cleaned copy, under the same key."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from atfs_sdk.errors import BadImage
from atfs_sdk.integrations.gate import ALREADY_PROTECTED, Cleaned, Gate, Unchanged
from atfs_sdk.integrations.s3.bucket import Head, Location
from atfs_sdk.integrations.s3.download import download_object, hash_stream
from atfs_sdk.integrations.s3.events import EventType, ObjectEvent
from atfs_sdk.integrations.s3.marker import Marker
from atfs_sdk.integrations.s3.objects import GONE, OWN_OUTPUT, ObjectJob
from atfs_sdk.integrations.s3.original import Original
from atfs_sdk.integrations.s3.outcome import ObjectOutcome, OutputDetails, Status
from atfs_sdk.integrations.s3.policy import Policy
from atfs_sdk.integrations.s3.stored_originals import StoredOriginals
from atfs_sdk.integrations.s3.writer import Writer, read_dimensions


class InPlaceJob(ObjectJob):
    """Replaces one upload. It trusts only the content, because metadata can be copied."""

    def __init__(self, client: Any, gate: Gate, policy: Policy, event: ObjectEvent) -> None:
        super().__init__(client, gate, policy, event)
        location = policy.originals or Location(self._bucket, "")
        self._stored_originals = StoredOriginals(client, location, gate.keys)
        self._stored_key: str | None = None  # set if the object is our cleaned copy

    def _run_attempt(self) -> ObjectOutcome:
        if self._stored_originals.contains(self._bucket, self._key):
            return self._create_outcome("skipped", reason=OWN_OUTPUT)
        if self._event.event_type is not EventType.CREATED:
            return self._handle_delete()
        if (original := self._read_original()) is None:
            return self._create_outcome("skipped", reason=GONE)
        etag = original.head["ETag"]
        try:
            writer = self._process_upload(original)
        except BadImage as error:
            return self._create_outcome("refused", etag, reason=str(error))
        (file,) = writer.files
        if isinstance(file, Unchanged):
            return self._create_outcome("skipped", etag, reason=file.reason)
        reason, notes = writer.reason, writer.notes
        fingerprint = file.report.fingerprint if file.report else None
        if isinstance(file, Cleaned):
            needs_write = self._stored_key is None
            key = self._stored_key or self._store_original(writer, file)
            notes = [f"The original is kept as s3://{self._stored_originals.bucket}/{key}"]
        else:
            needs_write = bool(file.report or self._stored_key)
        if needs_write:
            writer.replace_upload()
            self._purge_version(original.identity.object_version)
            if self._stored_key:
                self._stored_originals.delete(self._stored_key)
        else:
            reason = reason or ALREADY_PROTECTED
            if marker := self._read_signed_marker(original.head):
                self._purge_version(
                    marker.object_version
                )  # The run that wrote it may have crashed.
                etag, fingerprint = marker.etag, marker.fingerprint or None
        output = OutputDetails(self._key, *read_dimensions(file), fingerprint, file.report)
        status: Status = "skipped" if isinstance(file, Cleaned) else "protected"
        return self._create_outcome(status, etag, outputs=[output], reason=reason, notes=notes)

    @contextmanager
    def _download(self, original: Original, max_bytes: int) -> Iterator[IO[bytes]]:
        """For a cleaned copy, yield its stored original, so that no photo is encoded twice."""
        with super()._download(original, max_bytes) as file:
            self._stored_key = None
            if original.head["ContentLength"] <= max_bytes:
                self._stored_key = self._stored_originals.find_key(self._id, hash_stream(file))
                file.seek(0)
            if self._stored_key is None:
                yield file
                return
        bucket = self._stored_originals.bucket
        response = self._client.get_object(Bucket=bucket, Key=self._stored_key)
        with download_object(response, self._key, max_bytes) as file:
            yield file

    def _store_original(self, writer: Writer, file: Cleaned) -> str:
        key = self._stored_originals.derive_key(self._id, hash_stream(io.BytesIO(file.data)))
        writer.copy_upload(self._stored_originals.bucket, key)
        return key

    def _handle_delete(self) -> ObjectOutcome:
        """Stored originals are listed first, so that a later upload's is never deleted."""
        stored_keys = self._stored_originals.list_keys(self._id)
        if head := self._read_head():
            reason = "another version is still public"
            return self._create_outcome(
                "skipped", head["ETag"], reason=reason, output_keys=[self._key]
            )
        for key in stored_keys:
            self._stored_originals.delete(key)
        return self._create_outcome("skipped", reason=GONE)

    def _read_signed_marker(self, head: Head) -> Marker | None:
        marker = Marker.from_head(head)
        is_signed = marker and marker.source == self._id and marker.is_signed(self._gate.keys)
        return marker if is_signed else None
