"""Parses a GIF's blocks. The decoder gets each frame as a still image of its own.

Pillow's own compositing loses frames and transparency after some disposal methods.
"""

import struct

from atfs_sdk.photos.containers import Container, Disposal, Dropped, Placement
from atfs_sdk.photos.limits import MAX_BLOCKS, Limits, check_count, check_metadata

_GRAPHIC_CONTROL = b"!\xf9\x04"
_LOOP_EXTENSIONS = (b"!\xff\x0bNETSCAPE2.0\x03\x01", b"!\xff\x0bANIMEXTS1.0\x03\x01")
_XMP = b"!\xff\x0bXMP DataXMP"
_ICC = b"!\xff\x0bICCRGBG1012"
# Some encoders write 4 for 3, and browsers accept that.
_DISPOSALS = {2: Disposal.CLEAR, 3: Disposal.RESTORE, 4: Disposal.RESTORE}
_TRANSPARENT_PIXEL = b"GIF89a\1\0\1\0\0\0\0!\xf9\4\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;"


def parse_container(data: bytes, limits: Limits) -> Container:
    gif = Container("GIF", loop_count=1)
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    offset, step_count, control = 13 + _count_palette_bytes(flags), 0, bytes(4)
    screen = data[10:offset]  # The screen descriptor after its size, and the global palette.
    while (block_type := data[offset : offset + 1]) not in (b";", b""):
        start, step_count = offset, step_count + 10  # A block costs as much as ten sub-blocks.
        check_count("blocks", step_count, MAX_BLOCKS)
        if block_type == b",":
            left, top, frame_width, frame_height, flags = struct.unpack_from(
                "<4HB", data, offset + 1
            )
            box = (left, top, left + frame_width, top + frame_height)
            width, height = max(width, box[2]), max(height, box[3])  # A frame may enlarge it.
            frame_count = len(gif.streams) + 1
            limits.check_frames(frame_count, frame_count * width * height)
            offset += 11 + _count_palette_bytes(flags)
        elif block_type == b"!":
            offset += 2
        else:
            offset += 1
            continue
        while offset < len(data) and data[offset] and step_count <= MAX_BLOCKS:
            offset, step_count = offset + data[offset] + 1, step_count + 1
        check_count("blocks", step_count, MAX_BLOCKS)
        offset += 1
        if offset > len(data):
            raise EOFError("it ends inside a block")
        if block_type == b",":
            control_flags, centiseconds = struct.unpack_from("<BH", control)
            disposal = _DISPOSALS.get(control_flags >> 2 & 7, Disposal.KEEP)
            gif.placements.append(Placement(box, 10 * centiseconds, disposal, blends=True))
            still = _make_still(screen, control, data[start:offset])
            gif.streams.append(still if frame_width and frame_height else _TRANSPARENT_PIXEL)
            control = bytes(4)
        elif data.startswith(_GRAPHIC_CONTROL, start):
            control = data[start + 3 : start + 7]
        else:
            _read_extension(gif, data[start:offset])
    if not gif.streams:
        raise EOFError("it holds no frame")
    gif.classify_trailer(data, offset + 1)
    if [placement.box for placement in gif.placements] == [(0, 0, width, height)]:
        gif.placements = []  # A still image needs no compositing.
    gif.sizes = [(width, height)] * len(gif.streams)
    return gif


def _make_still(screen: bytes, control: bytes, frame: bytes) -> bytes:
    """Return a GIF with only `frame`, at the origin of a screen of the same size."""
    transparency = _GRAPHIC_CONTROL + bytes([control[0] & 1, 0, 0, control[3], 0])
    return b"".join([b"GIF89a", frame[5:9], screen, transparency, b",\0\0\0\0", frame[5:], b";"])


def _count_palette_bytes(flags: int) -> int:
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0


def _read_extension(gif: Container, block: bytes) -> None:
    if block.startswith(_LOOP_EXTENSIONS):  # It counts repeats, with 0 for an endless loop.
        repeat_count = int.from_bytes(block[16:18], "little")
        gif.loop_count = repeat_count and repeat_count + 1
    elif block.startswith(_XMP):  # The packet is stored whole, before a ramp of 258 bytes.
        check_metadata(len(block))
        gif.info["xmp"] = block[len(_XMP) : -258]
    elif block.startswith(_ICC):
        check_metadata(len(block))
        offset, parts = len(_ICC), []
        while offset < len(block):
            parts.append(block[offset + 1 : offset + 1 + block[offset]])
            offset += block[offset] + 1
        gif.info["icc_profile"] = b"".join(parts)
    else:
        gif.dropped.add(Dropped.CREDENTIALS if b"C2PA" in block[:14] else Dropped.DETAILS)
