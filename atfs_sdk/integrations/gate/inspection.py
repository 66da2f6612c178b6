"""Reads what a file says about its own protection, and verifies its seal."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Literal

from atfs_sdk.integrations.gate import Gate, Secret
from atfs_sdk.integrations.seals.signing import read_seal
from atfs_sdk.photos.formats import HEAD_BYTES, identify_format
from atfs_sdk.photos.limits import File, open_seekable
from atfs_sdk.photos.markers import TAIL_BYTES
from atfs_sdk.photos.record import has_seal, read_record

SealStatus = Literal["valid", "invalid", "unchecked", "absent"]


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """A file's record and the status of its seal.

    Attributes:
        sdk_version, preset, fingerprint: From the record. None for a file with only a seal.
        levels: Epsilon in 8-bit levels, from a valid seal or else from the record.
        epsilon: `levels / 255`.
        sealed: Whether a valid seal vouches for the whole file. If not, the rest is only a claim.
        seal: "invalid" if the file was changed or another secret sealed it, and "unchecked" if
            no secret was given.
    """

    format: str
    sdk_version: str | None
    preset: str | None
    fingerprint: str | None
    epsilon: float | None
    levels: int | None
    sealed: bool
    seal: SealStatus


def inspect_file(photo: File, *, secret: Secret | None = None) -> Inspection | None:
    """Return what `photo` says about its protection, or None if it has no record and no seal.

    Args:
        photo: Bytes, a path or a file object. No pixel is decoded.
        secret: The secret or secrets that may have sealed it. The default is `ATFS_SECRET`.

    Raises:
        BadImage: `photo` cannot be read.
    """
    gate = Gate(secret=secret)
    with open_seekable(photo) as file:
        return inspect_with_keys(file, gate.keys if gate.has_secret else [])


def inspect_with_keys(file: IO[bytes], keys: Sequence[bytes]) -> Inspection | None:
    """As `inspect_file`, for a seekable `file` and the derived `keys` of a `Gate`."""
    file.seek(0)
    format = identify_format(file.read(HEAD_BYTES))
    if format is None:
        return None
    file.seek(0, io.SEEK_END)
    file.seek(max(file.tell() - TAIL_BYTES, 0))
    tail = file.read()
    record = read_record(tail, format)
    levels = record.levels if record else None
    status: SealStatus = "unchecked" if has_seal(tail, format) else "absent"
    if status == "absent" and record is None:
        return None
    if status == "unchecked" and keys:
        terms = read_seal(file, format, keys)
        status, levels = ("invalid", levels) if terms is None else ("valid", terms.levels)
    return Inspection(
        format=format,
        sdk_version=record.sdk_version if record else None,
        preset=record.preset if record else None,
        fingerprint=record.fingerprint if record else None,
        epsilon=None if levels is None else levels / 255,
        levels=levels,
        sealed=status == "valid",
        seal=status,
    )
