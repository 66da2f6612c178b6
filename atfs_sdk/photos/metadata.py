"""Reads and writes the metadata allowlist. A damaged tag does not affect the others."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from atfs_sdk.errors import ImageTooLarge
from atfs_sdk.photos import xmp
from atfs_sdk.photos.containers import Dropped
from atfs_sdk.photos.containers.ifd import DirectoryReader
from atfs_sdk.photos.containers.jpeg import join_extended_xmp
from atfs_sdk.photos.containers.png import parse_raw_profile
from atfs_sdk.photos.photo import Metadata

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_ALLOWED_EXIF_TAGS = {
    *(Tag.Artist, Tag.Copyright, Tag.Orientation),
    *(Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit),
}
_INTEROP_INDEX, _UNCALIBRATED, _VENDOR_ADOBE_RGB = 1, 0xFFFF, 2
_GPS_LATITUDE = 2
_IPTC_AUTHOR, _IPTC_COPYRIGHT = 80, 116
_IPTC_AS_XMP = {110: "photoshop:Credit", 115: "photoshop:Source"}
_IPTC_LOCATIONS = {90, 92, 95, 100, 101}
_MAX_IPTC_FIELDS = 1000


class ParsedMetadata:
    """A file's metadata, split into the `allowed` fields and the `dropped` categories.

    Attributes:
        orientation: EXIF's. Browsers ignore the one in XMP, and so does the SDK.
        is_adobe_rgb: Whether EXIF names Adobe RGB, as cameras do in place of a profile.
        allowed: Its `dpi` describes the upright image.
    """

    def __init__(self, info: Mapping[str, Any]) -> None:
        self.dropped: set[Dropped] = set()
        exif, properties, iptc = (
            self._parse(info.get("exif"), self._parse_exif),
            self._parse(info.get("xmp"), self._parse_xmp),
            self._parse(info.get("iptc"), self._parse_iptc),
        )
        properties = self._parse(info.get("extended_xmp"), self._parse_xmp) | properties
        self.orientation = info.get("orientation", exif.get("orientation"))
        self.is_adobe_rgb = bool(exif.get("is_adobe_rgb"))
        for field, name in _IPTC_AS_XMP.items():
            if text := _decode_text(iptc.get(field)):
                properties.setdefault(name, xmp.make_text_items(text))

        def find_credit(name: str, field: int, key: str) -> str | None:
            texts = exif.get(key), xmp.get_text(properties, name), iptc.get(field), info.get(key)
            return next(filter(None, map(_decode_text, texts)), None)

        author = find_credit("dc:creator", _IPTC_AUTHOR, "Author")
        copyright = find_credit("dc:rights", _IPTC_COPYRIGHT, "Copyright")
        if properties.keys() <= {"dc:creator", "dc:rights"}:  # EXIF holds those.
            properties = {}
        within_limits = xmp.drop_oversized(properties)
        if within_limits != properties:
            self.dropped.add(Dropped.UNREADABLE)
        dpi = normalize_dpi(info.get("dpi") or exif.get("dpi"), self.orientation)
        self.allowed = Metadata(author, copyright, dpi, within_limits)

    def _parse(self, raw: object, reader: Any) -> dict[Any, Any]:
        try:
            return reader(raw.encode() if isinstance(raw, str) else raw) if raw else {}
        except Exception:
            self.dropped.add(Dropped.UNREADABLE)
            return {}

    def _parse_exif(self, raw: bytes) -> dict[str, Any]:
        prefix = b"Exif\0\0"  # Some writers repeat it.
        reader = DirectoryReader(raw.removeprefix(prefix).removeprefix(prefix))
        main = reader.read(reader.first_offset)
        if main.is_truncated:
            self.dropped.add(Dropped.UNREADABLE)
        if main.entries.keys() - {*_ALLOWED_EXIF_TAGS, IFD.GPSInfo}:
            self.dropped.add(Dropped.DETAILS)
        values = {
            "Author": main.get_bytes(Tag.Artist),
            "Copyright": main.get_bytes(Tag.Copyright),
            "orientation": main.get_integer(Tag.Orientation, 1),
            "dpi": main.get_dpi(),
        }
        with suppress(ImageTooLarge):
            gps = reader.read(main.get_integer(IFD.GPSInfo))
            if max(gps.entries, default=0) >= _GPS_LATITUDE:
                self.dropped.add(Dropped.LOCATION)
            if reader.read(main.next_offset).entries:
                self.dropped.add(Dropped.EXTRA_IMAGES)
            details = reader.read(main.get_integer(IFD.Exif))
            interop = reader.read(details.get_integer(IFD.Interop)).get_bytes(_INTEROP_INDEX)
            color_space = details.get_integer(Tag.ColorSpace, _UNCALIBRATED)
            values["is_adobe_rgb"] = color_space == _VENDOR_ADOBE_RGB or (
                color_space == _UNCALIBRATED and (interop or b"").startswith(b"R03")
            )
        return values

    def _parse_xmp(self, raw: bytes) -> xmp.Properties:
        allowed, other_names = xmp.parse_packet(raw)
        self.dropped.update(
            Dropped.LOCATION if xmp.is_location_property(name) else Dropped.DETAILS
            for name in other_names
        )
        return allowed

    def _parse_iptc(self, raw: bytes) -> dict[int, bytes]:
        """Parse IPTC-IIM, where each field has a tag marker, a record, a number and a length."""
        offset = 0
        fields: dict[int, bytes] = {}
        for _ in range(_MAX_IPTC_FIELDS):
            if raw[offset : offset + 1] != b"\x1c" or len(raw) < offset + 5:
                break
            record, number = raw[offset + 1 : offset + 3]
            start, offset = offset + 5, offset + 5 + int.from_bytes(raw[offset + 3 : offset + 5])
            if record == 2 and number:
                earlier = fields[number][: xmp.MAX_TEXT_LENGTH] + b"; " if number in fields else b""
                fields[number] = earlier + raw[start:offset]
        if fields.keys() & _IPTC_LOCATIONS:
            self.dropped.add(Dropped.LOCATION)
        if fields.keys() - {_IPTC_AUTHOR, _IPTC_COPYRIGHT, *_IPTC_AS_XMP, *_IPTC_LOCATIONS}:
            self.dropped.add(Dropped.DETAILS)
        return fields


def read_raw_metadata(image: Image.Image) -> dict[str, Any]:
    """Return the raw metadata of a PIL image, in the form that `ParsedMetadata` takes."""
    info: dict[str, Any] = {
        k: image.info[k] for k in ("exif", "xmp", "dpi", "Author", "Copyright") if k in image.info
    }
    with suppress(Exception):
        info["iptc"] = image.info["photoshop"][0x0404]
    with suppress(Exception):
        info.setdefault("exif", parse_raw_profile(image.info["Raw profile type exif"].encode()))
    segments = [body for _, body in getattr(image, "applist", ())]
    info["extended_xmp"] = join_extended_xmp(segments, info.get("xmp") or b"")
    for key, tag in [("Author", Tag.Artist), ("Copyright", Tag.Copyright)]:
        with suppress(Exception):
            info[key] = image.tag_v2[tag].encode("latin-1")  # type: ignore[attr-defined]
    return info


def get_transpose(orientation: object) -> Image.Transpose | None:
    return _TRANSPOSES.get(orientation) if isinstance(orientation, int) else None


def describe_dropped(dropped: Iterable[Dropped]) -> list[str]:
    """Return the report's note on `dropped`, or no note if it is empty."""
    names = [category.value for category in Dropped if category in set(dropped)]
    return [f"Dropped: {'; '.join(names)}."] if names else []


def _decode_text(value: object) -> str:
    if isinstance(value, bytes):  # EXIF says ASCII. Writers use UTF-8, and older ones Latin-1.
        try:
            value = value.decode()
        except UnicodeDecodeError as error:
            value = error.object.decode("latin-1")
    return value[: xmp.MAX_TEXT_LENGTH].replace("\0", " ").strip() if isinstance(value, str) else ""


def normalize_dpi(dpi: Any, orientation: object) -> tuple[float, float] | None:
    """Return the density of the upright image, or None if `dpi` is not a usable pair."""
    with suppress(TypeError, ValueError, ZeroDivisionError):
        x, y = map(float, dpi)
        if 1 < x < 65535 and 1 < y < 65535:
            return (y, x) if orientation in TRANSPOSING_ORIENTATIONS else (x, y)
    return None


def get_save_options(
    metadata: Metadata, profile: bytes | None, format: str | None
) -> dict[str, Any]:
    """Return the metadata arguments of Pillow's `save` for `format`, or with None for `info`."""
    options: dict[str, Any] = {"icc_profile": profile}
    if metadata.dpi:
        options["dpi"] = metadata.dpi
    credits: dict[int, bytes] = {
        tag: text.encode(errors="replace")
        for tag, text in [(Tag.Artist, metadata.author), (Tag.Copyright, metadata.copyright)]
        if text
    }
    packet = xmp.serialize_packet(metadata.xmp) if metadata.xmp else b""
    if format == "TIFF":  # Given as EXIF, anything but ASCII would turn into "?".
        return options | {"tiffinfo": credits | ({Tag.XMLPacket: packet} if packet else {})}
    exif_tags: dict[int, Any] = dict(credits)
    if metadata.dpi and format in ("WEBP", "AVIF"):  # They have no field of their own for it.
        x, y = metadata.dpi
        exif_tags |= {Tag.XResolution: x, Tag.YResolution: y, Tag.ResolutionUnit: 2}
    if exif_tags:
        exif = Image.Exif()
        exif.update(exif_tags)
        options["exif"] = exif.tobytes()
    if format == "JPEG" and packet:
        packet, options["extra"] = xmp.serialize_for_jpeg(metadata.xmp)
    if format != "PNG":
        return options | ({"xmp": packet} if packet else {})
    options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
    for key, text in [("Author", metadata.author), ("Copyright", metadata.copyright)]:
        if text:
            chunks.add_text(key, text)
    if packet:
        chunks.add_itxt("XML:com.adobe.xmp", packet.decode())
    if b"cHRM" in metadata.png_color:  # The profile was built from these chunks.
        options["icc_profile"] = None
    for name, body in metadata.png_color.items():
        chunks.add(name, body)
    return options
