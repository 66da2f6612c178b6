"""Finding the AV1 streams in an AVIF: one for each item, and one for each track."""

import struct
from collections.abc import Iterator, Mapping
from itertools import chain, repeat

from atfs_sdk.photos.limits import MAX_AV1_UNITS, MAX_BOXES, Limits, check_count

Bodies = Mapping[bytes, list[memoryview]]  # of the boxes at each path

TABLE = b"/moov/trak/mdia/minf/stbl/"


def iter_items(file: memoryview, bodies: Bodies, limits: Limits) -> Iterator[list[memoryview]]:
    coded = set()
    for body in bodies[b"/meta/iinf/infe"]:
        item, item_type = struct.unpack_from(
            ">4xI2x4s" if bytes(body[:1]) == b"\3" else ">4xH2x4s", body
        )
        if item_type == b"av01":
            coded.add(item)
    inline, joined = [*bodies[b"/meta/idat"], file][0], 0
    for item, is_inline, extents in _iter_locations(bodies[b"/meta/iloc"]):
        if item in coded:
            parts = [
                (inline if is_inline else file)[position : position + size]
                for position, size in extents
            ]
            if parts[1:]:
                joined += sum(map(len, parts))
                limits.check_bytes(joined)
                parts = [memoryview(b"".join(parts))]
            yield parts


def iter_samples(file: memoryview, track: Bodies) -> Iterator[memoryview]:
    if not track[TABLE + b"stsd/av01"]:
        return
    sizes = chain.from_iterable(map(_iter_sample_sizes, track[TABLE + b"stsz"]))
    rows = (row for body in track[TABLE + b"stsc"] for row in _iter_rows(body, ">III"))
    runs = {first_chunk: count for first_chunk, count, _ in rows}
    chunks = chain(
        *(_iter_rows(body, ">I") for body in track[TABLE + b"stco"]),
        *(_iter_rows(body, ">Q") for body in track[TABLE + b"co64"]),
    )
    count = 0
    for chunk_number, (position,) in enumerate(chunks, 1):
        if not (count := runs.get(chunk_number, count)):
            raise ValueError("a chunk of its track has no samples")
        for _ in range(count):
            if (size := next(sizes, None)) is None:
                raise ValueError("a sample of its track has no size")
            yield file[position : position + size]
            position += size


def _iter_locations(boxes: list[memoryview]) -> Iterator[tuple[int, bool, list[tuple[int, int]]]]:
    """Yield each item's ID, whether it lies in `idat`, and its extents' offsets and lengths."""
    if not boxes:
        return
    body, position, extent_count = boxes[0], 6, 0

    def read_number(size: int) -> int:
        nonlocal position
        position += size
        return int.from_bytes(body[position - size : position])

    version, widths = struct.unpack_from(">B3xH", body)
    offset, length, base, index = (widths >> shift & 15 for shift in (12, 8, 4, 0))
    id_bytes = 4 if version == 2 else 2
    for _ in range(read_number(id_bytes)):
        item, method, _ = (
            read_number(id_bytes),
            read_number(2 if version else 0) & 15,
            read_number(2),
        )
        start, count = read_number(base), read_number(2)
        extent_count += max(count, 1)
        check_count("items", extent_count, MAX_BOXES)
        extents = []
        for _ in range(count):
            read_number(index if version else 0)
            extents.append((start + read_number(offset), read_number(length)))
        yield item, method == 1, extents


def _iter_sample_sizes(body: memoryview) -> Iterator[int]:
    size, count = struct.unpack_from(">4xII", body)
    return repeat(size, count) if size else (size for (size,) in _iter_rows(body[4:], ">I"))


def _iter_rows(body: memoryview, format: str) -> Iterator[tuple[int, ...]]:
    """Yield the rows of a table that follows a version and a count."""
    (count,) = struct.unpack_from(">4xI", body)
    check_count("AV1 units", count, MAX_AV1_UNITS)
    return struct.iter_unpack(format, body[8 : 8 + count * struct.calcsize(format)])
