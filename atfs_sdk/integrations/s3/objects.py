"""The steps in protecting one object, wherever its output goes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, Any

from atfs_sdk.errors import ProtectionFailed
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.gate import Gate, Unchanged
from atfs_sdk.integrations.s3 import bucket as s3
from atfs_sdk.integrations.s3 import headers
from atfs_sdk.integrations.s3.bucket import ArchivedError, Head, Location, SupersededError
from atfs_sdk.integrations.s3.download import download_object, hash_stream
from atfs_sdk.integrations.s3.events import ObjectEvent
from atfs_sdk.integrations.s3.marker import compute_source_id
from atfs_sdk.integrations.s3.original import Original
from atfs_sdk.integrations.s3.outcome import ObjectOutcome, OutputDetails, Status
from atfs_sdk.integrations.s3.policy import Policy
from atfs_sdk.integrations.s3.writer import Writer
from atfs_sdk.photos.formats import HEAD_BYTES, identify_format
from atfs_sdk.photos.sizes import Size

OWN_OUTPUT = "an output of ours"
GONE = "no longer exists"

_MAX_ATTEMPTS = 5


class ObjectJob(ABC):
    """Handles one event, and starts again if another writer interferes."""

    def __init__(self, client: Any, gate: Gate, policy: Policy, event: ObjectEvent) -> None:
        self._client, self._gate, self._policy, self._event = client, gate, policy, event
        self._bucket, self._key = event.bucket, event.key
        self._source = {"Bucket": self._bucket, "Key": self._key}
        self._id = compute_source_id(self._bucket, self._key)
        self._output = policy.output or Location(self._bucket, "")
        self._content_hashes: dict[str, str] = {}  # by ETag

    def run(self) -> ObjectOutcome:
        """Run the job. It raises only retryable errors; the others become outcomes."""
        for _ in range(_MAX_ATTEMPTS):
            with suppress(SupersededError):
                return self._run_attempt()
        raise ProtectionFailed(f"{self._key!r} changed during each of {_MAX_ATTEMPTS} attempts.")

    @abstractmethod
    def _run_attempt(self) -> ObjectOutcome: ...

    def is_known(self) -> bool:
        """Whether anything is stored for this key."""
        return self._read_head() is not None

    def _read_head(self) -> Head | None:
        return s3.call_or_none(self._client.head_object, **self._source)

    def _read_original(self, *, trust_tag_count: bool = False) -> Original | None:
        return Original.read(self._client, self._bucket, self._key, trust_tag_count=trust_tag_count)

    def _get_content_hash(self, etag: str) -> str:
        """Hash the upload that has `etag`. The hash is empty if the upload is archived."""
        if etag not in self._content_hashes:
            try:
                with closing(self._get_object(etag)["Body"]) as body:
                    self._content_hashes[etag] = hash_stream(body)
            except ArchivedError:
                return ""
        return self._content_hashes[etag]

    def _get_object(self, etag: str) -> Head:
        return s3.call_conditionally(self._client.get_object, **self._source, IfMatch=etag)

    def _purge_version(self, version: str) -> None:
        """Delete one version, which a versioned bucket keeps after a delete or an overwrite."""
        if self._policy.purge_versions and version not in ("", "null"):
            s3.call_or_none(self._client.delete_object, **self._source, VersionId=version)

    def _create_outcome(
        self,
        status: Status,
        etag: str | None = None,
        outputs: Sequence[OutputDetails] = (),
        **fields: Any,
    ) -> ObjectOutcome:
        if outputs:
            keys = [output.key for output in outputs]
            fields |= {"outputs": list(outputs), "output_key": keys[0], "output_keys": keys}
        if fields.get("output_keys") or fields.get("removed_keys"):
            fields["output_bucket"] = self._output.bucket
        return ObjectOutcome(status, self._bucket, self._key, etag and etag.strip('"'), **fields)

    def _describe_upload(self, original: Original) -> Upload:
        """Build the `Upload` that hooks receive."""
        context = {
            "bucket": self._bucket,
            "key": self._key,
            "metadata": headers.get_user_metadata(original.head),
            "tags": dict(original.tags),
        }
        return Upload(self._key, "s3", context)

    @contextmanager
    def _download(self, original: Original, max_bytes: int) -> Iterator[IO[bytes]]:
        if original.is_archived:
            raise ArchivedError
        with download_object(self._get_object(original.head["ETag"]), self._key, max_bytes) as file:
            yield file

    def _process_upload(self, original: Original, sizes: Sequence[Size | None] = (None,)) -> Writer:
        """Pass the upload through the gate."""
        upload, content_type = self._describe_upload(original), original.head.get("ContentType")
        with ExitStack() as stack:
            with self._gate.report_errors(upload):
                max_bytes = self._gate.protector.limits.max_bytes
                file = stack.enter_context(self._download(original, max_bytes))
            result = self._gate.process_upload_sizes(file, upload, sizes, content_type)
            format = identify_format(file.read(HEAD_BYTES))
            content_hash = ""
            if not isinstance(result, Unchanged):  # Any other file is only partly downloaded.
                file.seek(0)
                content_hash = self._content_hashes[original.head["ETag"]] = hash_stream(file)
        return Writer(
            client=self._client,
            signing_key=self._gate.keys[0],
            policy=self._policy,
            event=self._event,
            original=original,
            content_hash=content_hash,
            format=format,
            files=[result] if isinstance(result, Unchanged) else result,
        )
