"""Writing the gate's outputs for one upload. A write fails if anyone else wrote meanwhile."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from atfs_sdk.errors import BadImage
from atfs_sdk.integrations.gate import Cleaned, Output, Protected, Unchanged
from atfs_sdk.integrations.s3 import headers
from atfs_sdk.integrations.s3.bucket import Head, call_conditionally
from atfs_sdk.integrations.s3.events import EventType, ObjectEvent
from atfs_sdk.integrations.s3.marker import SEALED, Marker, OutputInfo, compute_source_id
from atfs_sdk.integrations.s3.original import Original
from atfs_sdk.integrations.s3.output_store import Listing, OutputStore, StoredOutput
from atfs_sdk.integrations.s3.policy import Policy
from atfs_sdk.options import format_size
from atfs_sdk.photos.decode import survey_file
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.photos.limits import NO_LIMITS
from atfs_sdk.photos.sizes import Size
from atfs_sdk.report import Report

_MAX_COPY_BYTES = 5 * 2**30


@dataclass(frozen=True, kw_only=True)
class Writer:
    """`files` has one file for each size, or only `Unchanged`. `format` is the upload's own."""

    client: Any
    signing_key: bytes
    policy: Policy
    event: ObjectEvent
    original: Original
    content_hash: str
    format: str | None
    files: Sequence[Output | Unchanged]

    @property
    def reason(self) -> str | None:
        """Why the upload is not protected, if it is not."""
        first = self.files[0]
        return first.reason if isinstance(first, Unchanged | Cleaned) else None

    @property
    def reports(self) -> list[Report]:
        return [file.report for file in self.files if isinstance(file, Output) and file.report]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for report in self.reports for note in report.notes))

    def replace_upload(self) -> None:
        """The object keeps all its metadata and tags, of which there is no other copy."""
        (file,), head = self.files, self.original.head
        metadata = headers.encode_metadata(headers.get_user_metadata(head))
        marker = self._create_marker(file).encode(self.signing_key)
        if not headers.fit_metadata(metadata, marker)[1]:
            metadata |= marker
        parameters = self._get_parameters(self.event.bucket, self.event.key, metadata)
        self._write(file, parameters | {"IfMatch": head["ETag"]})

    def copy_upload(self, bucket: str, key: str) -> None:
        metadata = headers.encode_metadata(headers.get_user_metadata(self.original.head))
        self._copy(self._get_parameters(bucket, key, metadata))

    def publish(
        self, store: OutputStore, listing: Listing, sizes: Sequence[Size | None]
    ) -> tuple[list[StoredOutput], list[str]]:
        """Return the outputs and their notes. Every refusal comes before the first write."""
        planned = self._plan_outputs(store, listing.occupied_keys, sizes)
        entries = [
            replace(output.marker, keep="1").encode(self.signing_key) | output.info.encode()
            for _, output in planned
        ]
        listed = {
            name: value
            for name, value in headers.get_user_metadata(self.original.head).items()
            if name.lower() in self.policy.copy_metadata
        }
        metadata, dropped_names = headers.fit_metadata(
            headers.encode_metadata(listed), max(entries, key=lambda entry: len(str(entry)))
        )
        etags = {output.key: output.head["ETag"] for output in listing.outputs}
        written = []
        for file, output in planned:
            if dropped_names or isinstance(file, Cleaned):
                output = output._replace(marker=replace(output.marker, keep="1"))
            own_entries = output.marker.encode(self.signing_key) | output.info.encode()
            parameters = self._get_parameters(store.bucket, output.key, metadata | own_entries)
            etag = etags.get(output.key)
            self._write(file, parameters | ({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))
            written.append(output)
        notes = [f"The metadata entry {name!r} exceeds S3's 2 KB limit." for name in dropped_names]
        return written, self.notes + notes

    def _plan_outputs(
        self, store: OutputStore, occupied_keys: set[str], sizes: Sequence[Size | None]
    ) -> list[tuple[Output | Unchanged, StoredOutput]]:
        """Return one item for each key. Two sizes with the same box and format share a key."""
        if isinstance(self.files[0], Unchanged):
            if self.original.head["ContentLength"] > _MAX_COPY_BYTES:
                raise BadImage("It is not a photo, and S3 copies no more than 5 GB at once.")
            sizes = [None]
        planned, sizes_by_key = {}, defaultdict(list)
        for size, file in zip(sizes, self.files, strict=True):
            format, report, dimensions = None, None, (0, 0)
            if isinstance(file, Output):
                format, report, dimensions = file.format, file.report, read_dimensions(file)
            key = store.find_free_key(size, format, format != self.format, occupied_keys)
            sizes_by_key[key].append(format_size(size))
            marker = replace(self._create_marker(file), sizes=",".join(sizes_by_key[key]))
            info = OutputInfo(self.content_hash, self.original.read_time, *dimensions)
            planned[key] = (file, StoredOutput(key, {}, marker, info, report))
        return list(planned.values())

    def _create_marker(self, file: Output | Unchanged) -> Marker:
        fingerprint = ""
        if isinstance(file, Protected):
            fingerprint = file.report.fingerprint if file.report else SEALED
        return Marker(
            compute_source_id(self.event.bucket, self.event.key),
            *self.original.identity,
            fingerprint,
            details=self.original.details,
            sequencer=self.event.sequencer if self.event.event_type is EventType.CREATED else "",
        )

    def _get_parameters(self, bucket: str, key: str, metadata: dict[str, str]) -> dict[str, Any]:
        tags = self.original.tags
        if self.policy.output is not None:
            tags = {name: value for name, value in tags.items() if name in self.policy.copy_tags}
        same_bucket = bucket == self.event.bucket
        inherited = headers.get_inherited_parameters(
            self.original.head, tags, same_bucket=same_bucket
        )
        return inherited | {"Bucket": bucket, "Key": key, "Metadata": metadata}

    def _write(self, file: Output | Unchanged, parameters: dict[str, Any]) -> None:
        if isinstance(file, Unchanged):
            self._copy(parameters)
            return
        if file.format != self.format and (disposition := parameters.get("ContentDisposition")):
            extension = WRITABLE_FORMATS[file.format].extensions[0]
            parameters["ContentDisposition"] = headers.append_extension(disposition, extension)
        parameters |= {"Body": file.data, "ContentType": file.content_type}
        call_conditionally(self.client.put_object, **parameters)

    def _copy(self, parameters: dict[str, Any]) -> None:
        head: Head = self.original.head
        call_conditionally(
            self.client.copy_object,
            **parameters,
            **{name: head[name] for name in ["ContentEncoding"] if name in head},
            MetadataDirective="REPLACE",
            TaggingDirective="REPLACE",
            CopySource={"Bucket": self.event.bucket, "Key": self.event.key},
            CopySourceIfMatch=head["ETag"],
        )


def read_dimensions(file: Output) -> tuple[int, int]:
    """Return the width and height from the file's headers."""
    photo = survey_file(file.data, NO_LIMITS)
    return photo.width, photo.height
