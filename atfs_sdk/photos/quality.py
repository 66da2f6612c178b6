"""Codec settings that retain the perturbation, and the limits on a file's growth."""

from typing import Any, NamedTuple

LOSSY_FORMATS = ("JPEG", "WEBP", "AVIF")
MAX_JPEG_QUALITY = 95
MAX_WEBP_GROWTH, PLAIN_WEBP_QUALITY = 5, 80  # times a plain save at that quality

# The short sides of a web photo and a camera photo. Settings are interpolated between them.
_WEB_SIDE, _CAMERA_SIDE = 1080, 1536


class CodecSettings(NamedTuple):
    """A codec's `quality`, or None for lossless. Chroma is 4:2:0 unless `full_chroma`."""

    quality: int | None
    full_chroma: bool = False


# Tried in order where the default retains too little of the perturbation.
QUALITY_FALLBACKS = {
    "JPEG": [
        *(CodecSettings(q) for q in (80, 85, 90, 95)),
        *(CodecSettings(q, True) for q in (95, 98, 100)),
    ],
    "WEBP": [CodecSettings(95), CodecSettings(None)],
    "AVIF": [CodecSettings(92, True), CodecSettings(100, True)],
}
# For a PIL image that PGD steps protected. Its `save` cannot measure the retention.
REFINED_SETTINGS = {
    "JPEG": CodecSettings(95, True),
    "WEBP": CodecSettings(95),
    "AVIF": CodecSettings(92, True),
}


def get_default_settings(format: str, size: tuple[int, int]) -> CodecSettings:
    """Return the settings for an output with no size limit. A larger photo tolerates more loss."""
    if format not in LOSSY_FORMATS:
        return CodecSettings(None)
    web, camera = {"JPEG": (90, 85), "WEBP": (88, 85), "AVIF": (82, 75)}[format]
    return CodecSettings(round(_interpolate(size, web, camera)))


def get_min_quality(size: tuple[int, int]) -> int:
    """Return the lowest JPEG or WebP quality that is chosen to meet a size limit."""
    return round(_interpolate(size, 80, 70))


def get_max_jpeg_growth(size: tuple[int, int]) -> float:
    return _interpolate(size, 2.5, 1.5)


def get_explicit_settings(format: str, quality: int) -> CodecSettings:
    """Return the settings for the caller's `quality`. Above 95, chroma is not subsampled."""
    return (
        CodecSettings(quality, full_chroma=quality > 95)
        if format in LOSSY_FORMATS
        else CodecSettings(None)
    )


def get_codec_options(format: str, settings: CodecSettings) -> dict[str, Any]:
    """Return the arguments of Pillow's `save`. More encoder effort would save few bytes."""
    quality, subsampling = settings.quality, "4:4:4" if settings.full_chroma else "4:2:0"
    if format == "JPEG":
        return {"quality": quality, "subsampling": subsampling}
    if format == "WEBP" and quality is None:
        return {"lossless": True, "exact": True, "quality": 25, "method": 1}
    if format == "WEBP":
        # Without `exact`, libwebp recolors hidden blocks, and that color bleeds into the edge.
        return {"quality": quality, "method": 2, "exact": True}
    if format == "AVIF":
        exact_alpha = {"alpha:lossless": "1"}
        return {"quality": quality, "subsampling": subsampling, "speed": 9, "advanced": exact_alpha}
    if format == "TIFF":
        return {"compression": "tiff_adobe_deflate"}
    return {"compress_level": 2} if format == "PNG" else {}


def _interpolate(size: tuple[int, int], web: float, camera: float) -> float:
    fraction = (min(size) - _WEB_SIDE) / (_CAMERA_SIDE - _WEB_SIDE)
    return web + (camera - web) * min(max(fraction, 0), 1)
