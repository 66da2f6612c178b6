"""Parses a PNG's chunks. The decoder gets each frame as a still image without metadata."""

import struct
import zlib
from collections.abc import Iterator

from atfs_sdk.photos.containers import Container, Dropped, Placement, make_unsupported_error
from atfs_sdk.photos.limits import (
    MAX_CHUNKS,
    MAX_METADATA_BYTES,
    Limits,
    check_count,
    check_metadata,
)

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_CHUNKS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1}
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_TEXTS = {
    b"Author": "Author",
    b"Copyright": "Copyright",
    b"XML:com.adobe.xmp": "xmp",
    b"Raw profile type xmp": "xmp",
    b"Raw profile type exif": "exif",
    b"Raw profile type APP1": "exif",
}
_DISPLAY_HINT_CHUNKS = {b"bKGD", b"sBIT", b"hIST", b"sPLT"}  # for old displays: not worth a note


def parse_container(data: bytes, limits: Limits) -> Container:
    png = Container("PNG")
    shared_chunks: dict[bytes, bytes] = {}  # the chunks that every frame needs
    still: list[memoryview] = []
    frames: list[list[memoryview]] = []
    declared_count, parsed_keys = 0, set()
    for name, body, checksum, end in _iter_chunks(data):
        if name == b"CgBI":
            raise make_unsupported_error("Apple's CgBI variant of PNG")
        if name == b"IEND":
            png.classify_trailer(data, end)
        elif name in (b"IHDR", b"PLTE", b"tRNS", b"acTL"):
            if name.isupper() and zlib.crc32(body, zlib.crc32(name)) != checksum:
                raise ValueError(f"its {name.decode()} chunk has a wrong checksum")
            if not still:
                shared_chunks.setdefault(name, bytes(body[:768]))
        elif name == b"IDAT":
            if not still and frames:  # The still is the first frame too.
                frames[0] = still
            still.append(body)
        elif name == b"fcTL":
            png.placements.append(_read_placement(body))
            frames.append([])
            limits.check_frames(len(frames), 0)
        elif name == b"fdAT":
            if frames and frames[-1] is not still:
                frames[-1].append(body[4:])
        elif name not in _DISPLAY_HINT_CHUNKS:
            # Each key is decompressed once, so that a file cannot repeat a decompression bomb.
            key = bytes(body[:80]).partition(b"\0")[0] if name in _TEXT_CHUNKS else name
            if zlib.crc32(body, zlib.crc32(name)) != checksum:
                png.dropped.add(Dropped.UNREADABLE)
            elif key not in parsed_keys:
                parsed_keys.add(key)
                _read_metadata(png, name, key, body)
    if b"sRGB" not in png.png_color and not png.code_points:
        png.gamma = int.from_bytes(png.png_color.get(b"gAMA", b"")) / 100_000
        values = struct.iter_unpack(">I", png.png_color.get(b"cHRM", b""))
        png.chromaticities = tuple(value / 100_000 for (value,) in values)
    size: tuple[int, int] = struct.unpack_from(">II", shared_chunks.get(b"IHDR", b""))
    if b"acTL" in shared_chunks:
        declared_count, loop_count = struct.unpack_from(">II", shared_chunks.pop(b"acTL"))
    if declared_count:
        limits.check_frames(declared_count, 0)
        if not any(frame is still for frame in frames):
            png.dropped.add(Dropped.EXTRA_IMAGES)  # a still, for old viewers
        if len(frames) < declared_count or not all(frames[:declared_count]):
            raise EOFError("it lacks some of its frames")
        frames, png.placements, png.loop_count = (
            frames[:declared_count],
            png.placements[:declared_count],
            loop_count,
        )
    else:
        frames, png.placements = [still], []
    png.sizes = [size] * len(frames)
    limits.check_sizes(png.sizes)
    boxes = [placement.box for placement in png.placements] or [(0, 0, *size)]
    for (left, top, right, bottom), parts in zip(boxes, frames, strict=True):
        if not (left < right <= size[0] and top < bottom <= size[1]):
            raise ValueError("a frame lies outside the image")
        header = struct.pack(">II", right - left, bottom - top) + shared_chunks[b"IHDR"][8:]
        png.streams.append(_make_still(header, shared_chunks, parts))
    return png


def _iter_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview, int, int]]:
    """Yield each chunk's name, body, checksum and end offset. The last may be truncated."""
    if not data.startswith(_SIGNATURE):
        raise ValueError("its signature is wrong")
    view, offset, name, count = memoryview(data), len(_SIGNATURE), b"", 0
    while offset + 8 <= len(data) and name != b"IEND":
        count += 1
        check_count("chunks", count, MAX_CHUNKS)
        length, name = struct.unpack_from(">I4s", data, offset)
        start, offset = offset + 8, offset + 12 + length
        yield name, view[start : offset - 4], int.from_bytes(data[offset - 4 : offset]), offset


def _make_still(
    header: bytes, shared_chunks: dict[bytes, bytes], pixels: list[memoryview]
) -> bytes:
    def make_chunk(name: bytes, body: bytes) -> bytes:
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    start = [make_chunk(b"IHDR", header)]
    start += [
        make_chunk(name, shared_chunks[name])
        for name in (b"PLTE", b"tRNS")
        if name in shared_chunks
    ]
    length = sum(map(len, pixels)).to_bytes(4)
    unchecked = bytes(4)  # Pillow does not read the checksum of pixels.
    return b"".join(
        [_SIGNATURE, *start, length, b"IDAT", *pixels, unchecked, make_chunk(b"IEND", b"")]
    )


def _read_placement(body: memoryview) -> Placement:
    width, height, left, top, numerator, denominator, disposal, blend = struct.unpack_from(
        ">4x4I2H2B", body
    )
    box = (left, top, left + width, top + height)
    return Placement(box, 1000 * numerator / (denominator or 100), disposal, blend == 1)


def _read_metadata(png: Container, name: bytes, key: bytes, body: memoryview) -> None:
    try:
        if _COLOR_CHUNKS.get(name) == len(body):
            png.png_color[name] = bytes(body)
        elif name == b"cICP":
            png.code_points = struct.unpack_from("BB", body)
        elif name == b"iCCP":
            png.info["icc_profile"] = _decompress(bytes(body).partition(b"\0")[2][1:])
        elif name == b"eXIf":
            png.info["exif"] = bytes(body)
        elif name == b"pHYs":
            x, y, in_meters = struct.unpack_from(">IIB", body)
            if in_meters:
                png.info["dpi"] = (x * 0.0254, y * 0.0254)
        elif name in _TEXT_CHUNKS and key in _TEXTS:
            png.info.setdefault(_TEXTS[key], _read_text(name, key, bytes(body[len(key) + 1 :])))
        else:
            png.dropped.add(Dropped.CREDENTIALS if name == b"caBX" else Dropped.DETAILS)
    except (ValueError, IndexError, struct.error, zlib.error):
        png.dropped.add(Dropped.UNREADABLE)
    check_metadata(sum(len(value) for value in png.info.values()))


def _read_text(name: bytes, key: bytes, body: bytes) -> bytes:
    if name == b"iTXt":
        _language, _title, text = body[2:].split(b"\0", 2)
        text = _decompress(text) if body[0] else text
    else:
        text = _decompress(body[1:]) if name == b"zTXt" else body
    check_metadata(len(text))
    return parse_raw_profile(text) if key.startswith(b"Raw profile") else text


def parse_raw_profile(text: bytes) -> bytes:
    """Parse ImageMagick's text encoding of metadata: a name, a length, and hexadecimal digits."""
    _, _name, length, digits = text.split(b"\n", 3)
    return bytes.fromhex(digits.replace(b"\n", b"")[: 2 * int(length)].decode())


def _decompress(compressed: bytes) -> bytes:
    return zlib.decompressobj().decompress(compressed, MAX_METADATA_BYTES + 1)
