"""Stage 1: reads a file's headers, applies the limits and estimates the cost, without decoding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from atfs_sdk.errors import NotAPhoto
from atfs_sdk.photos import color, cost
from atfs_sdk.photos.color import ColorInfo
from atfs_sdk.photos.containers import (
    Container,
    Dropped,
    gif,
    heif,
    jpeg,
    make_unsupported_error,
    png,
    tiff,
    webp,
)
from atfs_sdk.photos.formats import READABLE_FORMATS, identify_format
from atfs_sdk.photos.limits import Limits, check_metadata
from atfs_sdk.photos.metadata import TRANSPOSING_ORIENTATIONS, ParsedMetadata
from atfs_sdk.photos.photo import Survey
from atfs_sdk.photos.readers import open_heif, open_with_pillow
from atfs_sdk.photos.sizes import Size, choose_decode_scale

_PARSERS: dict[str, Callable[[bytes, Limits], Container]] = {
    "JPEG": jpeg.parse_container,
    "PNG": png.parse_container,
    "GIF": gif.parse_container,
    "WEBP": webp.parse_container,
    "TIFF": tiff.parse_container,
    "AVIF": heif.parse_container,
    "HEIF": heif.parse_container,
    "BMP": lambda data, _: Container("BMP", streams=[data]),
}
_BMP_RLE_COMPRESSIONS = (1, 2)


@dataclass(frozen=True)
class Probe:
    """Everything about an input except its pixels.

    Attributes:
        decode_scale: The factor by which the decoder reduces each side.
    """

    container: Container
    metadata: ParsedMetadata
    decode_scale: int = 1

    @property
    def upright_size(self) -> tuple[int, int]:
        """The width and height of the first frame, cropped and oriented."""
        width, height = self.container.visible_sizes[0]
        is_transposed = self.metadata.orientation in TRANSPOSING_ORIENTATIONS
        return (height, width) if is_transposed else (width, height)

    def get_color_info(self, profile: object) -> ColorInfo:
        """Return the color space of a frame that embeds `profile`, which may be None."""
        container = self.container
        # Code points take precedence over a profile only in a PNG.
        code_points = None if profile and container.format != "PNG" else container.code_points
        is_adobe_rgb = self.metadata.is_adobe_rgb and not container.png_color
        return ColorInfo(
            code_points, profile, container.gamma, container.chromaticities, is_adobe_rgb
        )

    def survey(self, sizes: Sequence[Size]) -> Survey:
        """Return the input's description, and the cost of protecting it at `sizes`."""
        container = self.container
        profiles = {page.profile for page in container.pages} or {container.info.get("icc_profile")}
        converting = len(profiles) > 1 or color.needs_conversion(self.get_color_info(*profiles))
        seconds, memory = cost.estimate_cost(
            container, sizes, scale_factor=self.decode_scale, converting=converting
        )
        return Survey(
            container.format,
            *self.upright_size,
            longest_side=max(map(max, container.visible_sizes)),
            frames=len(container.sizes),
            pixels=sum(map(math.prod, container.sizes)),
            metadata=self.metadata.allowed,
            seconds=seconds,
            memory=memory,
        )


def probe_file(data: bytes, limits: Limits, sizes: Sequence[Size]) -> Probe:
    """Parse the file `data`, and choose the smallest decode scale that serves all `sizes`."""
    container = read_container(data, limits)
    probe = Probe(container, ParsedMetadata(container.info))
    if not container.scalable:
        return probe
    return Probe(container, probe.metadata, choose_decode_scale(probe.upright_size, sizes))


def read_container(data: bytes, limits: Limits) -> Container:
    """Parse the structure of the file `data`, and check its dimensions against `limits`."""
    format = identify_format(data)
    if format is None:
        raise NotAPhoto(
            "The file is not an image in a known format." if data else "The file is empty."
        )
    if format not in READABLE_FORMATS:
        raise make_unsupported_error(format)
    container = _PARSERS[format](data, limits)
    if format == "HEIF":
        _add_libheif_headers(container)
    elif format in ("AVIF", "BMP"):
        _add_pillow_headers(container, limits)
    limits.check_sizes(container.sizes)
    check_metadata(sum(len(v) for v in container.info.values() if isinstance(v, bytes)))
    return container


def _add_pillow_headers(container: Container, limits: Limits) -> None:
    try:
        image = open_with_pillow(container.format, container.streams[0])
    except Exception:
        # libavif refuses a valid image if its EXIF is damaged. Renaming the item hides it.
        if container.format != "AVIF" or b"Exif" not in container.streams[0]:
            raise
        container.streams = [container.streams[0].replace(b"Exif", b"skip", 1)]
        container.dropped.add(Dropped.UNREADABLE)
        image = open_with_pillow(container.format, container.streams[0])
    frame_count = getattr(image, "n_frames", 1)
    limits.check_frames(frame_count, 0)
    container.info |= image.info
    container.sizes = [image.size] * frame_count
    container.extra_pixels = _count_extra_pixels(container)
    if clap := container.info.get("clap"):
        container.crop = heif.get_clean_aperture(clap, image.size)
    if image.info.get("compression") in _BMP_RLE_COMPRESSIONS:  # Pillow decodes these in Python.
        container.extra_seconds += len(container.streams[0]) / 8e5 + math.prod(image.size) / 4e6


def _add_libheif_headers(container: Container) -> None:
    file = open_heif(container.streams[0])
    container.sizes = [file.size]
    container.extra_pixels = _count_extra_pixels(container)
    container.extra_seconds += math.prod(file.size) / 5e6 * file.has_alpha  # The output is a PNG.
    container.info = {key: file.info.get(key) for key in ("exif", "xmp", "icc_profile")}
    container.info["orientation"] = 1  # libheif applies the rotation and the crop itself.
    if nclx := file.info.get("nclx_profile"):
        container.code_points = nclx["color_primaries"], nclx["transfer_characteristics"]
    if len(file) > 1 or any(map(file.info.get, ("thumbnails", "depth_images", "aux"))):
        container.dropped.add(Dropped.EXTRA_IMAGES)


def _count_extra_pixels(container: Container) -> int:
    """Count the pixels that the decoder produces beyond the frames and their alpha planes."""
    frame_pixels = math.prod(container.sizes[0])
    expected = 2 * frame_pixels * len(container.sizes)
    return max(container.extra_pixels - frame_pixels, container.coded_pixels - expected, 0)
