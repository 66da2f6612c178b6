"""The outputs of one upload's key: their names, and listing and deleting them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from atfs_sdk.errors import BadImage
from atfs_sdk.integrations.gate.filenames import SOURCE_ID_LENGTH, list_candidate_names
from atfs_sdk.integrations.s3 import bucket as s3
from atfs_sdk.integrations.s3.bucket import RESERVED_PREFIX, Head, Location
from atfs_sdk.integrations.s3.marker import Marker, OutputInfo
from atfs_sdk.integrations.s3.outcome import OutputDetails
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.photos.sizes import FULL_SIZE, Size
from atfs_sdk.report import Report

_MAX_KEY_BYTES = 1024
_MAX_LISTED_KEYS = 32
_LABEL_PATTERN = r"\.(\d+x\d+|q\d+)(-crop)?(-q\d+)?"
_EXTENSION_PATTERN = "|".join(
    re.escape(format.extensions[0]) for format in WRITABLE_FORMATS.values()
)
_MAX_SUFFIX_COUNT = 3  # a size's label, a hash and an extension


class StoredOutput(NamedTuple):
    """`head` is empty, and `report` is set, for an output that this job wrote."""

    key: str
    head: Head
    marker: Marker
    info: OutputInfo
    report: Report | None = None

    @property
    def size_texts(self) -> list[str]:
        return self.marker.sizes.split(",")

    def precedes(self, other: "StoredOutput") -> bool:
        """Whether this output's upload is known to be older than `other`'s."""
        if self.marker.time != other.marker.time:
            return self.marker.time < other.marker.time
        return 0 < self.info.read_time < other.info.read_time

    def describe(self) -> OutputDetails:
        width, height = self.info.width or None, self.info.height or None
        return OutputDetails(self.key, width, height, self.marker.fingerprint or None, self.report)


class Listing(NamedTuple):
    """The upload's outputs, and the keys that it could use but other objects occupy."""

    outputs: list[StoredOutput]
    occupied_keys: set[str]


class OutputStore:
    """The outputs of one upload's key. Their keys are `name` and a suffix."""

    def __init__(self, client: Any, location: Location, name: str, source_id: str) -> None:
        self._client, self.name, self._id = client, name, source_id
        self.bucket, self._prefix = location

    def find_free_key(
        self, size: Size | None, format: str | None, format_changed: bool, occupied_keys: set[str]
    ) -> str:
        if self.name.startswith(self._prefix + RESERVED_PREFIX):
            raise BadImage(f"Keys under {RESERVED_PREFIX} are reserved.")
        extension = WRITABLE_FORMATS[format].extensions[0] if format else ""
        label = _format_label(size)
        needs_extension = format_changed or bool(label)
        for key in list_candidate_names(self.name + label, self._id, extension, needs_extension):
            if len(key.encode()) >= _MAX_KEY_BYTES:
                raise BadImage(f"The output's key would be too long: {len(key.encode())} bytes.")
            if key not in occupied_keys:
                return key
        raise BadImage("Other objects occupy both of the keys that its output could have.")

    def list_outputs(self) -> Listing:
        """List every output, whatever sizes it was written for."""
        bucket, listing = self.bucket, Listing([], set())
        if len(self.name.encode()) >= _MAX_KEY_BYTES:
            return listing
        short_id = self._id[:SOURCE_ID_LENGTH]
        suffix = re.compile(rf"({_LABEL_PATTERN})?(\.{short_id})?({_EXTENSION_PATTERN})?")
        keys = s3.list_first_keys(self._client, bucket, self.name, _MAX_LISTED_KEYS)
        if keys is None:  # The name is a prefix of many other keys, as "1" is of "10" and "1/a".
            keys = [self.name, *s3.list_keys(self._client, bucket, f"{self.name}.", Delimiter="/")]
        for key in (key for key in keys if suffix.fullmatch(key, len(self.name))):
            if head := s3.call_or_none(self._client.head_object, Bucket=bucket, Key=key):
                marker = Marker.from_head(head)
                if marker and marker.source == self._id:
                    listing.outputs.append(StoredOutput(key, head, marker, OutputInfo.decode(head)))
                else:
                    listing.occupied_keys.add(key)
        return listing

    def delete(self, output: StoredOutput) -> None:
        target = {"Bucket": self.bucket, "Key": output.key}
        s3.call_conditionally(self._client.delete_object, **target, IfMatch=output.head["ETag"])


def get_keys(outputs: Iterable[StoredOutput]) -> list[str]:
    return [output.key for output in outputs]


def strip_suffixes(output_key: str) -> Iterator[str]:
    """Yield each `OutputStore.name` from which `output_key` could have been derived."""
    for count in range(_MAX_SUFFIX_COUNT + 1):
        yield output_key.rsplit(".", count)[0]


def _format_label(size: Size | None) -> str:
    """Return a suffix such as ".320x320" or ".200x100-crop-q80", without the format."""
    if size is None:
        return ""
    is_whole = min(size.width, size.height) >= FULL_SIZE.width and not size.crop
    parts = [] if is_whole else [f"{size.width}x{size.height}"]
    parts += ["crop"] if size.crop else []
    parts += [f"q{size.quality}"] if size.quality else []
    return "." + "-".join(parts) if parts else ""
