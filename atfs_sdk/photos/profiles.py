"""Sanitizes ICC profiles, which can carry arbitrary data such as a copy of the image."""

import re
import struct

_HEADER_BYTES = 128
_MAX_TAGS = 100  # as Little CMS allows
_COLOR_TAGS = {
    *(b"rXYZ", b"gXYZ", b"bXYZ", b"rTRC", b"gTRC", b"bTRC", b"kTRC", b"wtpt", b"bkpt", b"chad"),
    *(b"A2B0", b"A2B1", b"A2B2", b"B2A0", b"B2A1", b"B2A2", b"chrm", b"cicp", b"lumi", b"meas"),
    *(b"view", b"tech", b"rig0", b"rig2", b"ciis"),
}
_NAME_TAGS = {b"desc", b"cprt", b"dmnd", b"dmdd", b"vued", b"dscm"}
_MAX_NAME_BYTES = 2048
_FILE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF|ftyp|II\*\0|MM\0\*")
_FIXED_BYTES = {b"XYZ ": 20, b"sf32": 44, b"chrm": 36, b"cicp": 12, b"sig ": 12}
_FIXED_BYTES |= {b"meas": 36, b"view": 36}
_CURVE_PARAMETERS = (1, 3, 4, 5, 7)


def sanitize_profile(profile: bytes) -> bytes:
    """Return `profile` if it holds only color tags and names, or else rebuild it from those.

    Raises `ValueError` or `struct.error` if it is damaged.
    """
    profile = profile[: int.from_bytes(profile[:4])]
    (count,) = struct.unpack_from(">I", profile, _HEADER_BYTES)
    if count > _MAX_TAGS:
        raise ValueError("the profile has too many tags")
    table_end = _HEADER_BYTES + 4 + 12 * count
    view, tags = memoryview(profile), {}
    bodies: dict[int, bytes] = {}  # by offset, because tags may share one
    for name, start, size in struct.iter_unpack(">4sII", profile[_HEADER_BYTES + 4 : table_end]):
        body = view[start : start + size]
        if name in _COLOR_TAGS and start not in bodies:
            bodies[start] = _extract_color_data(body)
        elif name in _NAME_TAGS and size <= _MAX_NAME_BYTES and not _FILE_SIGNATURE.search(body):
            bodies.setdefault(start, bytes(body))
        elif name not in _COLOR_TAGS:
            continue
        if sum(map(len, bodies.values())) > 2 * len(profile):
            raise ValueError("the profile's tags overlap")
        tags[name] = start

    accounted = bytearray(len(profile))
    accounted[:table_end] = profile[:table_end]
    for start, color_data in bodies.items():
        accounted[start : start + len(color_data)] = color_data
    mostly_padding = len(profile) > table_end + sum(map(len, bodies.values())) + 1024
    if len(tags) == count and accounted == profile and not mostly_padding:
        return profile
    return assemble_profile(profile[:_HEADER_BYTES], tags, bodies)


def assemble_profile(header: bytes, tags: dict[bytes, int], bodies: dict[int, bytes]) -> bytes:
    """Return a profile. `tags` maps each signature to a key of `bodies`, which tags may share."""
    offset, offsets, data = _HEADER_BYTES + 4 + 12 * len(tags), {}, []
    for start, body in bodies.items():
        offsets[start] = offset
        data.append(body + bytes(-len(body) % 4))
        offset += len(data[-1])
    table = [struct.pack(">4sII", name, offsets[s], len(bodies[s])) for name, s in tags.items()]
    without_checksum = header[4:84].ljust(_HEADER_BYTES - 4, b"\0")
    return b"".join([offset.to_bytes(4), without_checksum, len(tags).to_bytes(4), *table, *data])


def _extract_color_data(tag: memoryview) -> bytes:
    """Return the bytes of `tag` that its type defines, with zeros in any gap between them."""
    spans = (
        _get_table_spans(tag)
        if bytes(tag[:4]) in (b"mAB ", b"mBA ")
        else [(0, _get_tag_length(tag))]
    )
    end = max(end for _, end in spans)
    if end > len(tag):
        raise ValueError("a tag is truncated")
    color_data = bytearray(end)
    for start, end in spans:
        color_data[start:end] = tag[start:end]
    return bytes(color_data)


def _get_tag_length(tag: memoryview) -> int:
    type_signature = bytes(tag[:4])
    if type_signature in _FIXED_BYTES:
        return min(_FIXED_BYTES[type_signature], len(tag))
    if type_signature == b"curv":
        return 12 + 2 * int.from_bytes(tag[8:12])
    if type_signature == b"para" and (function := int.from_bytes(tag[8:10])) < len(
        _CURVE_PARAMETERS
    ):
        return 12 + 4 * _CURVE_PARAMETERS[function]
    if type_signature in (b"mft1", b"mft2"):
        inputs, outputs, grid, before, after = struct.unpack_from(">8x3B37x2H", tag)
        if type_signature == b"mft1":
            return int(48 + 256 * (inputs + outputs) + grid**inputs * outputs)
        return int(52 + 2 * (before * inputs + after * outputs + grid**inputs * outputs))
    raise ValueError("a color tag is of an unknown type")


def _get_table_spans(tag: memoryview) -> list[tuple[int, int]]:
    """Return the byte ranges of a version 4 lookup table's curves, matrix and grid."""
    inputs, outputs, b, matrix, m, grid, a = struct.unpack_from(">8x2B2x5I", tag)
    device, connection = (inputs, outputs) if bytes(tag[:4]) == b"mAB " else (outputs, inputs)
    spans = [(0, 32)]
    if matrix:
        spans.append((matrix, matrix + 48))
    if grid:
        *points, size = struct.unpack_from("17B", tag, grid)
        for count in points[:inputs]:
            size *= count
        spans.append((grid, grid + 20 + size * outputs))
    for offset, curves in [(b, connection), (m, connection), (a, device)]:
        for _ in range(curves if offset else 0):
            length = _get_tag_length(tag[offset:])
            spans.append((offset, offset + length))
            offset += length + -length % 4
    return spans
