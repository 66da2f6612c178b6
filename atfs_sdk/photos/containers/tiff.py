"""Parses a TIFF's directories, to find its pages and estimate the cost of decoding them."""

from collections.abc import Iterator, Mapping
from typing import Any

from PIL.ExifTags import Base as Tag

from atfs_sdk.photos import camera_raw
from atfs_sdk.photos.containers import Container, Dropped, Page, make_unsupported_error
from atfs_sdk.photos.containers.ifd import Directory, DirectoryReader
from atfs_sdk.photos.limits import Limits, check_metadata

_PREVIEW_OR_MASK_BITS = 0b101
_TYPE_TAGS = (
    *camera_raw.SENSOR_TAGS,
    Tag.NewSubfileType,
    Tag.PhotometricInterpretation,
    Tag.SubIFDs,
)
_COMPRESSIONS = {*range(1, 9), 32771, 32773, 32809, 32946, 34925, 50000}
_SLOW_COMPRESSIONS = {6, 7, 34925}  # JPEG, which may hold 100 scans, and LZMA
_METADATA = {
    Tag.Artist: "Author",
    Tag.Copyright: "Copyright",
    Tag.XMLPacket: "xmp",
    Tag.IPTCNAA: "iptc",
}
_DROPPED: dict[int, Dropped] = {
    Tag.GPSInfo: Dropped.LOCATION,
    34735: Dropped.LOCATION,  # GeoTIFF
    52545: Dropped.CREDENTIALS,
    37724: Dropped.EXTRA_IMAGES,  # Photoshop's layers
    Tag.SubIFDs: Dropped.EXTRA_IMAGES,
    **dict.fromkeys(
        [Tag.ExifOffset, Tag.Make, Tag.Model, Tag.ImageDescription, Tag.Software, Tag.DateTime],
        Dropped.DETAILS,
    ),
}


def parse_container(data: bytes, limits: Limits) -> Container:
    tiff = Container("TIFF", streams=[data])
    reader = DirectoryReader(data)
    if reader.is_big_tiff and reader.byte_order == ">":
        raise make_unsupported_error("big-endian BigTIFF")
    metadata_bytes = stored_bytes = 0
    for index, directory in enumerate(_iter_directories(reader)):
        limits.check_frames(max(len(tiff.pages), index // 2), 0)
        for offset in directory.get_integers(Tag.SubIFDs):
            reject_camera_raw(_get_type_tags(reader.read(offset)), is_first=False)
        reject_camera_raw(type_tags := _get_type_tags(directory), is_first=index == 0)
        tiff.dropped.update(category for tag, category in _DROPPED.items() if tag in directory)
        if index and is_preview_or_mask(type_tags):
            tiff.dropped.add(Dropped.EXTRA_IMAGES)
            continue
        metadata_tags = directory.entries.keys() & {*_METADATA, Tag.InterColorProfile}
        metadata_bytes += sum(len(directory.entries[tag][1]) for tag in metadata_tags)
        check_metadata(metadata_bytes)
        for tag in (Tag.StripByteCounts, Tag.TileByteCounts):
            stored_bytes += sum(map(abs, directory.get_integers(tag)))
        _add_page(tiff, index, directory)
    if not tiff.pages:
        raise EOFError("it holds no page")
    tiff.extra_seconds += max(stored_bytes - len(data), 0) / 2e7  # Strips can share their bytes.
    return tiff


def is_preview_or_mask(tags: Mapping[int, Any]) -> bool:
    return bool(tags.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK_BITS)


def reject_camera_raw(tags: Mapping[int, Any], *, is_first: bool) -> None:
    """Raise `BadImage` if the directory with these `tags` is sensor data, or a preview of it."""
    if camera_raw.is_raw_directory(tags, is_leading_preview=is_first and is_preview_or_mask(tags)):
        raise make_unsupported_error(camera_raw.FORMAT_NAME)


def _get_type_tags(directory: Directory) -> dict[int, int]:
    return {tag: directory.get_integer(tag) for tag in _TYPE_TAGS if tag in directory}


def _add_page(tiff: Container, index: int, directory: Directory) -> None:
    compression = directory.get_integer(Tag.Compression, 1)
    if compression not in _COMPRESSIONS:
        raise make_unsupported_error(f"TIFF with compression scheme {compression}")
    width, height = map(directory.get_integer, (Tag.ImageWidth, Tag.ImageLength))
    if width <= 0 or height <= 0:
        raise ValueError("a page has no size")
    tile_width, tile_height = (
        max(directory.get_integer(tag), 1) for tag in (Tag.TileWidth, Tag.TileLength)
    )
    tiled_pixels = (width + -width % tile_width) * (height + -height % tile_height)
    tiff.sizes.append((width, height))
    tiff.extra_pixels += tiled_pixels - width * height
    tiff.extra_seconds += tiled_pixels / 5e6 * (compression in _SLOW_COMPRESSIONS)
    orientation = directory.get_integer(Tag.Orientation, 1)
    page = Page(index, directory.get_bytes(Tag.InterColorProfile), orientation, directory.get_dpi())
    tiff.pages.append(page)
    if index == 0:
        tiff.info = {
            k: directory.get_bytes(tag) for tag, k in _METADATA.items() if tag in directory
        }
        tiff.info |= {"orientation": orientation, "dpi": page.dpi}


def _iter_directories(reader: DirectoryReader) -> Iterator[Directory]:
    offset, visited = reader.first_offset, set()
    while offset and offset not in visited:
        visited.add(offset)
        directory = reader.read(offset)
        if directory.is_truncated:
            raise EOFError("it ends inside a directory")
        yield directory
        offset = directory.next_offset
