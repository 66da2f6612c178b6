"""Measures how much of the perturbation survives a lossy codec.

A codec removes fine detail, and the perturbation partly opposes that detail. The codec's error
therefore correlates with the perturbation even in an unprotected photo. Retention is the
projection of `decode(encode(protected)) - decode(encode(original))`, which excludes that error.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from PIL import Image

from atfs_sdk.photos.difference import Difference, measure_difference
from atfs_sdk.photos.encode import encode_with_settings
from atfs_sdk.photos.limits import NO_LIMITS
from atfs_sdk.photos.photo import Frame, Photo
from atfs_sdk.photos.probe import read_container
from atfs_sdk.photos.quality import CodecSettings
from atfs_sdk.photos.readers import decode_frames
from atfs_sdk.photos.sampling import sample_photo

MIN_RETENTION = 0.2  # Rounding alone leaves up to about this much at the lowest quality.

_SAMPLING_MARGIN = 0.2  # An estimate this close to MIN_RETENTION is repeated on every pixel.


def subtract_codec_error(
    difference: Difference, original: Photo, protected: Photo, format: str, settings: CodecSettings
) -> Difference:
    """Return `difference`, with the retention that the unprotected photo would score subtracted."""
    bias = _measure_bias(sample_photo(original), sample_photo(protected), format, settings)
    if difference.retention - bias < MIN_RETENTION + _SAMPLING_MARGIN:
        bias = _measure_bias(original, protected, format, settings)
    return replace(difference, retention=difference.retention - bias)


def measure_encoded(original: Photo, protected: Photo, data: bytes) -> Difference:
    """Decode the file `data`, and measure it against `original` and `protected`."""
    container = read_container(data, NO_LIMITS)
    images: Iterator[Image.Image] = (frame.image for frame in decode_frames(container))
    if len(container.sizes) < len(original.frames):
        images = _align_by_timestamp(original.frames, images)
    frames = zip(original.frames, protected.frames, images, strict=True)
    return measure_difference((before, after.image, image) for before, after, image in frames)


def _measure_bias(original: Photo, protected: Photo, format: str, settings: CodecSettings) -> float:
    difference = measure_encoded(
        original, protected, encode_with_settings(original, format, settings)
    )
    return difference.retention if math.isfinite(difference.psnr) else 0


def _align_by_timestamp(
    frames: list[Frame], images: Iterator[Image.Image]
) -> Iterator[Image.Image]:
    """Yield the image shown at the start of each of `frames`. WebP merges similar frames."""
    image, start = next(images), 0
    end = image.info["duration"]
    for index, frame in enumerate(frames):
        if index and start >= end and (next_image := next(images, None)):
            image, end = next_image, end + next_image.info["duration"]
        yield image
        start += round(frame.duration)
