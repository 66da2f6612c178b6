"""The record: an unsigned marker that says how an output was protected.

Version 1 is `atfs-record-1:SDK_VERSION:PRESET:FINGERPRINT:LEVELS`. Anyone can write one, so it
never exempts a photo from protection. A seal that follows it signs it.
"""

import re
from dataclasses import dataclass

from atfs_sdk.photos.markers import append_marker, read_markers

_RECORD = re.compile(rb"atfs-record-1:([\w.+!-]+):([\w.-]+):(\w+):(\d{1,3})")


@dataclass(frozen=True)
class Record:
    """`levels` is epsilon in 8-bit levels."""

    sdk_version: str
    preset: str
    fingerprint: str
    levels: int


def append_record(data: bytes, format: str, record: Record) -> bytes:
    """Return the file `data`, which the SDK wrote in `format`, with `record`."""
    fields = record.sdk_version, record.preset, record.fingerprint, str(record.levels)
    return append_marker(data, format, ":".join(["atfs-record-1", *fields]).encode())


def read_record(data: bytes, format: str) -> Record | None:
    """Return the record of a file, if any. `data` may be only its last `TAIL_BYTES`."""
    for marker in read_markers(data, format):
        if match := _RECORD.fullmatch(marker):
            sdk_version, preset, fingerprint, levels = map(bytes.decode, match.groups())
            return Record(sdk_version, preset, fingerprint, int(levels))
    return None


def has_seal(data: bytes, format: str) -> bool:
    """Whether a file carries a seal of any version, valid or not."""
    return any(marker.startswith(b"atfs-seal-") for marker in read_markers(data, format))


def is_marked_protected(data: bytes, format: str) -> bool:
    """Whether a file has a record or a seal. Neither is verified."""
    return read_record(data, format) is not None or has_seal(data, format)
