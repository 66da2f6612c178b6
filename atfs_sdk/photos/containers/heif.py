"""Parses a HEIC or AVIF for what their decoders do not expose: crop, color and loop count."""

import math
import struct
from collections import defaultdict
from typing import NamedTuple

from atfs_sdk.photos.containers import (
    Box,
    Container,
    Dropped,
    av1,
    avif_streams,
    make_unsupported_error,
)
from atfs_sdk.photos.formats import identify_format
from atfs_sdk.photos.limits import MAX_BOXES, Limits, check_count

# Boxes that hold others, with the bytes that come before those.
_PARENTS = {
    **dict.fromkeys([b"iprp", b"ipco", b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl"], 0),
    **{b"meta": 4, b"iref": 4, b"iinf": 6, b"stsd": 8, b"av01": 78},
}
_MAX_DEPTH = 8
_TO_ASCII = bytes(range(128)) + b"?" * 128
_SEQUENCE_BRANDS = (b"msf1", b"hevc", b"hevx")
_C2PA = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_PROPERTIES = b"/meta/iprp/ipco/"
_SAMPLE = b"/moov/trak/mdia/minf/stbl/stsd/av01/"


class _BoxSpan(NamedTuple):
    """A box's path, and the byte range of its body."""

    path: bytes
    start: int
    end: int


def parse_container(data: bytes, limits: Limits) -> Container:
    """Parse `data`. The caller fills in `sizes` from the decoder."""
    heif = Container("AVIF" if identify_format(data) == "AVIF" else "HEIF", streams=[data])
    boxes, view = _find_boxes(data), memoryview(data)
    bodies = _group_bodies(view, boxes)
    brands = b"".join(bytes(body[:256]) for body in bodies[b"/ftyp"])
    if heif.format == "HEIF" and (bodies[b"/moov"] or any(b in brands for b in _SEQUENCE_BRANDS)):
        raise make_unsupported_error("animated HEIC")

    by_item = _read_item_properties(boxes, bodies)
    if heif.format == "HEIF":
        heif.streams = [_sanitize_names(data, boxes)]
        # libheif holds each tile to its stated size, but a grid may have more than it shows.
        coded = (
            item_boxes
            for item_boxes in by_item.values()
            if any(b.path.endswith(b"hvcC") for b in item_boxes)
        )
        heif.coded_pixels = sum(_get_declared_pixels(data, item_boxes) for item_boxes in coded)
    else:  # libavif decodes either the items or the tracks.
        tracks = (
            avif_streams.iter_samples(view, _group_bodies(view, track))
            for track in _group_tracks(boxes)
        )
        items = avif_streams.iter_items(view, bodies, limits)
        heif.coded_pixels = max(av1.count_coded_pixels(items), av1.count_coded_pixels(tracks))

    # A crop can make a huge image look small.
    heif.extra_pixels = _get_declared_pixels(data, boxes)
    primary = [int.from_bytes(body[4:8]) for body in bodies[b"/meta/pitm"][:1]]
    properties = [box for item in primary for box in by_item[item]]
    properties += [box for box in boxes if box.path.startswith(_SAMPLE)]
    for box in reversed(properties):
        body = view[box.start : box.end]
        if box.path.endswith(b"colr") and bytes(body[:4]) == b"nclx":
            heif.code_points = struct.unpack_from(">4xHH", body)
        elif box.path.endswith(b"clap"):
            heif.info["clap"] = struct.unpack_from(">4IiIiI", body)
    if bodies[b"/moov"]:
        heif.loop_count = _get_loop_count(
            bodies[b"/moov/trak/tkhd"], bodies[b"/moov/trak/edts/elst"]
        )

    if any(body[:16] == _C2PA for body in bodies[b"/uuid"]):
        heif.dropped.add(Dropped.CREDENTIALS)
    if bodies[b"/meta/iref/thmb"] or any(b"tmap" in bytes(b) for b in bodies[b"/meta/iinf"]):
        heif.dropped.add(Dropped.EXTRA_IMAGES)
    if bodies[b"/mpvd"]:
        heif.dropped.add(Dropped.VIDEO)
    heif.classify_trailer(data, max((box.end for box in boxes), default=0))
    return heif


def get_clean_aperture(clap: tuple[int, ...], size: tuple[int, int]) -> Box:
    """Return the crop box for `clap`, which gives a size and an offset from the center."""
    if 0 in clap[1::2]:
        raise ValueError("its crop divides by zero")
    width, height, x, y = (clap[offset] / clap[offset + 1] for offset in range(0, 8, 2))
    left = math.floor((size[0] - width) / 2 + x)
    top = math.floor((size[1] - height) / 2 + y)
    right, bottom = min(left + round(width), size[0]), min(top + round(height), size[1])
    if right <= max(left, 0) or bottom <= max(top, 0):
        raise ValueError("its crop lies outside the image")
    return max(left, 0), max(top, 0), right, bottom


def set_loop_count(avif: bytes, loop_count: int) -> bytes:
    """Set the `loop_count` of an animation that Pillow wrote, which loops endlessly."""
    data, boxes = bytearray(avif), _find_boxes(avif)
    lists = [box for box in boxes if box.path.endswith(b"/elst")]
    loop_duration = int.from_bytes(avif[lists[0].start + 8 : lists[0].start + 16])
    for box in lists:
        data[box.start + 3] = loop_count > 1
    for box in boxes:  # libavif writes version 1 of these, with times of 8 bytes.
        if offset := {b"/moov/mvhd": 24, b"/moov/trak/tkhd": 28}.get(box.path):
            struct.pack_into(">Q", data, box.start + offset, loop_duration * loop_count)
    return bytes(data)


def _sanitize_names(data: bytes, boxes: list[_BoxSpan]) -> bytes:
    """Replace non-ASCII bytes in item types, on which pi-heif crashes the process."""
    patched = None
    for box in boxes:
        if box.path.endswith(b"/infe"):
            start = box.start + (10 if data[box.start : box.start + 1] == b"\3" else 8)
        elif box.path.endswith(b"/auxC"):  # Numbers follow its name.
            start = box.start + 4
            box = box._replace(end=start + len(data[start : box.end].partition(b"\0")[0]))
        else:
            continue
        if not (text := data[start : box.end]).isascii():
            patched = patched or bytearray(data)
            patched[start : box.end] = text.translate(_TO_ASCII)
    return bytes(patched) if patched else data


def _find_boxes(data: bytes) -> list[_BoxSpan]:
    boxes: list[_BoxSpan] = []

    def walk(parent: bytes, offset: int, end: int, depth: int) -> None:
        while offset + 8 <= end:
            size, name = struct.unpack_from(">I4s", data, offset)
            start = offset + 8
            if size == 1:
                size, start = int.from_bytes(data[start : start + 8]), start + 8
            stop = offset + size if size else end
            if not start <= stop <= end or (name == b"ftyp" and offset):  # not a box of this file
                return
            boxes.append(_BoxSpan(parent + b"/" + name, start, stop))
            check_count("boxes", len(boxes), MAX_BOXES)
            if name in _PARENTS and depth < _MAX_DEPTH:
                longer_count = 2 * (name == b"iinf" and data[start : start + 1] != b"\0")
                walk(boxes[-1].path, start + _PARENTS[name] + longer_count, stop, depth + 1)
            offset = stop

    walk(b"", 0, len(data), 0)
    return boxes


def _group_bodies(file: memoryview, boxes: list[_BoxSpan]) -> dict[bytes, list[memoryview]]:
    bodies = defaultdict(list)
    for box in boxes:
        bodies[box.path].append(file[box.start : box.end])
    return bodies


def _group_tracks(boxes: list[_BoxSpan]) -> list[list[_BoxSpan]]:
    """Return the boxes of each track."""
    tracks: list[list[_BoxSpan]] = []
    for box in boxes:
        if box.path == b"/moov/trak":
            tracks.append([])
        elif tracks and box.path.startswith(b"/moov/trak/"):
            tracks[-1].append(box)
    return tracks


def _read_item_properties(
    boxes: list[_BoxSpan], bodies: dict[bytes, list[memoryview]]
) -> dict[int, list[_BoxSpan]]:
    listed = [box for box in boxes if box.path[:-4] == _PROPERTIES]
    properties: dict[int, list[_BoxSpan]] = defaultdict(list)
    items = all_links = 0
    for body in bodies[b"/meta/iprp/ipma"]:
        version, flags, count = struct.unpack_from(">B2xBI", body)
        item, link = struct.Struct(">IB" if version else ">HB"), "H" if flags & 1 else "B"
        link_bytes, offset = struct.calcsize(link), 8
        items += count
        check_count("items", items, MAX_BOXES)
        for _ in range(count):
            name, links = item.unpack_from(body, offset)
            all_links += links
            check_count("properties of items", all_links, 10 * MAX_BOXES)
            numbers = struct.unpack_from(f">{links}{link}", body, offset + item.size)
            # The top bit of a link says whether it is essential.
            indices = [number % (1 << 8 * link_bytes - 1) for number in numbers]
            properties[name] += [listed[index - 1] for index in indices if 0 < index <= len(listed)]
            offset += item.size + links * link_bytes
    return properties


def _get_declared_pixels(data: bytes, properties: list[_BoxSpan]) -> int:
    """Return the largest pixel count that the `ispe` boxes in `properties` declare."""
    sizes = (box.start for box in properties if box.path == _PROPERTIES + b"ispe")
    return max(
        (math.prod(struct.unpack_from(">4xII", data, offset)) for offset in sizes), default=0
    )


def _get_loop_count(headers: list[memoryview], edit_lists: list[memoryview]) -> int:
    """An edit list repeats until the track ends. Without one, browsers loop endlessly."""
    if not headers or not edit_lists:
        return 0
    version, repeats = struct.unpack_from("B2xB", edit_lists[0])
    if not repeats & 1:
        return 1
    (loop_duration,) = struct.unpack_from(">8xQ" if version else ">8xI", edit_lists[0])
    (total_duration,) = struct.unpack_from(
        ">28xQ" if bytes(headers[0][:1]) == b"\1" else ">20xI", headers[0]
    )
    return (
        0
        if not loop_duration or total_duration in (2**32 - 1, 2**64 - 1)
        else -(-total_duration // loop_duration)
    )
