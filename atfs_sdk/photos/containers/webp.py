"""Parses a WebP's chunks for its size, frames and compression, and assembles animations."""

import struct

from atfs_sdk.photos.containers import Container, Dropped
from atfs_sdk.photos.limits import MAX_CHUNKS, NO_LIMITS, Limits, check_count, check_metadata

_METADATA = {b"ICCP": "icc_profile", b"EXIF": "exif", b"XMP ": "xmp"}
_ANIMATION_FLAG, _ALPHA_FLAG = 0x02, 0x10
_NO_BLENDING = b"\x02"


def parse_container(data: bytes, limits: Limits) -> Container:
    webp = Container("WEBP", streams=[data], lossless=True)
    end = min(8 + int.from_bytes(data[4:8], "little"), len(data))
    offset, count, frames = 12, 0, 0
    size: tuple[int, int] | None = None
    while offset + 8 <= end:
        count += 1
        check_count("chunks", count, MAX_CHUNKS)
        name, length = struct.unpack_from("<4sI", data, offset)
        offset += 8
        if name == b"ANMF":  # A frame's own chunks follow its header.
            frames, length = frames + 1, 16
            limits.check_frames(frames, 0)
        elif name == b"ANIM":
            (webp.loop_count,) = struct.unpack_from("<4xH", data, offset)
        elif name in (b"VP8X", b"VP8 ", b"VP8L"):
            size = size or _read_size(name, data[offset : offset + 10])
            webp.lossless &= name != b"VP8 "
        elif name in _METADATA:
            check_metadata(length)
            webp.info.setdefault(_METADATA[name], data[offset : offset + length])
        elif name != b"ALPH":
            webp.dropped.add(Dropped.CREDENTIALS if name == b"C2PA" else Dropped.DETAILS)
        offset += length + length % 2
    if size is None:
        raise EOFError("it holds no image")
    webp.classify_trailer(data, end)
    webp.sizes = [size] * max(frames, 1)
    return webp


def _read_size(name: bytes, header: bytes) -> tuple[int, int]:
    bits = int.from_bytes(header, "little")
    if name == b"VP8X":
        return (bits >> 32 & 0xFFFFFF) + 1, (bits >> 56 & 0xFFFFFF) + 1
    if name == b"VP8L":
        return (bits >> 8 & 0x3FFF) + 1, (bits >> 22 & 0x3FFF) + 1
    return bits >> 48 & 0x3FFF, bits >> 64 & 0x3FFF


def join_stills(stills: list[bytes], durations: list[int], loop_count: int) -> bytes:
    """Return an animation whose frames are `stills`, which Pillow wrote at one size.

    The first still supplies the metadata. `durations` are in milliseconds.
    """
    frames = [_split_chunks(still) for still in stills]
    first = frames[0]
    width, height = parse_container(stills[0], NO_LIMITS).sizes[0]
    size = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    flags = (first[b"VP8X"][8] if b"VP8X" in first else 0) | _ANIMATION_FLAG | _ALPHA_FLAG
    chunks = [
        _make_chunk(b"VP8X", flags.to_bytes(4, "little") + size),
        first.get(b"ICCP", b""),
        _make_chunk(b"ANIM", struct.pack("<4xH", loop_count)),
    ]
    for frame, duration in zip(frames, durations, strict=True):
        timing = min(duration, 2**24 - 1).to_bytes(3, "little")
        pixels = b"".join(frame.get(name, b"") for name in (b"ALPH", b"VP8 ", b"VP8L"))
        chunks.append(_make_chunk(b"ANMF", bytes(6) + size + timing + _NO_BLENDING + pixels))
    chunks += [first.get(name, b"") for name in (b"EXIF", b"XMP ")]
    return _make_chunk(b"RIFF", b"".join([b"WEBP", *chunks]))


def _split_chunks(data: bytes) -> dict[bytes, bytes]:
    """Return each top-level chunk by its name, with its header and padding."""
    offset, chunks = 12, {}
    while offset < len(data):
        name, length = struct.unpack_from("<4sI", data, offset)
        chunks[name] = data[offset : offset + 8 + length + length % 2]
        offset += len(chunks[name])
    return chunks


def _make_chunk(name: bytes, body: bytes) -> bytes:
    return name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)
