"""The decoded photo: upright, 8 bits per channel, and with only the allowed metadata."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from PIL import Image

from atfs_sdk.photos.xmp import Properties


@dataclass(frozen=True)
class Frame:
    """`image` is L or RGB, and `profile` describes that mode. `duration` is in milliseconds."""

    image: Image.Image
    alpha: Image.Image | None = None
    profile: bytes | None = None
    duration: float = 0

    def merge_alpha(self) -> Image.Image:
        if self.alpha is None:
            return self.image
        image = self.image.convert(f"{self.image.mode}A")
        image.putalpha(self.alpha)
        return image


@dataclass(frozen=True)
class Metadata:
    """The metadata fields that are copied to an output.

    Attributes:
        xmp: The owner's flags and license, and the tags of a panorama.
        png_color: A PNG's own gamma and primaries chunks.
    """

    author: str | None = None
    copyright: str | None = None
    dpi: tuple[float, float] | None = None
    xmp: Properties = field(default_factory=dict)
    png_color: dict[bytes, bytes] = field(default_factory=dict)

    @property
    def has_rights(self) -> bool:
        """Whether it has credits or XMP properties, which BMP and GIF outputs cannot store."""
        return bool(self.xmp or self.author or self.copyright)


@dataclass(frozen=True)
class Survey:
    """A file's properties and estimated cost, from its headers.

    Attributes:
        width, height: Of its first frame, once upright.
        longest_side: Of any frame.
        seconds, memory: Estimates of the work on one core with the default preset, and its bytes.
    """

    format: str
    width: int
    height: int
    longest_side: int
    frames: int
    pixels: int
    metadata: Metadata
    seconds: float
    memory: float


class Reduction(NamedTuple):
    """How a photo that was decoded at a reduced scale relates to its file.

    Attributes:
        size: Its width and height in the file, once upright.
        padding: At the left and top, in the file's pixels. Sides are rounded up to the `factor`.
    """

    size: tuple[int, int]
    factor: int = 1
    padding: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Photo:
    """A photo and its images are immutable: each stage returns a new one.

    Attributes:
        format: The input's format, or None for pixels that came from no file.
        loop_count: An animation's play count, or 0 for an endless loop. None for a still or pages.
        lossless: Whether the input was a lossless WebP.
        progressive: Whether the input was a progressive JPEG.
        page_dpis: The density of each page of a TIFF, which replaces `metadata.dpi`.
        file_size: The byte count of the input's image data, or None after a resize.
        was_protected: Whether the input says that it is an earlier output. This is not verified.
        notes: What the user should know about how it was changed.
    """

    frames: list[Frame]
    format: str | None = None
    metadata: Metadata = field(default_factory=Metadata)
    loop_count: int | None = None
    lossless: bool = False
    progressive: bool = False
    page_dpis: tuple[tuple[float, float] | None, ...] = ()
    file_size: int | None = None
    reduction: Reduction | None = None
    was_protected: bool = False
    notes: tuple[str, ...] = ()

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))
