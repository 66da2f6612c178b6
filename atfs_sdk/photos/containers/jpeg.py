"""Parses a JPEG's segments. The decoder gets no metadata, so none can make it fail."""

import math
import re
import struct
from collections.abc import Iterator

from atfs_sdk.photos.containers import Container, Dropped, make_unsupported_error
from atfs_sdk.photos.limits import MAX_SCANS, MAX_SEGMENTS, Limits, check_count, check_metadata
from atfs_sdk.photos.xmp import EXTENSION_SIGNATURE

END = b"\xff\xd9"

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_SCAN, _END, _COMMENT, _DNL, _DRI = 0xDA, 0xD9, 0xFE, 0xDC, 0xDD
_RESTART_MARKERS = [bytes([0xFF, code]) for code in range(0xD0, 0xD8)]
_TABLES = {0xC4, 0xCC, 0xDB, _DRI}
_FRAMES = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA}
_PROGRESSIVE, _ARITHMETIC, _LOSSLESS = {0xC2, 0xCA}, {0xC9, 0xCA}, 0xC3
_UNSUPPORTED = {
    **dict.fromkeys([0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE], "hierarchical JPEG"),
    0xCB: "lossless JPEG with arithmetic coding",
    0xF7: "JPEG-LS",
}
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
# It marks the pixels as YCbCr. The file's own may have a version that libjpeg warns of.
_JFIF_SEGMENT = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_ICC = b"ICC_PROFILE\0"
# Seconds that one scan can take for each megapixel of one component, however few bytes it has.
_SCAN_SECONDS, _ARITHMETIC_SCAN_SECONDS = 0.002, 0.03


def parse_container(data: bytes, limits: Limits) -> Container:
    jpeg = Container("JPEG", has_end=False)
    view = memoryview(data)
    stream_parts: list[bytes | bytearray | memoryview] = [view[:2]]
    profile_parts, xmp_segments = {}, []
    frame_header = bytearray()
    frame = components = scans = 0
    seconds_per_megapixel = 0.0
    missing: set[tuple[int, int]] = set()  # coefficients, by component, that lack their last bit
    for marker, start, body, end in _iter_segments(data):
        is_metadata = 0xE0 <= marker <= 0xEF or marker == _COMMENT
        if marker == _END:
            jpeg.has_end = True
            jpeg.classify_trailer(data, end)
            stream_parts.append(view[start:end])
        elif is_metadata:
            if _defines_color_space(marker, body):
                stream_parts.append(_JFIF_SEGMENT if marker == 0xE0 else view[start:end])
            if body.startswith(_ICC) and len(body) > 14:
                profile_parts[body[12]] = body[14:]
            elif body.startswith(EXTENSION_SIGNATURE):
                xmp_segments.append(body)
            else:
                _read_metadata(jpeg, marker, body)
        elif marker == _DNL and scans == 1 and len(body) == 2:
            # libjpeg ignores this segment, so its height replaces the frame header's placeholder.
            frame_header[5:7] = body
            jpeg.sizes = [(jpeg.sizes[0][0], int.from_bytes(body))]
        elif scans and not missing:  # The image is whole, so the decoder needs no more.
            if jpeg.in_one_scan or marker not in (_SCAN, *_TABLES):
                jpeg.classify_trailer(data, start)
                break
            scans += marker == _SCAN
            check_count("scans", scans, MAX_SCANS)
        elif marker in _UNSUPPORTED:
            raise make_unsupported_error(_UNSUPPORTED[marker])
        elif marker in _FRAMES and not frame:
            frame, components = marker, _read_frame_header(jpeg, body)
            missing = {(name, k) for name in body[6::3][:components] for k in range(64)}
            stream_parts.append(frame_header := bytearray(view[start:end]))
        elif marker == _SCAN and frame and len(body) >= 6:
            scans += 1
            check_count("scans", scans, MAX_SCANS)
            names, (first, last, bits) = body[1:-3:2], body[-3:]
            if frame not in _PROGRESSIVE:
                jpeg.in_one_scan = len(names) == components
                missing = set() if jpeg.in_one_scan else {m for m in missing if m[0] not in names}
            elif not bits & 15:
                missing = {m for m in missing if not (m[0] in names and first <= m[1] <= last)}
            rate = _ARITHMETIC_SCAN_SECONDS if frame in _ARITHMETIC else _SCAN_SECONDS
            seconds_per_megapixel += rate * len(names)
            header_end = start + 4 + len(body)
            is_sequential = frame not in (*_PROGRESSIVE, _LOSSLESS)
            # A sequential scan's last three parameters are fixed. libjpeg warns of other values.
            parameters = b"\0\x3f\0" if is_sequential else body[-3:]
            stream_parts += [view[start : header_end - 3], parameters, view[header_end:end]]
        elif marker in _TABLES:
            stream_parts.append(view[start:end])
    if not scans or (missing and not jpeg.has_end):
        raise EOFError("it ends before its image does")
    width, height = jpeg.sizes[0]
    if not height:
        raise make_unsupported_error("JPEG of height 0 that has no DNL segment")
    limits.check_sizes(jpeg.sizes)
    jpeg.extra_seconds = seconds_per_megapixel * width * height / 1e6
    jpeg.progressive = frame in _PROGRESSIVE
    if not jpeg.in_one_scan:
        jpeg.coefficient_bytes = 2 * components * width * height
    jpeg.info["extended_xmp"] = join_extended_xmp(xmp_segments, jpeg.info.get("xmp", b""))
    if profile_parts:
        jpeg.info["icc_profile"] = b"".join(part for _, part in sorted(profile_parts.items()))
    check_metadata(sum(len(value) for value in jpeg.info.values()))
    jpeg.scalable = frame != _LOSSLESS
    jpeg.in_one_scan &= frame not in _ARITHMETIC
    jpeg.streams = [b"".join(stream_parts)]
    return jpeg


def join_extended_xmp(segments: list[bytes], main_packet: bytes) -> bytes:
    """Return the extended XMP packet in the bodies of `segments`, or nothing."""
    # After the signature come a GUID, the total length, this part's offset, and its data.
    prefix = EXTENSION_SIGNATURE
    parts = sorted(body.removeprefix(prefix) for body in segments if body.startswith(prefix))
    if not parts:
        return b""
    named = re.search(rb"HasExtendedXMP\W{1,4}(\w{32})", main_packet)
    guid = named[1] if named else parts[0][:32]  # A part with another GUID is stale.
    return b"".join(part[40:] for part in parts if part.startswith(guid))


def has_missing_restart_markers(stream: bytes) -> bool:
    """Whether a scan of the decodable JPEG `stream` has fewer restart intervals than it needs."""
    width = height = interval = 0
    factors: dict[int, tuple[int, int]] = {}  # the sampling factors, by component
    for marker, start, body, end in _iter_segments(stream):
        if marker in _FRAMES:
            height, width = struct.unpack_from(">xHH", body)
            factors = {body[i]: divmod(body[i + 1], 16) for i in range(6, 6 + 3 * body[5], 3)}
        elif marker == _DRI:
            interval = int.from_bytes(body)
        elif marker == _SCAN and interval:
            max_x, max_y = map(max, zip(*factors.values(), strict=True))
            x, y = factors[body[1]] if body[0] == 1 else (1, 1)
            unit_count = math.ceil(width * x / (8 * max_x)) * math.ceil(height * y / (8 * max_y))
            interval_count = 1 + sum(stream.count(code, start, end) for code in _RESTART_MARKERS)
            if interval_count * interval < unit_count:
                return True
    return False


def _iter_segments(data: bytes) -> Iterator[tuple[int, int, bytes, int]]:
    """Yield each marker with its start, body and end. A scan's end includes its coded data."""
    match, count = _MARKER.search(data, 2), 0
    while match:
        count += 1
        check_count("segments", count, MAX_SEGMENTS)
        marker, start = match[0][1], match.start()
        if marker == _END:
            yield marker, start, b"", start + 2
            return
        end = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        if end > len(data):
            return
        body, match = data[start + 4 : end], _MARKER.search(data, end)
        if marker == _SCAN:
            end = match.start() if match else len(data) - data.endswith(b"\xff")
        yield marker, start, body, end


def _read_frame_header(jpeg: Container, body: bytes) -> int:
    bits, height, width, components = struct.unpack_from(">BHHB", body)
    if bits != 8:
        raise make_unsupported_error(f"{bits}-bit JPEG")
    if components not in (1, 3, 4):
        raise make_unsupported_error(f"JPEG with {components} channels")
    jpeg.sizes = [(width, height)]
    return int(components)


def _defines_color_space(marker: int, body: bytes) -> bool:
    signature = {0xE0: b"JFIF\0", 0xEE: b"Adobe"}.get(marker)
    return signature is not None and body.startswith(signature) and len(body) >= 12


def _read_metadata(jpeg: Container, marker: int, body: bytes) -> None:
    if _defines_color_space(marker, body):
        if marker == 0xE0 and body[7] in (1, 2):  # dots to the inch, or to the centimeter
            inch = 1 if body[7] == 1 else 2.54
            jpeg.info["dpi"] = tuple(dots * inch for dots in struct.unpack_from(">HH", body, 8))
    elif body.startswith(b"Exif\0"):
        jpeg.info.setdefault("exif", body[6:])
    elif body.startswith(_XMP):
        jpeg.info.setdefault("xmp", body[len(_XMP) :])
    elif marker == 0xED and (offset := body.find(b"8BIM\x04\x04\0\0")) >= 0:
        jpeg.info.setdefault("iptc", body[offset + 12 :])
    elif marker == 0xEB and b"c2pa" in body[:100]:
        jpeg.dropped.add(Dropped.CREDENTIALS)
    elif body.startswith((b"MPF\0", b"JFXX\0")):
        jpeg.dropped.add(Dropped.EXTRA_IMAGES)
    else:
        jpeg.dropped.add(Dropped.DETAILS)
