"""The metadata entries that tie an output to the upload it came from."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

FORMAT_VERSION = "2"
ENTRY = "atfs"
INFO_ENTRY = "atfs-output"
SEALED = "sealed"  # the fingerprint of an upload that another adapter had protected
FULL_SIZE_TEXT = "full"

_VERSION_1_FIELDS = ("source", "etag", "object_version", "time", "fingerprint", "signature")


def compute_source_id(bucket: str, key: str) -> str:
    return hashlib.sha256(f"{bucket}/{key}".encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Marker:
    """What an output records about its upload. Version 1 has the fields up to `signature`.

    Attributes:
        source: A hash of the upload's bucket and key.
        etag, object_version, time: The upload's.
        fingerprint: Empty if the output is not protected: it is no photo, or a hook skipped it.
        details: A hash of the upload's headers, metadata and tags.
        sizes: The sizes that this output serves, with commas between them.
        sequencer: That of the event which prompted the work, if it had one.
        keep: Not empty if the upload must outlive `delete_originals`.
    """

    source: str
    etag: str
    object_version: str
    time: str
    fingerprint: str
    signature: str = ""
    details: str = ""
    sizes: str = FULL_SIZE_TEXT
    sequencer: str = ""
    keep: str = ""
    v: str = FORMAT_VERSION

    def encode(self, key: bytes) -> dict[str, str]:
        signed = replace(self, signature=self._compute_signature(key))
        return {ENTRY: urlencode({"v": self.v} | asdict(signed), safe=":,")}

    def is_signed(self, keys: Iterable[bytes]) -> bool:
        """Whether one of `keys` signed this marker. In place, an uploader can forge one."""
        actual = self.signature.encode()
        return any(
            hmac.compare_digest(actual, self._compute_signature(key).encode()) for key in keys
        )

    def _compute_signature(self, key: bytes) -> str:
        fields = asdict(replace(self, signature=""))
        if self.v == "1":
            fields = {name: fields[name] for name in _VERSION_1_FIELDS}
        return hmac.digest(key, urlencode(fields).encode(), "sha256")[:16].hex()

    @classmethod
    def from_head(cls, head: Mapping[str, Any]) -> "Marker | None":
        stored = dict(parse_qsl(head["Metadata"].get(ENTRY, ""), keep_blank_values=True))
        try:
            return cls(**stored) if stored.get("v") in ("1", FORMAT_VERSION) else None
        except TypeError:
            return None


@dataclass(frozen=True)
class OutputInfo:
    """An output's second metadata entry, version 1. A field is empty or 0 where it is unknown.

    It is separate from the marker, so that handlers of two releases can share an output location.

    Attributes:
        content_hash: A hash of the upload's bytes.
        read_time: When the upload was current, in microseconds by the handler's clock. It orders
            uploads within one second, which S3's own times cannot.
    """

    content_hash: str = ""
    read_time: int = 0
    width: int = 0
    height: int = 0

    def encode(self) -> dict[str, str]:
        return {INFO_ENTRY: urlencode({"v": 1} | asdict(self))}

    @classmethod
    def decode(cls, head: Mapping[str, Any]) -> "OutputInfo":
        stored = dict(parse_qsl(head["Metadata"].get(INFO_ENTRY, ""), keep_blank_values=True))
        try:
            numbers = (int(stored[name]) for name in ("read_time", "width", "height"))
            return cls(stored["content_hash"], *numbers)
        except (KeyError, ValueError):
            return cls()
