"""Taking an upload's outputs down: on request, or because the upload was deleted."""

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.s3.bucket import SupersededError
from atfs_sdk.integrations.s3.events import EventType, is_sequenced_before
from atfs_sdk.integrations.s3.mirror import DELETED, REMOVED, MirrorJob
from atfs_sdk.integrations.s3.objects import GONE, OWN_OUTPUT
from atfs_sdk.integrations.s3.outcome import ObjectOutcome
from atfs_sdk.integrations.s3.output_store import get_keys

NO_OUTPUT = "it never had an output there, and will get none"


class RemovalJob(MirrorJob):
    """`S3Handler.remove`.

    The removal is recorded before the last listing of outputs, and a job that writes outputs checks
    for the record afterwards. So one of the two always sees the other.
    """

    _etag: str | None = None  # of the newest upload that this job has recorded

    def _run_attempt(self) -> ObjectOutcome:
        if self._output.contains(self._bucket, self._key):
            raise ConfigurationError(f"{self._key!r} is an output. Name its upload instead.")
        head = self._read_head()  # first, because `delete_originals` deletes it after the writes
        outputs = self._output_store.list_outputs().outputs
        has_new_record = False
        for output in sorted(outputs, key=lambda output: output.marker.time):
            self._etag = output.marker.etag
            self._removals.add_content(self._etag, output.info.content_hash)
            self._removals.add_output(self._output_store.name)
        self._delete_outputs(outputs)
        if head:
            self._etag = etag = head["ETag"]
            # The ETag goes first, so that a failed download cannot leave the upload publishable.
            has_new_record = self._removals.add_content(etag, "")
            self._removals.add_content(etag, self._get_content_hash(etag))
        if outputs or has_new_record:
            raise SupersededError  # List again, until nothing is new.
        if self._removals.has_output(self._output_store.name):
            return self._create_outcome("removed", self._etag, reason=REMOVED)
        if self._etag is None:
            return self._create_outcome("skipped", reason=GONE)
        return self._create_outcome("removed", self._etag, reason=NO_OUTPUT)


class DeletionJob(MirrorJob):
    """A delete event. It may come late, so the key's current state decides.

    With `follow_deletes`, the tombstone is written before the last listing of outputs. So a job
    that writes outputs after that listing and then crashes finds the tombstone when it is retried.
    """

    _has_tombstone = False

    def _run_attempt(self) -> ObjectOutcome:
        if self._output.contains(self._bucket, self._key):
            return self._create_outcome("skipped", reason=OWN_OUTPUT)
        outputs = self._output_store.list_outputs().outputs
        should_follow = (
            self._policy.follow_deletes and self._event.event_type is not EventType.EXPIRED
        )
        # A delete that precedes the outputs' upload did not remove it: a lifecycle rule did.
        is_late = any(
            is_sequenced_before(self._event.sequencer, output.marker.sequencer)
            for output in outputs
        )
        if self._read_head() is not None:
            if (
                should_follow
            ):  # Deleting the newest version uncovers an older one, with no other event.
                return super()._run_attempt()
            reason = "another upload is under this key"
        elif should_follow and not is_late and not self._has_tombstone:
            self._tombstones.add(self._event.sequencer)
            self._has_tombstone = True
            raise SupersededError  # List the outputs again.
        elif should_follow and outputs and not is_late:
            self._take_down(outputs, None)
            return self._create_outcome("removed", outputs[0].marker.etag, reason=DELETED)
        else:
            reason = "deleted, but still public" if outputs else GONE
        return self._create_outcome("skipped", reason=reason, output_keys=get_keys(outputs))

    def is_known(self) -> bool:
        return super().is_known() or bool(self._output_store.list_outputs().outputs)
