"""Encodes a `Photo`. The file gets only its pixels and the allowed metadata."""

import io
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from PIL import Image
from PIL.ExifTags import Base as Tag

from atfs_sdk.photos import quality as qualities
from atfs_sdk.photos.alpha import has_hidden_pixels
from atfs_sdk.photos.containers import heif, webp
from atfs_sdk.photos.metadata import get_save_options
from atfs_sdk.photos.photo import Photo
from atfs_sdk.photos.pixel_limit import suspend_pillow_limit
from atfs_sdk.photos.quality import CodecSettings, get_codec_options

# Imported by name, or Pillow would import every one that it has.
_LAZY_PLUGINS = {"WEBP": "WebPImagePlugin", "AVIF": "AvifImagePlugin", "TIFF": "TiffImagePlugin"}


def encode_photo(photo: Photo, format: str, quality: int | None = None) -> bytes:
    """Encode `photo` in `format`, at `quality` or else the default quality."""
    return encode_with_settings(photo, format, choose_initial_settings(photo, format, quality))


def choose_initial_settings(photo: Photo, format: str, quality: int | None) -> CodecSettings:
    if quality is not None:
        return qualities.get_explicit_settings(format, quality)
    if format == "WEBP" and photo.lossless:
        return CodecSettings(None)
    return qualities.get_default_settings(format, photo.frames[0].image.size)


@suspend_pillow_limit()
def encode_with_settings(photo: Photo, format: str, settings: CodecSettings) -> bytes:
    if format in _LAZY_PLUGINS:
        import_module(f"PIL.{_LAZY_PLUGINS[format]}")
    if format == "TIFF":
        return _encode_pages(photo)
    first = photo.frames[0]
    options = get_codec_options(format, settings) | get_save_options(
        photo.metadata, first.profile, format
    )
    if photo.loop_count is not None:
        if format == "WEBP" and settings.quality and any(map(has_hidden_pixels, photo.frames)):
            # Pillow's animation encoder has no `exact` option.
            stills = [save_image(frame.merge_alpha(), format, options) for frame in photo.frames]
            durations = [round(frame.duration) for frame in photo.frames]
            return webp.join_stills(stills, durations, photo.loop_count)
        options |= _get_animation_options(photo, format)
    if format == "JPEG" and photo.progressive:
        # Pillow's fixed buffer overflows on noise at a high quality. Baseline has no such limit.
        with suppress(OSError):
            return save_image(first.image, format, options | {"progressive": True})
    data = save_image(first.merge_alpha(), format, options)
    if format == "AVIF" and photo.loop_count and photo.frames[1:]:
        return heif.set_loop_count(data, photo.loop_count)
    return data


def save_image(image: Image.Image, format: str, options: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def _get_animation_options(photo: Photo, format: str) -> dict[str, Any]:
    durations = [frame.duration for frame in photo.frames]
    if format != "PNG":
        durations = [round(duration) for duration in durations]
    options: dict[str, Any] = {
        "save_all": True,
        "append_images": [frame.merge_alpha() for frame in photo.frames[1:]],
        "duration": durations if photo.frames[1:] else durations[0],
    }
    if format == "WEBP":  # Pillow's own default for an animation, as each frame is tried twice.
        options["method"] = 0
    if format != "GIF":
        return options | {"loop": photo.loop_count}
    return (
        options
        if photo.loop_count == 1
        else options | {"loop": max((photo.loop_count or 0) - 1, 0)}
    )


def _encode_pages(photo: Photo) -> bytes:
    """Encode a TIFF page by page, because each has its own profile and density."""
    from PIL.TiffImagePlugin import AppendingTiffWriter

    file = io.BytesIO()
    with AppendingTiffWriter(file) as writer:
        for index, frame in enumerate(photo.frames):
            dpi = photo.page_dpis[index] if photo.page_dpis else photo.metadata.dpi
            options = get_save_options(replace(photo.metadata, dpi=dpi), frame.profile, "TIFF")
            # On grain, LZW of each pixel's difference from the last is quick and small.
            options["compression"], options["tiffinfo"][Tag.Predictor] = "tiff_lzw", 2
            writer.write(save_image(frame.merge_alpha(), "TIFF", options))
            writer.newFrame()
    return file.getvalue()
