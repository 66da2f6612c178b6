"""Encodes a protected photo within a size limit, and verifies that the perturbation is retained."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from atfs_sdk.errors import BadImage
from atfs_sdk.hooks import trace_stage
from atfs_sdk.photos import quality as qualities
from atfs_sdk.photos.difference import Difference, measure_difference
from atfs_sdk.photos.encode import choose_initial_settings, encode_with_settings, save_image
from atfs_sdk.photos.photo import Frame, Photo
from atfs_sdk.photos.pixel_limit import suspend_pillow_limit
from atfs_sdk.photos.quality import CodecSettings, get_codec_options
from atfs_sdk.photos.retention import MIN_RETENTION, measure_encoded, subtract_codec_error
from atfs_sdk.photos.sampling import stack_bands

# Below the target retention, a higher quality is tried.
_TARGET_RETENTION = 0.5
_REFINED_TARGET_RETENTION = 0.7  # Optimization steps add fine detail that is costly to compute.
_LOSSY_WEBP_FACTOR = 0.6  # Scales the target: lossless WebP is five times the size.

_BAND_ROWS = 16  # JPEG encodes each band of this height independently.
_SAMPLE_PIXELS = 500_000
_MIN_SAMPLED_PIXELS = 3_000_000


@dataclass(frozen=True)
class VerifiedOutput:
    """An encoded file, and its measured difference from the original."""

    data: bytes
    difference: Difference
    notes: tuple[str, ...] = ()


@suspend_pillow_limit()
@trace_stage("encode")
def encode_verified(
    original: Photo,
    protected: Photo,
    format: str,
    quality: int | None,
    *,
    refined: bool,
    min_retention: float = MIN_RETENTION,
) -> VerifiedOutput:
    """Encode `protected` at `quality`, or with None at a quality that retains the perturbation.

    Raises `BadImage` if the output retains less than `min_retention`.
    """
    target = None if quality else _REFINED_TARGET_RETENTION if refined else _TARGET_RETENTION
    settings = choose_initial_settings(protected, format, quality)
    if settings.quality is None:
        data = encode_with_settings(protected, format, settings)
        return VerifiedOutput(data, validate_retention(measure_lossless(original, protected)))
    if format == "JPEG":
        delivery = _encode_jpeg(original, protected, settings, target)
    else:
        delivery = _encode_predictive(original, protected, format, settings, target)
    retention = max(delivery.difference.retention, 0)
    codec = f"{format} at quality={quality}" if quality else format
    summary = f"{codec} retained {int(retention * 100)}% of the perturbation"
    if retention < min_retention:
        raise BadImage(
            f"{summary}, below the minimum of {min_retention:.0%}. "
            'Increase quality, or set output_format="PNG".'
        )
    if retention < _TARGET_RETENTION:
        note = f"{summary}. JPEG at a high quality retains more."
        return replace(delivery, notes=(*delivery.notes, note))
    return delivery


def measure_lossless(original: Photo, protected: Photo) -> Difference:
    """Measure an output that stores the protected pixels losslessly."""
    pairs = zip(original.frames, protected.frames, strict=True)
    return measure_difference((before, after.image, after.image) for before, after in pairs)


def validate_retention(difference: Difference) -> Difference:
    """Return the `difference` of a lossless output, or raise `BadImage` if it is zero."""
    if difference.retention < MIN_RETENTION:
        raise BadImage("The perturbation changed no visible pixel. Increase epsilon.")
    return difference


def _iter_fallbacks(format: str, settings: CodecSettings) -> Iterator[CodecSettings]:
    for fallback in qualities.QUALITY_FALLBACKS[format]:
        if fallback.quality is None or fallback > settings:
            yield fallback


def _encode_jpeg(
    original: Photo, protected: Photo, settings: CodecSettings, target: float | None
) -> VerifiedOutput:
    sample = _JpegSample(original.frames[0], protected.frames[0].image)

    def measure(settings: CodecSettings) -> Difference:
        return subtract_codec_error(sample.measure(settings), original, protected, "JPEG", settings)

    size = protected.frames[0].image.size
    max_growth = qualities.get_max_jpeg_growth(size)
    source_bytes = original.file_size if original.format == "JPEG" and target else None
    max_bytes = max_growth * source_bytes if source_bytes else None
    candidates = [settings]
    if max_bytes:  # The qualities that fit according to the sample, or else the lowest.
        candidates = [
            CodecSettings(q)
            for q in range(qualities.get_min_quality(size), qualities.MAX_JPEG_QUALITY + 1)
        ]
        if sample.estimate_bytes(candidates[-1]) > max_bytes:
            fitting_count = bisect_right(candidates, max_bytes, key=sample.estimate_bytes)
            candidates = candidates[: max(fitting_count, 1)]
    while True:
        settings = candidates.pop()
        difference = measure(settings)
        for fallback in _iter_fallbacks("JPEG", settings):
            if not target or difference.retention >= target:
                break
            settings, difference, candidates = fallback, measure(fallback), []
        data = encode_with_settings(protected, "JPEG", settings)
        image_bytes = len(data) - _count_metadata_bytes(data)
        if not max_bytes or image_bytes <= max_bytes:
            return VerifiedOutput(data, difference)
        if not candidates:
            growth = image_bytes / max_bytes * max_growth
            return VerifiedOutput(
                data, difference, (_describe_growth(growth, max_growth, "its size"),)
            )


def _count_metadata_bytes(jpeg: bytes) -> int:
    """Pillow writes all metadata between the JFIF segment and the first quantization table."""
    start = offset = 20
    while jpeg[offset + 1] != 0xDB:
        offset += 2 + int.from_bytes(jpeg[offset + 2 : offset + 4])
    return offset - start


class _JpegSample:
    """Evenly spaced bands of a large photo, or all of a small one.

    A band encodes and decodes as it does in the whole file, except for its first and last row,
    whose chroma is interpolated with the next band's. So it predicts the file's size and error.
    """

    def __init__(self, original: Frame, protected: Image.Image) -> None:
        width, height = protected.size
        self._is_sampled = width * height > _MIN_SAMPLED_PIXELS and height >= 2 * _BAND_ROWS
        self._original, self._protected = original, protected
        if self._is_sampled:
            total_bands = height // _BAND_ROWS
            count = min(max(_SAMPLE_PIXELS // (width * _BAND_ROWS), 12), total_bands // 2)
            tops = [int((n + 0.5) * total_bands / count) * _BAND_ROWS for n in range(count)]
            self._protected = stack_bands(protected, tops, _BAND_ROWS)
            inner_tops = [top + 1 for top in tops]
            self._original = Frame(stack_bands(original.image, inner_tops, _BAND_ROWS - 2))
        self._fraction = self._protected.height / height
        self._files: dict[CodecSettings, bytes] = {}

    def estimate_bytes(self, settings: CodecSettings) -> float:
        """Estimate the whole file's size, with a margin that avoids most second encodings."""
        return len(self._encode(settings)) / self._fraction * (1.02 if self._is_sampled else 1)

    def measure(self, settings: CodecSettings) -> Difference:
        images: list[Image.Image] = [
            self._protected,
            JpegImageFile(io.BytesIO(self._encode(settings))),
        ]
        if self._is_sampled:
            inner_tops = range(1, self._protected.height, _BAND_ROWS)
            images = [stack_bands(image, inner_tops, _BAND_ROWS - 2) for image in images]
        difference = measure_difference([(self._original, images[0], images[1])])
        return replace(difference, sampled=self._is_sampled)

    def _encode(self, settings: CodecSettings) -> bytes:
        if settings not in self._files:
            self._files[settings] = save_image(
                self._protected, "JPEG", get_codec_options("JPEG", settings)
            )
        return self._files[settings]


def _encode_predictive(
    original: Photo, protected: Photo, format: str, settings: CodecSettings, target: float | None
) -> VerifiedOutput:
    """WebP and AVIF predict each block from its neighbors, so the whole file is measured."""

    def measure(data: bytes, settings: CodecSettings) -> Difference:
        difference = measure_encoded(original, protected, data)
        return subtract_codec_error(difference, original, protected, format, settings)

    data, plain_bytes = encode_with_settings(protected, format, settings), None
    if target and format == "WEBP":
        plain_bytes = len(
            encode_with_settings(original, format, CodecSettings(qualities.PLAIN_WEBP_QUALITY))
        )
        min_quality = qualities.get_min_quality(protected.frames[0].image.size)
        # The fast encoder method writes up to a tenth more than Pillow's default does.
        max_bytes = 0.9 * qualities.MAX_WEBP_GROWTH * plain_bytes
        while len(data) > max_bytes and (settings.quality or 0) > min_quality:
            settings = CodecSettings(max((settings.quality or 0) - 5, min_quality))
            data = encode_with_settings(protected, format, settings)
    difference = measure(data, settings)
    for fallback in _iter_fallbacks(format, settings):
        if not target or difference.retention >= target * (
            1 if fallback.quality else _LOSSY_WEBP_FACTOR
        ):
            break
        data = encode_with_settings(protected, format, fallback)
        difference = measure(data, fallback)
    if plain_bytes and len(data) > qualities.MAX_WEBP_GROWTH * plain_bytes:
        note = _describe_growth(len(data) / plain_bytes, qualities.MAX_WEBP_GROWTH, "a plain save")
        return VerifiedOutput(data, difference, (note,))
    return VerifiedOutput(data, difference)


def _describe_growth(growth: float, max_growth: float, baseline: str) -> str:
    return (
        f"The file grew to {growth:.1f} times {baseline}, past the usual limit of "
        f"{max_growth:.1f}: a smaller one would lose the protection."
    )
