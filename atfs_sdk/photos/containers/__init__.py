"""Parses a file's structure, to limit the work and to read what Pillow does not expose.

Each format's module has `read(data, limits) -> Container`, which decodes no pixel. A damaged
structure raises one of `PARSE_ERRORS`.
"""

import struct
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from atfs_sdk.errors import BadImage
from atfs_sdk.photos.formats import READABLE_FORMATS

PARSE_ERRORS = (EOFError, ValueError, struct.error)

Box = tuple[int, int, int, int]  # left, top, right, bottom


class Dropped(StrEnum):
    """The categories of data that are not copied to an output, as the report names them."""

    LOCATION = "the location"
    CREDENTIALS = "Content Credentials (C2PA)"
    EXTRA_IMAGES = "further images (such as a thumbnail, second view, gain map or depth map)"
    VIDEO = "a motion video"
    DETAILS = "camera details, captions or other metadata"
    UNREADABLE = "metadata that is damaged or too large to read"
    PROFILE = "a color profile that is damaged or does not fit"
    PROFILE_EXTRAS = "data in the color profile that describes no color"
    HIDDEN = "colors under full transparency"
    CROPPED = "the area that was cropped away"
    TRAILER = "data after the end of the image"


class Disposal(IntEnum):
    """What happens to a frame's area before the next frame is drawn. The values are APNG's."""

    KEEP = 0
    CLEAR = 1
    RESTORE = 2


class Page(NamedTuple):
    """A page of a TIFF. `directory_index` also counts previews and masks."""

    directory_index: int
    profile: bytes | None
    orientation: int
    dpi: tuple[float, float] | None


class Placement(NamedTuple):
    """How a frame of an APNG or GIF is composited."""

    box: Box
    duration: float
    disposal: int
    blends: bool


@dataclass
class Container:
    """The parsed structure of a file.

    Attributes:
        format: Pillow's name for it, or "" for a PIL image from no supported format.
        streams: What the decoder is given: one file, or for an APNG or GIF one for each frame.
        sizes: The width and height of each frame, as stored.
        info: Raw metadata under Pillow's names, such as "exif", "xmp" and "icc_profile".
        loop_count: The play count of an animation, or 0 for an endless loop.
        code_points: Its primaries and transfer curve, by ITU-T H.273.
        png_color: A PNG's gamma and primaries chunks.
        gamma, chromaticities: The values of those chunks, unless another overrides them.
        crop: The part of each frame that viewers show.
        pages: A TIFF's pages, without previews and masks.
        extra_seconds: Decoding work beyond what is usual for its format and size.
        extra_pixels: Pixels that are decoded, but lie outside `sizes`.
        coded_pixels: For a HEIC or AVIF, the pixels of all its tiles and frames, shown or not.
        has_end: False for a JPEG without its end marker, which may be truncated.
        in_one_scan: Whether a JPEG's decoder can stop when it has every row.
        progressive: Whether a JPEG is progressive.
        coefficient_bytes: The memory that a JPEG with several scans needs, at any scale.
        scalable: Whether a JPEG's decoder can give it at a half, quarter or eighth of its size.
    """

    format: str
    streams: list[bytes] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)
    dropped: set[Dropped] = field(default_factory=set)
    loop_count: int | None = None
    lossless: bool = False
    code_points: tuple[int, int] | None = None
    png_color: dict[bytes, bytes] = field(default_factory=dict)
    gamma: float | None = None
    chromaticities: tuple[float, ...] = ()
    crop: Box | None = None
    placements: list[Placement] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    extra_seconds: float = 0
    extra_pixels: int = 0
    coded_pixels: int = 0
    has_end: bool = True
    in_one_scan: bool = False
    progressive: bool = False
    coefficient_bytes: int = 0
    scalable: bool = False

    @property
    def visible_sizes(self) -> list[tuple[int, int]]:
        """`sizes`, after the crop."""
        if self.crop is None:
            return self.sizes
        left, top, right, bottom = self.crop
        return [(right - left, bottom - top)] * len(self.sizes)

    def classify_trailer(self, data: bytes, start: int) -> None:
        """Add the category of `data[start:]`, which follows the image, to `dropped`."""
        if data.count(0, start) >= len(data) - start - 2:  # Padding, or the end of a line.
            return
        if data.find(b"ftyp", start) >= 0:
            self.dropped.add(Dropped.VIDEO)
        elif data.find(b"\xff\xd8\xff", start) >= 0:
            self.dropped.add(Dropped.EXTRA_IMAGES)
        else:
            self.dropped.add(Dropped.TRAILER)


def make_unsupported_error(description: str) -> BadImage:
    return BadImage(
        f"This type of image is not supported: {description}. "
        f"Save it as an ordinary {', '.join(READABLE_FORMATS[:-1])} or {READABLE_FORMATS[-1]} file."
    )
