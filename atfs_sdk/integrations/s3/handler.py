"""Responding to each kind of event as its service expects."""

import copy
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote_plus, unquote_plus

import boto3

from atfs_sdk.base import BaseProtector, translate_errors
from atfs_sdk.errors import ConfigurationError, ProtectionFailed
from atfs_sdk.integrations.gate import Gate, Secret, Sizes, validate_output_sizes
from atfs_sdk.integrations.gate.dry_run import create_dry_run_gate
from atfs_sdk.integrations.s3 import events
from atfs_sdk.integrations.s3.bucket import Location, call_or_none
from atfs_sdk.integrations.s3.dry_run import DryRun, DryRunClient
from atfs_sdk.integrations.s3.events import EventType, ObjectEvent
from atfs_sdk.integrations.s3.fingerprints import FingerprintHistory
from atfs_sdk.integrations.s3.in_place import InPlaceJob
from atfs_sdk.integrations.s3.marker import compute_source_id
from atfs_sdk.integrations.s3.mirror import LocationCache, MirrorJob
from atfs_sdk.integrations.s3.objects import ObjectJob
from atfs_sdk.integrations.s3.original import UploadIdentity
from atfs_sdk.integrations.s3.outcome import ObjectOutcome
from atfs_sdk.integrations.s3.policy import Policy, validate_names
from atfs_sdk.integrations.s3.removals import RemovalProbe, RemovalRecords
from atfs_sdk.integrations.s3.takedown import DeletionJob, RemovalJob
from atfs_sdk.settings import validate_flag

logger = logging.getLogger("atfs_sdk")

NO_REMOVAL_IN_PLACE = (
    "Under in_place the upload is the output, and remove never deletes an upload. "
    "Delete the object itself."
)

_RESERVE_MILLISECONDS = 30_000


class S3Handler:
    """Call it as `handler(event, context)`.

    Args:
        protector: The default is `Protector()`.
        output: `s3://bucket/prefix/`, apart from where uploads arrive.
        client: A boto3 S3 client. The default is made on first use.
        secret: Keys the seal by which outputs are recognized. Share it with the web adapters. The
            default is the variable `ATFS_SECRET`.
        sizes: Write each of these in place of the full-size output. None is the full size.
        in_place: Replace each upload instead of writing to `output`. Needs `secret`.
        strip_prefix: Taken off the start of each key before it is put under `output`.
        other_files: "pass" skips files that are not photos, and "refuse" refuses them.
        copy_other_files: Copy the files that pass to `output`.
        delete_originals: Delete each upload once its last output is written.
        follow_deletes: Take the outputs down when their upload is deleted, or is replaced by
            something that gives no output.
        purge_versions: Also remove the replaced or deleted version from a versioned bucket.
        redo_outdated: Protect again where the output was made with other weights or settings.
            Without `sizes`, it writes the sizes that the upload already has.
        allow_downgrade: Let `redo_outdated` replace the outputs of newer weights or settings too.
        copy_metadata, copy_tags: The names of the user metadata and tags to copy to outputs.
        originals: `s3://bucket/prefix/`, where `in_place` keeps the original of a skipped photo.
            The default is the upload's own bucket.
        report_batch_item_failures: Whether Lambda's SQS trigger has `ReportBatchItemFailures`.
            If False, a failed message raises, because Lambda would otherwise delete it.
        on_outcome: Called for each object after the write. If it raises, the event is retried.
    """

    def __init__(
        self,
        protector: BaseProtector | None = None,
        output: str | None = None,
        client: Any = None,
        *,
        secret: Secret | None = None,
        sizes: Sizes | None = None,
        in_place: bool = False,
        strip_prefix: str = "",
        other_files: str = "pass",
        copy_other_files: bool = False,
        delete_originals: bool = False,
        follow_deletes: bool = False,
        purge_versions: bool = False,
        redo_outdated: bool = False,
        allow_downgrade: bool = False,
        copy_metadata: Sequence[str] = (),
        copy_tags: Sequence[str] = (),
        originals: str | None = None,
        report_batch_item_failures: bool = False,
        on_outcome: Callable[[ObjectOutcome], object] | None = None,
    ) -> None:
        validate_flag("in_place", in_place)
        validate_flag("report_batch_item_failures", report_batch_item_failures)
        if in_place == (output is not None):
            raise ConfigurationError('Pass either output="s3://bucket/prefix/" or in_place=True.')
        validate_sizes = None if sizes is None else tuple(validate_output_sizes(sizes))
        self.policy = Policy(
            output=None if output is None else Location.parse(output),
            sizes=None if in_place and validate_sizes == (None,) else validate_sizes,
            strip_prefix=strip_prefix,
            copy_other_files=copy_other_files,
            delete_originals=delete_originals,
            follow_deletes=follow_deletes,
            purge_versions=purge_versions,
            redo_outdated=redo_outdated,
            allow_downgrade=allow_downgrade,
            copy_metadata=tuple(
                name.lower().removeprefix("x-amz-meta-")
                for name in validate_names("copy_metadata", copy_metadata)
            ),
            copy_tags=validate_names("copy_tags", copy_tags),
            originals=None if originals is None else Location.parse(originals),
        )
        self._cache = self.policy.output and LocationCache(
            FingerprintHistory(self.policy.output, allow_downgrade=allow_downgrade),
            RemovalProbe(self.policy.output),
        )
        self._report_batch_item_failures = report_batch_item_failures
        self._gate = Gate(protector, secret=secret, other_files=other_files)
        if in_place and not self._gate.has_secret:
            raise ConfigurationError("in_place needs secret=, by which it knows its own outputs.")
        if copy_other_files and other_files == "refuse":
            raise ConfigurationError('other_files="refuse" leaves nothing for copy_other_files.')
        if on_outcome is not None and not callable(on_outcome):
            raise ConfigurationError(f"on_outcome must be a function, not {on_outcome!r}.")
        self._explicit_client, self._on_outcome = client, on_outcome
        self._clients: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clients": {}}

    @property
    def client(self) -> Any:
        if self._explicit_client is None and os.getpid() not in self._clients:
            self._clients[os.getpid()] = boto3.Session().client("s3")
        return self._explicit_client or self._clients[os.getpid()]

    def __call__(self, event: Any, context: Any = None) -> dict[str, Any]:
        if isinstance(event, dict) and "invocationSchemaVersion" in event:
            return self._handle_batch(event)
        if messages := events.parse_queue_messages(event):
            return self._handle_queue(messages, context)
        return {"outcomes": [outcome.as_dict() for outcome in self.handle_message(event)]}

    def handle_message(self, message: Any) -> list[ObjectOutcome]:
        """Try every object in an event or message body, then raise if any needs a retry."""
        outcomes, errors = [], []
        for object_event in events.parse_object_events(message):
            try:
                outcomes.append(self._run(self._create_job, self._resolve_key(object_event)))
            except Exception as error:
                errors.append(error)
        if errors:
            raise ProtectionFailed(f"Objects need a retry: {errors!r}") from errors[0]
        return outcomes

    def protect_object(self, bucket: str, key: str) -> ObjectOutcome:
        """Protect whatever is now under this key. It is safe to repeat."""
        return self._run(self._create_job, _create_event(bucket, key))

    def remove(self, bucket: str, key: str) -> ObjectOutcome:
        """Take down every output of the upload under this key. It is safe to repeat.

        The upload itself stays. Its content is never published again under this key, until
        `undo_removal`. Other content under the key is protected as usual.
        """
        return self._run(self._create_removal_job, _create_event(bucket, key))

    def undo_removal(self, bucket: str, key: str) -> bool:
        """Let the next event or backfill publish this key. Returns whether it was removed."""
        output, object_event = self._require_output(), _create_event(bucket, key)
        with translate_errors():
            head = call_or_none(
                self.client.head_object, Bucket=object_event.bucket, Key=object_event.key
            )
            records = RemovalRecords(self.client, output, compute_source_id(bucket, key))
            return records.delete_all(UploadIdentity.from_head(head) if head else None)

    def preview_object(self, bucket: str, key: str) -> DryRun:
        """Report what `protect_object` would write and delete. Of hooks, `should_protect` runs."""
        return self._preview(S3Handler._create_job, _create_event(bucket, key))

    def preview_removal(self, bucket: str, key: str) -> DryRun:
        """Report what `remove` would write and delete."""
        return self._preview(S3Handler._create_removal_job, _create_event(bucket, key))

    def is_outdated(self, fingerprint: str) -> bool:
        """Whether `redo_outdated` would replace an output that has `fingerprint`."""
        current = self._gate.protector.warm_up().fingerprint
        return fingerprint != current and not (
            self._cache and fingerprint in self._cache.history.list_newer(self.client, current)
        )

    def _preview(
        self, create_job: Callable[["S3Handler", ObjectEvent], ObjectJob], object_event: ObjectEvent
    ) -> DryRun:
        with translate_errors():
            handler, client = copy.copy(self), DryRunClient(self.client)
            handler._explicit_client, handler._gate = client, create_dry_run_gate(self._gate)
            handler._cache = copy.deepcopy(self._cache)
            outcome = create_job(handler, object_event).run()
        outputs = [replace(output, report=None) for output in outcome.outputs]
        return DryRun(replace(outcome, outputs=outputs), client.writes, client.deletes)

    def _require_output(self) -> Location:
        if self.policy.output is None:
            raise ConfigurationError(NO_REMOVAL_IN_PLACE)
        return self.policy.output

    def _create_removal_job(self, object_event: ObjectEvent) -> ObjectJob:
        self._require_output()
        assert self._cache is not None
        return RemovalJob(self.client, self._gate, self.policy, object_event, self._cache)

    def _create_job(self, object_event: ObjectEvent) -> ObjectJob:
        if self._cache is None:
            return InPlaceJob(self.client, self._gate, self.policy, object_event)
        job_class = MirrorJob if object_event.event_type is EventType.CREATED else DeletionJob
        return job_class(self.client, self._gate, self.policy, object_event, self._cache)

    def _run(
        self, create_job: Callable[[ObjectEvent], ObjectJob], object_event: ObjectEvent
    ) -> ObjectOutcome:
        with translate_errors():
            outcome = create_job(object_event).run()
            level = logging.WARNING if outcome.status == "refused" else logging.INFO
            details = (
                outcome.status.capitalize(),
                outcome.key,
                outcome.bucket,
                _summarize_outcome(outcome),
            )
            logger.log(level, "%s %r in %s: %r", *details)
            if self._on_outcome is not None:
                self._on_outcome(outcome)
        return outcome

    def _resolve_key(self, object_event: ObjectEvent) -> ObjectEvent:
        """Decode the key if that finds the object. AWS does not say if EventBridge encodes keys."""
        decoded = replace(object_event, key=unquote_plus(object_event.key))
        if not object_event.key_may_be_encoded or decoded == object_event:
            return object_event
        if object_event.event_type is EventType.CREATED:
            raw, other = (
                call_or_none(self.client.head_object, Bucket=object_event.bucket, Key=candidate.key)
                for candidate in (object_event, decoded)
            )
            is_encoded = (
                raw is None and other and other["ETag"].strip('"') == object_event.etag.strip('"')
            )
        else:
            spellings = (quote_plus(decoded.key), quote_plus(decoded.key, safe="/"))
            is_encoded = (
                object_event.key in spellings
                and not self._create_job(object_event).is_known()
                and self._create_job(decoded).is_known()
            )
        return decoded if is_encoded else object_event

    def _handle_queue(self, records: list[dict[str, Any]], context: Any) -> dict[str, Any]:
        failures: list[str] = []
        remaining = getattr(context, "get_remaining_time_in_millis", None)
        for index, record in enumerate(records):
            out_of_order = failures and record.get("eventSourceARN", "").endswith(".fifo")
            if out_of_order or (index and remaining and remaining() < _RESERVE_MILLISECONDS):
                failures.append(record["messageId"])
                continue
            try:
                self.handle_message(record.get("body"))
            except Exception:
                logger.exception("Message %s will be retried.", record["messageId"])
                failures.append(record["messageId"])
        in_lambda = hasattr(context, "invoked_function_arn")
        if failures and in_lambda and not self._report_batch_item_failures:
            raise ProtectionFailed(
                f"The messages {failures} need a retry, so Lambda retries the whole batch. To "
                "retry only those, enable ReportBatchItemFailures on the trigger and set "
                "report_batch_item_failures=True."
            )
        return {"batchItemFailures": [{"itemIdentifier": message_id} for message_id in failures]}

    def _handle_batch(self, event: dict[str, Any]) -> dict[str, Any]:
        results = []
        for task in events.parse_batch_tasks(event):
            code, text = self._handle_task(task)
            results.append({"taskId": task["taskId"], "resultCode": code, "resultString": text})
        return {
            "invocationSchemaVersion": event["invocationSchemaVersion"],
            "invocationId": event["invocationId"],
            "treatMissingKeysAs": "PermanentFailure",
            "results": results,
        }

    def _handle_task(self, task: dict[str, Any]) -> tuple[str, str]:
        try:
            object_event = events.parse_batch_task(task)
        except ConfigurationError as error:
            return "PermanentFailure", str(error)
        try:
            outcome = self.protect_object(object_event.bucket, object_event.key)
        except Exception as error:
            logger.exception("Task %s will be retried.", task["taskId"])
            return "TemporaryFailure", repr(error)
        code = "PermanentFailure" if outcome.status == "refused" else "Succeeded"
        return code, f"{outcome.status}: {_summarize_outcome(outcome)}"


def _create_event(bucket: str, key: str) -> ObjectEvent:
    try:
        return ObjectEvent(bucket, key)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"Pass the upload's bucket and key: {error}.") from error


def _summarize_outcome(outcome: ObjectOutcome) -> str | None:
    return outcome.output_key or outcome.reason
