"""Writing an upload's outputs to a separate prefix or bucket.

Outputs are read before the upload, and written on the condition that they have not changed, so an
older upload never replaces a newer. The upload is checked again after the writes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from atfs_sdk.errors import BadImage
from atfs_sdk.integrations.gate import ALREADY_PROTECTED, NOT_A_PHOTO, Gate, Unchanged
from atfs_sdk.integrations.s3 import bucket as s3
from atfs_sdk.integrations.s3.bucket import ArchivedError, SupersededError
from atfs_sdk.integrations.s3.events import ObjectEvent
from atfs_sdk.integrations.s3.fingerprints import FingerprintHistory
from atfs_sdk.integrations.s3.marker import SEALED, Marker
from atfs_sdk.integrations.s3.objects import GONE, OWN_OUTPUT, ObjectJob
from atfs_sdk.integrations.s3.original import Original, UploadIdentity
from atfs_sdk.integrations.s3.outcome import ObjectOutcome, OutputDetails, Status
from atfs_sdk.integrations.s3.output_store import OutputStore, StoredOutput, get_keys
from atfs_sdk.integrations.s3.policy import Policy
from atfs_sdk.integrations.s3.removals import RemovalProbe, RemovalRecords
from atfs_sdk.integrations.s3.tombstones import Tombstones
from atfs_sdk.options import format_size, parse_sizes

REMOVED = "removed on request"
DELETED = "the upload was deleted"
NEWER_OUTPUT_KEPT = (
    "An output was kept because newer weights or settings wrote it. To replace it, set "
    "allow_downgrade."
)


class LocationCache(NamedTuple):
    """What one handler's jobs share about their output location."""

    history: FingerprintHistory
    removal_probe: RemovalProbe


class MirrorJob(ObjectJob):
    """Brings the outputs of one key up to date with its upload."""

    def __init__(
        self, client: Any, gate: Gate, policy: Policy, event: ObjectEvent, cache: LocationCache
    ) -> None:
        super().__init__(client, gate, policy, event)
        name = self._output.prefix + self._key.removeprefix(policy.strip_prefix)
        # The name is empty for the placeholder object that a console creates for the prefix.
        self._output_store = OutputStore(client, self._output, name or self._key, self._id)
        self._removals = RemovalRecords(client, self._output, self._id)
        self._tombstones = Tombstones(client, self._output, self._id)
        self._history, self._removal_probe = cache
        self._sizes = policy.sizes or (None,)
        self._newer_fingerprints: set[str] = set()
        self._removed_keys: list[str] = []

    def _run_attempt(self) -> ObjectOutcome:
        if self._output.contains(self._bucket, self._key):
            return self._handle_key_in_output()
        listing = self._output_store.list_outputs()
        previous_outputs = listing.outputs
        if previous_outputs and self._policy.redo_outdated and self._policy.sizes is None:
            recorded = dict.fromkeys(
                text for output in previous_outputs for text in output.size_texts
            )
            self._sizes = parse_sizes(",".join(recorded))
        if (original := self._read_upload(previous_outputs)) is None:
            return self._finish_without_upload(previous_outputs)
        if self._is_removed(original.identity):
            self._take_down(previous_outputs, original.identity)
            return self._create_outcome("removed", original.head["ETag"], reason=REMOVED)
        reusable = self._select_reusable(previous_outputs, original)
        newer_outputs = [
            output for output in reusable if output.marker.fingerprint in self._newer_fingerprints
        ]
        notes = [NEWER_OUTPUT_KEPT] if newer_outputs else []
        if self._has_every_size(reusable):
            outcome = self._finish_job(
                self._sort_by_size(reusable), previous_outputs, original, ALREADY_PROTECTED
            )
            return replace(outcome, notes=notes)
        sizes = [
            size
            for size, output in zip(self._sizes, self._match_sizes(newer_outputs), strict=True)
            if not output
        ]
        try:
            writer = self._process_upload(original, sizes)
            if isinstance(writer.files[0], Unchanged) and not self._policy.copy_other_files:
                return self._finish_without_output(
                    "skipped", NOT_A_PHOTO, previous_outputs, original
                )
            if writer.reports:
                replaced = {output.marker.fingerprint for output in previous_outputs} - {"", SEALED}
                self._history.register(self._client, writer.reports[0].fingerprint, replaced)
            with self._gate.report_errors(self._describe_upload(original)):
                written, write_notes = writer.publish(self._output_store, listing, sizes)
        except BadImage as error:
            is_archived = isinstance(error, ArchivedError)
            return self._finish_without_output(
                "refused", str(error), previous_outputs, original, is_archived
            )
        outcome = self._finish_after_writing(
            [*written, *newer_outputs], previous_outputs, original, writer.reason
        )
        return replace(outcome, notes=notes + write_notes)

    def _read_upload(self, previous_outputs: list[StoredOutput]) -> Original | None:
        """Tags matter only to hooks, to `copy_tags`, and to the markers of `previous_outputs`."""
        needs_tags = (
            previous_outputs
            or self._policy.copy_tags
            or self._gate.protector.hooks.has_instance(object)
        )
        return self._read_original(trust_tag_count=not needs_tags)

    def _is_removed(self, upload: UploadIdentity) -> bool:
        if not self._removal_probe.may_have_records(self._client):
            return False
        return self._removals.is_removed(upload, lambda: self._get_content_hash(upload.etag))

    def _select_reusable(
        self, stored: list[StoredOutput], original: Original
    ) -> list[StoredOutput]:
        """Return the protected outputs of this upload that are not to be redone."""
        outputs = [
            output
            for output in stored
            if original.is_source_of(output.marker) and output.marker.fingerprint
        ]
        if not outputs or (self._has_every_size(outputs) and not self._policy.redo_outdated):
            return outputs
        fingerprint = self._gate.protector.warm_up().fingerprint
        if any(output.marker.fingerprint != fingerprint for output in outputs):
            self._newer_fingerprints = self._history.list_newer(self._client, fingerprint)
        if not self._policy.redo_outdated:
            return outputs
        current = {fingerprint, *self._newer_fingerprints}
        return [output for output in outputs if output.marker.fingerprint in current]

    def _finish_after_writing(
        self,
        written: list[StoredOutput],
        previous_outputs: list[StoredOutput],
        original: Original,
        reason: str | None,
    ) -> ObjectOutcome:
        newest = self._read_upload(previous_outputs)
        if newest is not None and not newest.is_source_of(written[0].marker):
            raise SupersededError
        if self._is_removed((newest or original).identity):
            raise SupersededError
        if newest is not None:
            return self._finish_job(self._sort_by_size(written), previous_outputs, newest, reason)
        stored = self._output_store.list_outputs().outputs
        if self._policy.follow_deletes:  # Its delete event may have come before our writes.
            self._take_down(stored, None)
            return self._create_outcome("removed", original.head["ETag"], reason=DELETED)
        # Only a run that has finished the newest upload deletes it, so defer to that run.
        known = {output.marker.etag for output in [*previous_outputs, *written]}
        newer = [
            output
            for output in stored
            if output.marker.etag not in known and not output.precedes(written[0])
        ]
        if newer:
            return self._finish_job(self._sort_by_size(newer), stored, None, None)
        return self._finish_job(self._sort_by_size(written), stored, None, reason)

    def _finish_without_upload(self, stored: list[StoredOutput]) -> ObjectOutcome:
        """Finish a job whose upload is gone. An earlier run may have deleted it and crashed."""
        if not stored:
            return self._create_outcome("skipped", reason=GONE)
        outputs_by_upload = defaultdict(list)
        for output in stored:
            outputs_by_upload[UploadIdentity.from_marker(output.marker)].append(output)

        def rank_output(output: StoredOutput) -> tuple[str, int, bool]:
            siblings = outputs_by_upload[UploadIdentity.from_marker(output.marker)]
            return output.marker.time, output.info.read_time, self._has_every_size(siblings)

        latest = max(stored, key=rank_output)
        upload = UploadIdentity.from_marker(latest.marker)
        if self._removals.is_removed(upload, lambda: latest.info.content_hash):
            self._take_down(stored, None)
            return self._create_outcome("removed", upload.etag, reason=REMOVED)
        if self._policy.follow_deletes and self._tombstones.is_deleted(latest.marker):
            self._take_down(stored, None)
            return self._create_outcome("removed", upload.etag, reason=DELETED)
        # Outputs without a read time cannot be ordered within a second, and are both kept.
        older = [output for output in stored if output.precedes(latest)]
        return self._finish_job(self._sort_by_size(outputs_by_upload[upload]), older, None, None)

    def _finish_job(
        self,
        current: list[StoredOutput],
        stored: list[StoredOutput],
        original: Original | None,
        reason: str | None,
    ) -> ObjectOutcome:
        """Delete the stored outputs that are out of date, and last of all the upload."""
        marker = current[0].marker
        others = [output for output in stored if output.key not in get_keys(current)]
        self._delete_outputs([other for other in others if not self._is_other_size(other, marker)])
        is_complete = self._has_every_size(current) or not marker.fingerprint
        if self._policy.delete_originals and is_complete and not marker.keep:
            if original is not None:
                s3.call_conditionally(
                    self._client.delete_object, **self._source, IfMatch=marker.etag
                )
                if original.identity.object_version != marker.object_version:
                    self._purge_version(original.identity.object_version)  # the same bytes again
            self._purge_version(marker.object_version)
        status: Status = "protected" if marker.fingerprint else "skipped"
        outputs = [output.describe() for output in current]
        return self._create_outcome(status, marker.etag, outputs, reason=reason)

    def _is_other_size(self, output: StoredOutput, current: Marker) -> bool:
        """Whether it shows the same photo at a size that another handler wrote, and so may stay."""
        other = output.marker
        if set(map(format_size, self._sizes)) & set(output.size_texts):
            return False
        if self._policy.redo_outdated and other.fingerprint not in self._newer_fingerprints:
            return False
        both_protected = other.fingerprint and current.fingerprint
        both_cleaned = other.keep and not other.fingerprint and not current.fingerprint
        return other.etag == current.etag and bool(both_protected or both_cleaned)

    def _finish_without_output(
        self,
        status: Status,
        reason: str,
        previous_outputs: list[StoredOutput],
        original: Original,
        is_archived: bool = False,
    ) -> ObjectOutcome:
        """With `follow_deletes`, this takes down the outputs of an upload that was replaced."""
        etag = original.head["ETag"]
        if self._policy.follow_deletes:
            own_outputs = [
                output for output in previous_outputs if original.is_source_of(output.marker)
            ]
            if is_archived:  # Its tags may be unreadable, so match its outputs by ETag alone.
                own_outputs = [output for output in previous_outputs if output.marker.etag == etag]
            self._take_down(
                [output for output in previous_outputs if output not in own_outputs],
                original.identity,
            )
            previous_outputs = own_outputs
        return self._create_outcome(
            status, etag, reason=reason, output_keys=get_keys(previous_outputs)
        )

    def _take_down(self, outputs: list[StoredOutput], expected: UploadIdentity | None) -> None:
        """Delete outputs, and start again if the upload is no longer the `expected` one.

        A new upload of the same bytes may have found these outputs, and so written none.
        """
        if outputs:
            self._delete_outputs(outputs)
            head = self._read_head()
            if (head and UploadIdentity.from_head(head)) != expected:
                raise SupersededError

    def _delete_outputs(self, outputs: list[StoredOutput]) -> None:
        for output in outputs:
            self._output_store.delete(output)
            self._removed_keys.append(output.key)

    def _match_sizes(self, outputs: list[StoredOutput]) -> list[StoredOutput | None]:
        by_size = {text: output for output in outputs for text in output.size_texts}
        return [by_size.get(format_size(size)) for size in self._sizes]

    def _has_every_size(self, outputs: list[StoredOutput]) -> bool:
        return all(self._match_sizes(outputs))

    def _sort_by_size(self, outputs: list[StoredOutput]) -> list[StoredOutput]:
        """Return one output for each size, in order, or `outputs` if a size is missing."""
        ordered = [output for output in self._match_sizes(outputs) if output]
        return ordered if len(ordered) == len(self._sizes) else outputs

    def _handle_key_in_output(self) -> ObjectOutcome:
        head = self._read_head()
        if head is None or Marker.from_head(head) or not head["ContentLength"]:
            return self._create_outcome("skipped", reason=OWN_OUTPUT if head else GONE)
        error = BadImage("It was uploaded into the output location, where nothing is protected.")
        upload = self._describe_upload(Original(head, {}))
        self._gate.protector.hooks.notify("on_error", upload, error)
        return self._create_outcome("refused", reason=str(error))

    def _create_outcome(
        self,
        status: Status,
        etag: str | None = None,
        outputs: Sequence[OutputDetails] = (),
        **fields: Any,
    ) -> ObjectOutcome:
        public_keys = [*fields.get("output_keys", []), *(output.key for output in outputs)]
        removed_keys = [key for key in self._removed_keys if key not in public_keys]
        return super()._create_outcome(status, etag, outputs, removed_keys=removed_keys, **fields)
