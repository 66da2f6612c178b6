"""A keyed hash inside each protected file, by which any adapter can tell that it is protected.

A seal is a line of text in a part of the file that decoders skip. Only the format's fixed ending
follows it. All its numbers are in hex.

Version 3 is `atfs-seal-3:LEVELS:QUALITY:ENCODED:FAKE:STEPS:GENERATOR:ATTACK:SERIAL:MAC`.
`SealTerms` describes the first seven fields. The serial distinguishes identical uploads where their
originals are stored, and is zero elsewhere. The MAC is the HMAC-SHA256 of every byte before it.

Version 2 is `atfs-seal-2:LEVELS:QUALITY:SERIAL:MAC`, with the same MAC under another key.

Version 1 is `atfs-seal-1:MAC`, with the HMAC of every byte before the seal.
"""

import hmac
import os
import re
import secrets
from collections.abc import Iterable
from typing import IO

from atfs_sdk.integrations.seals.terms import SealTerms
from atfs_sdk.photos.markers import TAIL_BYTES, append_marker, read_markers

_NO_SERIAL = b"0" * 32
_MAC_DIGITS = 64
_TERMS_2 = rb"2:(?:[0-9a-f]{2}:){2}"
_TERMS_3 = rb"3:(?:[0-9a-f]{2}:){4}[0-9a-f]{8}:(?:[0-9a-f]{16}:){2}"
_SEAL = re.compile(rb"atfs-seal-(?:1:|(?:%s|%s)[0-9a-f]{32}:)[0-9a-f]{64}" % (_TERMS_2, _TERMS_3))
_SERIAL = re.compile(rb"atfs-(?:seal-(?:%s|%s)|serial-1:)([0-9a-f]{32})" % (_TERMS_2, _TERMS_3))
_VERSION_1_TERMS = SealTerms(levels=6)


def derive_key(secret: str | bytes) -> bytes:
    """Return a key that reveals nothing about the secret's other uses."""
    return hmac.digest(os.fsencode(secret), b"atfs-sdk seal", "sha256")


def append_seal(
    data: bytes, format: str, key: bytes, terms: SealTerms, *, unique: bool = False
) -> bytes:
    """Return `data` with a seal. If `unique`, no other call gives the same bytes."""
    fields = (*terms[:5], terms.generator_id.encode(), terms.attack_id.encode())
    serial = _generate_serial() if unique else _NO_SERIAL
    start = b"atfs-seal-3:%02x:%02x:%02x:%02x:%08x:%s:%s:%s:" % (*fields, serial)
    blank = append_marker(data, format, start + b"0" * _MAC_DIGITS)
    signed = memoryview(blank)[: blank.rindex(start) + len(start)]
    mac = hmac.new(_derive_version_key(key, 3), signed, "sha256").hexdigest()
    return append_marker(data, format, start + mac.encode())


def append_serial(data: bytes, format: str) -> bytes:
    """Make a file's bytes unique without sealing it."""
    return append_marker(data, format, b"atfs-serial-1:" + _generate_serial())


def has_serial(data: bytes) -> bool:
    """Whether the file's last seal or serial marker makes its bytes unique."""
    serials = _SERIAL.findall(data[-TAIL_BYTES:])
    return bool(serials) and serials[-1] != _NO_SERIAL


def read_seal(file: IO[bytes], format: str, keys: Iterable[bytes]) -> SealTerms | None:
    """Return the seal's terms if one of `keys` sealed exactly this file, or else None."""
    file.seek(0, os.SEEK_END)
    tail_offset = max(file.tell() - TAIL_BYTES, 0)
    file.seek(tail_offset)
    tail = file.read()
    text = next(iter(read_markers(tail, format)), b"")
    # `read_markers` accepts a file without the format's terminator, which the MAC does not cover.
    if not _SEAL.fullmatch(text) or not tail.endswith(text + _get_suffix(format, text)):
        return None
    name, *fields, expected_mac = text.decode().split(":")
    version = int(name[-1])
    remaining = tail_offset + tail.rindex(text) + (len(text) - _MAC_DIGITS if version > 1 else 0)
    macs = [hmac.new(_derive_version_key(key, version), digestmod="sha256") for key in keys]
    file.seek(0)
    while block := file.read(min(remaining, 1 << 20)):
        remaining -= len(block)
        for mac in macs:
            mac.update(block)
    if not any(hmac.compare_digest(mac.hexdigest(), expected_mac) for mac in macs):
        return None
    return _parse_terms(version, fields)


def _parse_terms(version: int, fields: list[str]) -> SealTerms:
    if version == 1:
        return _VERSION_1_TERMS
    levels, quality = (int(field, 16) for field in fields[:2])
    if version == 2:
        return SealTerms(levels, quality, encoded_quality=quality)
    encoded_quality, is_fake, steps = (int(field, 16) for field in fields[2:5])
    return SealTerms(levels, quality, encoded_quality, bool(is_fake), steps, fields[5], fields[6])


def _generate_serial() -> bytes:
    return secrets.token_hex(len(_NO_SERIAL) // 2).encode()


def _derive_version_key(key: bytes, version: int) -> bytes:
    """Each version has its own key, so a MAC is valid in only one."""
    return key if version == 1 else hmac.digest(key, b"version %d" % version, "sha256")


def _get_suffix(format: str, text: bytes) -> bytes:
    """Return what follows `text` in a file whose last marker it is."""
    # `append_marker` keeps the last bytes of its input as the terminator.
    terminator = {"JPEG": b"\xff\xd9", "PNG": b"\0\0\0\0IEND\xaeB`\x82", "GIF": b";"}
    return append_marker(terminator.get(format, b""), format, text).rpartition(text)[2]
