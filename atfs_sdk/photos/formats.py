"""Identifies image files by their content, and describes the formats that the SDK writes."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from PIL import Image

from atfs_sdk.photos import camera_raw

HEAD_BYTES = 16_384


class FileType(NamedTuple):
    """A format's content type and extensions. Outputs get the first of `extensions`."""

    content_type: str
    extensions: tuple[str, ...]


WRITABLE_FORMATS = {
    "JPEG": FileType("image/jpeg", (".jpg", ".jpeg", ".jpe", ".jfif")),
    "PNG": FileType("image/png", (".png", ".apng")),
    "WEBP": FileType("image/webp", (".webp",)),
    "AVIF": FileType("image/avif", (".avif",)),
    "GIF": FileType("image/gif", (".gif",)),
    "TIFF": FileType("image/tiff", (".tiff", ".tif")),
    "BMP": FileType("image/bmp", (".bmp",)),
}
READABLE_FORMATS = (*WRITABLE_FORMATS, "HEIF")

# Formats that Pillow does not know, or cannot tell from a file's head.
_SIGNATURES = {
    camera_raw.FORMAT_NAME: camera_raw.SIGNATURE,
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0{3}",
    "JPEG XL": rb"\xff\x0a|\0{3}\x0cJXL ",
    "JPEG XR": rb"II\xbc\x01",
    "PAM": rb"P7\nWIDTH",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)\n",
    # Pillow decodes an icon as it opens it. This asks for a first image of a valid size and offset.
    "icon": rb"\0\0[\x01\x02]\0[^\0]\0.{8}(?!\0{4}).{3}\0(?!\0{4}).{3}\0",
}
_BRANDS = {
    "AVIF": {b"avif", b"avis"},
    "HEIF": {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"},
}
# Pillow's signature is enough for these, so a damaged one is still known as an image.
_KNOWN_BY_SIGNATURE = {"JPEG", "PNG", "WEBP", "GIF", "TIFF", "JPEG2000", "PSD", "ICNS", "DCX"}
# Videos, documents and data files, and then formats that are recognized above.
_EXCLUDED_PLUGINS = {"MPEG", "EPS", "PDF", "WMF", "BUFR", "GRIB", "HDF5", "AVIF", "HEIF", "ICO"}
_DISPLAY_NAMES = {"JPEG2000": "JPEG 2000", "PSD": "Photoshop", "PPM": "Netpbm", "ICNS": "icon"}
_STRAY_BYTES = b"\xef\xbb\xbf \t\r\n"  # a byte order mark or blank line, as a script may add

# Left out are those that data files also use, such as .fit, .pcd, .raw and .hdr.
_IMAGE_EXTENSIONS = (
    *(extension for file_type in WRITABLE_FORMATS.values() for extension in file_type.extensions),
    *(".heic", ".heics", ".heif", ".heifs", ".hif", ".avifs", ".mpo", ".jif", ".pjpeg", ".pjp"),
    *(".jxl", ".jxr", ".jp2", ".j2k", ".jpf", ".jpx", ".psd", ".xcf", ".exr", ".qoi", ".wbmp"),
    *(".tga", ".pcx", ".sgi", ".dds", ".dib", ".ico", ".cur", ".icns", ".xbm", ".xpm"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    *camera_raw.EXTENSIONS,
)
_DRAWING_OR_DOCUMENT = re.compile(r"svg|dwg|dxf|dwf|djvu|[ew]mf|eps|cgm|coreldraw")


def may_be_image(
    file: IO[bytes] | bytes, name: str | None = None, content_type: str | None = None
) -> bool:
    """Whether a file's content, name or declared type suggests a raster image.

    An adapter protects or refuses such a file, and may pass on any other. `file` is a seekable
    file, which is left where it was, or at least its first `HEAD_BYTES`.
    """
    main_type, _, subtype = (content_type or "").partition(";")[0].strip().lower().partition("/")
    if main_type == "image" and not _DRAWING_OR_DOCUMENT.search(subtype):
        return True
    if (name or "").lower().rstrip(". ").endswith(_IMAGE_EXTENSIONS):
        return True
    if not isinstance(file, bytes):
        position = file.tell()
        file.seek(0)
        head = file.read(HEAD_BYTES)
        file.seek(position)
        file = head if isinstance(head, bytes) else b""
    return identify_format(file) is not None


def identify_format(head: bytes) -> str | None:
    """Return the image format of a file that starts with `head`, or None for any other file."""
    head = head[:HEAD_BYTES]
    if not head:  # This spares importing all of Pillow's readers.
        return None
    if format := _match_format(head):
        return format
    rest = head.lstrip(_STRAY_BYTES)
    if rest != head and (format := _match_format(rest)) in READABLE_FORMATS:
        return f"{format} with stray bytes at its start"
    return None


def _match_format(head: bytes) -> str | None:
    if head[4:8] == b"ftyp":
        brands = {
            head[offset : offset + 4]
            for offset in range(8, min(int.from_bytes(head[:4]), len(head)), 4)
        }
        for name, known_brands in _BRANDS.items():
            if brands & known_brands:
                return name
    is_text = _is_text(head)
    for name, signature in _SIGNATURES.items():
        if not is_text and re.match(signature, head, re.DOTALL):
            return name
    for name in _iter_pillow_formats():
        reader, has_signature = Image.OPEN[name]
        with suppress(Exception):
            if name in _EXCLUDED_PLUGINS or (has_signature and not has_signature(head)):
                continue
            if is_text or name not in _KNOWN_BY_SIGNATURE:
                reader(io.BytesIO(head), "")
            return _DISPLAY_NAMES.get(name, name)
    return None


def _iter_pillow_formats() -> Iterator[str]:
    """Yield the common formats first, because importing all of Pillow's plugins is slow."""
    Image.preinit()
    yield from ("JPEG", "PNG", "GIF")
    Image.init()
    yield from sorted(Image.OPEN, key=lambda name: name not in _KNOWN_BY_SIGNATURE)


def _is_text(head: bytes) -> bool:
    try:  # The head may end inside a character.
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return not re.search(rb"[\0-\x08\x0e-\x1a]", head)


def identify_file(path: Path) -> str | None:
    with path.open("rb") as file:
        return identify_format(file.read(HEAD_BYTES))


def ensure_extension(name: str, format: str) -> str:
    """Return `name`, with the extension of `format` appended unless it already has one."""
    extensions = WRITABLE_FORMATS[format].extensions
    return name if name.lower().endswith(extensions) else name + extensions[0]
