"""The probe and decode stages for a caller's PIL image, which has no file to parse."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from PIL import Image
from PIL.ExifTags import Base as Tag

from atfs_sdk.errors import BadImage
from atfs_sdk.photos.containers import Container, Dropped, Page, tiff
from atfs_sdk.photos.formats import READABLE_FORMATS
from atfs_sdk.photos.limits import NO_LIMITS, Limits
from atfs_sdk.photos.metadata import ParsedMetadata, read_raw_metadata
from atfs_sdk.photos.probe import Probe
from atfs_sdk.photos.readers import DecodedFrame

_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF", "GIF")


def get_format(image: Image.Image) -> str:
    """Return the format that `image` was opened from if the SDK reads it, or else ""."""
    format = "JPEG" if image.format == "MPO" else image.format
    return format if format in READABLE_FORMATS else ""


def read_unmodified_file(image: Any) -> bytes | None:
    """Return the file of `image` if it is still as `Image.open` returned it."""
    with suppress(Exception):
        if image._im is None and not image.tell():
            data = NO_LIMITS.read(image.fp)
            reopened = type(image)(io.BytesIO(data))
            if (reopened.size, reopened.mode, reopened.info) == (
                image.size,
                image.mode,
                image.info,
            ):
                return data
    return None


def list_frames(image: Any, limits: Limits) -> tuple[Container, list[int]]:
    """Return the structure of `image` and the indices of its frames, without loading any."""
    container = Container(get_format(image))
    if hasattr(image, "tag_v2"):
        _add_pages(container, image, limits)
        indices = [page.directory_index for page in container.pages]
    else:
        indices = [image.tell()]
        if container.format in _ANIMATED_FORMATS:
            # An APNG may start with a still image that is not part of the animation.
            first, end = int(bool(image.info.get("default_image"))), getattr(image, "n_frames", 1)
            limits.check_frames(end - first, 0)
            indices = list(range(first, end))
        container.sizes = [image.size] * len(indices)
    limits.check_sizes(container.sizes)
    return container, indices


def probe_image(image: Image.Image, container: Container, first_index: int) -> Probe:
    """Complete `container` from the metadata of `image`, some of which appears only on loading."""
    image.seek(first_index)
    image.load()
    info, loop = image.info, image.info.get("loop")
    if container.format == "GIF":  # It counts repeats, with 0 for an endless loop.
        loop = 1 if loop is None else loop and loop + 1
    if container.format in _ANIMATED_FORMATS:
        container.loop_count = loop or 0
    if "srgb" not in info:
        container.gamma = info.get("gamma")
        container.chromaticities = tuple(info.get("chromaticity", ()))
    if image.format == "MPO":
        container.dropped.add(Dropped.EXTRA_IMAGES)
    container.progressive = container.format == "JPEG" and bool(info.get("progressive"))
    container.info = read_raw_metadata(image)
    if container.format in ("HEIF", "TIFF"):  # Their plugins have applied the orientation.
        container.info["orientation"] = 1
    return Probe(container, ParsedMetadata(container.info))


def load_frames(image: Image.Image, indices: list[int]) -> Iterator[DecodedFrame]:
    for index in indices:
        image.seek(index)
        image.load()
        yield DecodedFrame(image, image.info.get("icc_profile"))


def _add_pages(container: Container, image: Any, limits: Limits) -> None:
    from atfs_sdk.photos.tiff_reader import is_misread

    for index in count():
        try:
            image.seek(index)
        except EOFError:
            break
        tags = image.tag_v2
        tiff.reject_camera_raw(tags, is_first=index == 0)
        if is_misread(image):
            raise BadImage("Pillow misreads a TIFF that is stored in planes. Pass the file itself.")
        if index == 0 or not tiff.is_preview_or_mask(tags):
            container.sizes.append(image.size)
            orientation = tags.get(Tag.Orientation, 1)
            container.pages.append(Page(index, None, orientation, image.info.get("dpi")))
        limits.check_frames(max(len(container.pages), index // 2), 0)
