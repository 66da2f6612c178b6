"""Resizing and cropping, which must come before protection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from atfs_sdk.photos import xmp
from atfs_sdk.photos.alpha import resize_frame
from atfs_sdk.photos.photo import Frame, Metadata, Photo, Reduction

# A large image is first shrunk by a cheap method, but stays this many times the final size.
_LARGE_PIXELS = 3_000_000
_HEADROOM = 1.5

Area = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Size:
    """One size that a site serves. A photo is never enlarged.

    The photo fits within `width` by `height`. With `crop` it fills them instead, and loses its
    edges. `format` and `quality` override the protector's `output_format` and `quality`.
    """

    width: int
    height: int
    crop: bool = False
    format: str | None = None
    quality: int | None = None


FULL_SIZE = Size(2**31, 2**31)


def plan_fit(frame: tuple[int, int], size: Size) -> tuple[tuple[int, int], Area]:
    """Return the output size of a `frame` for `size`, and the source area that it shows."""
    width, height = frame
    area_width, area_height = float(width), float(height)
    if size.crop:
        cover = min(width / size.width, height / size.height)
        area_width, area_height = min(size.width * cover, width), min(size.height * cover, height)
    scale = min(size.width / area_width, size.height / area_height, 1)
    target = (max(round(area_width * scale), 1), max(round(area_height * scale), 1))
    area = (
        (width - area_width) / 2,
        (height - area_height) / 2,
        (width + area_width) / 2,
        (height + area_height) / 2,
    )
    return target, area


def choose_decode_scale(frame: tuple[int, int], sizes: Sequence[Size]) -> int:
    """Return the factor by which an upright `frame` may be reduced while decoding for `sizes`."""
    if frame[0] * frame[1] < _LARGE_PIXELS or not sizes:
        return 1
    fits = [plan_fit(frame, size) for size in sizes]
    max_factor = min((area[2] - area[0]) / target[0] for target, area in fits) / _HEADROOM
    return next(
        (scale_factor for scale_factor in (8, 4, 2) if scale_factor <= min(max_factor, *frame)), 1
    )


def fit_photo(photo: Photo, size: Size) -> Photo:
    """Return `photo` resized to `size`. Frames that need no change are shared."""
    frames = [_fit_frame(f, photo.reduction or Reduction(f.image.size), size) for f in photo.frames]
    if frames[0] is photo.frames[0]:
        return replace(photo, frames=frames)
    full = (photo.reduction or photo.frames[0].image).size
    metadata = _fit_panorama(photo.metadata, full, size)
    return replace(photo, frames=frames, metadata=metadata, file_size=None, reduction=None)


def _fit_frame(frame: Frame, reduction: Reduction, size: Size) -> Frame:
    target, area = plan_fit(reduction.size, size)
    if target == reduction.size:
        return frame
    width, height = frame.image.size
    left, top, right, bottom = (
        (edge + padding) / reduction.factor
        for edge, padding in zip(area, reduction.padding * 2, strict=True)
    )
    gap = _HEADROOM if width * height >= _LARGE_PIXELS else None
    return resize_frame(frame, target, (left, top, right, bottom), gap)


def _fit_panorama(metadata: Metadata, full: tuple[int, int], size: Size) -> Metadata:
    """Scale a panorama's GPano tags, which are in pixels, to the output size."""
    try:
        values = [int(xmp.get_text(metadata.xmp, name)) for name in xmp.PANORAMA_PIXELS]
    except ValueError:
        return metadata
    if not all(abs(value) < 2**31 for value in values) or not values[1] or not values[4]:
        return metadata
    target, area = plan_fit(full, size)
    scaled_values = []
    for axis, (sphere, extent, offset) in enumerate([values[:3], values[3:]]):
        unit = extent / full[axis]  # The image may have been resized since it was tagged.
        scale = target[axis] / (area[axis + 2] - area[axis]) / unit
        scaled_values += [sphere * scale, target[axis], (offset + area[axis] * unit) * scale]
    texts = [xmp.make_text_items(str(round(value))) for value in scaled_values]
    return replace(metadata, xmp=metadata.xmp | dict(zip(xmp.PANORAMA_PIXELS, texts, strict=True)))
