"""Inputs that need more than Pillow's `save`."""

import struct
import zlib

from PIL import ImageCms

from atfs_sdk.photos.containers import heif
from tests.support import decode_image

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def load_image(data):
    """An image whose pixels Pillow has decoded, so that a protector does not go to its file."""
    image = decode_image(data)
    image.load()
    return image


def make_png_chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def make_raw_png(width, depth, color_type, row, *, height=1, **chunks):
    parts = {"IHDR": struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0), **chunks}
    parts |= {"IDAT": zlib.compress(b"\0" + row), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        make_png_chunk(n.encode(), body) for n, body in parts.items()
    )


def insert_jpeg_segment(jpeg, marker, body):
    return jpeg[:2] + bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body + jpeg[2:]


def parse_profile_tags(profile):
    table = profile[132 : 132 + 12 * int.from_bytes(profile[128:132])]
    return {
        name: profile[offset : offset + size]
        for name, offset, size in struct.iter_unpack(">4sII", table)
    }


def make_profile(tags, header=SRGB[:128]):
    table, data = b"", b""
    for name, body in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(data), len(body))
        data += body + bytes(-len(body) % 4)
    rest = header[4:] + len(tags).to_bytes(4) + table + data
    return (len(rest) + 4).to_bytes(4) + rest


def crop_avif(avif, width, height, x=0, y=0):
    """A still without metadata, given a `clap` box whose offsets are from the center."""
    boxes = {box.path.rpartition(b"/")[2]: box for box in heif._find_boxes(avif)}
    clap = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x, 1, y, 1)
    links, data = boxes[b"ipma"], bytearray(avif)
    for name, growth in [(b"meta", 41), (b"iprp", 41), (b"ipco", 40), (b"ipma", 1)]:
        box = boxes[name]
        struct.pack_into(">I", data, box.start - 8, box.end - box.start + 8 + growth)
    offset = boxes[b"iloc"].end - 8
    struct.pack_into(">I", data, offset, int.from_bytes(avif[offset : offset + 4]) + 41)
    data[links.start + 10] += 1
    data[links.end : links.end] = [0x80 | data[links.start + 10]]
    data[boxes[b"ipco"].end : boxes[b"ipco"].end] = clap
    return bytes(data)


def make_raw_tiff(pixels, tags, pages=1):
    """Each tag is a list of numbers, or bytes. Strip offsets count from the start of `pixels`."""
    data, entries = b"II*\0" + bytes(4) + pixels, []
    for tag, value in sorted(({273: [0], 279: [len(pixels)]} | tags).items()):
        numbers = [number + 8 for number in value] if tag == 273 else value
        type_code, body = (
            (7, value)
            if isinstance(value, bytes)
            else (4, struct.pack(f"<{len(value)}I", *numbers))
        )
        entries.append(struct.pack("<HHI", tag, type_code, len(value)))
        entries[-1] += body.ljust(4, b"\0") if len(body) <= 4 else len(data).to_bytes(4, "little")
        data += body
    page = len(entries).to_bytes(2, "little") + b"".join(entries)
    links = [(len(data) + n * (len(page) + 4)).to_bytes(4, "little") for n in range(pages)]
    return data[:4] + links[0] + data[8:] + b"".join(page + link for link in [*links[1:], bytes(4)])
