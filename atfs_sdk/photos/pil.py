"""PIL images whose `save` defaults to a quality that retains the perturbation."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

from PIL import Image, PngImagePlugin

from atfs_sdk.photos import quality as qualities
from atfs_sdk.photos.encode import encode_photo
from atfs_sdk.photos.metadata import ParsedMetadata, get_save_options, read_raw_metadata
from atfs_sdk.photos.photo import Photo
from atfs_sdk.photos.pixel_limit import suspend_pillow_limit

_QUALITY_OPTIONS = {"quality", "qtables", "lossless"}
_METADATA_OPTIONS = {"exif", "tiffinfo"}


class ProtectedImage(Image.Image):
    """An image whose `save` defaults to the SDK's settings. Explicit options override them."""

    _quality: int | None = None  # the protector's keyword
    _refined = False  # by steps of optimization, whose perturbation is finer
    _exif_bytes: bytes | None = None  # as returned: any other in `info` is the caller's

    def _new(self, im: Any) -> Image.Image:
        """Pillow creates every copy, crop and conversion here. They keep the same defaults."""
        image: Any = super()._new(im)
        image.__class__ = ProtectedImage
        image._quality, image._refined = self._quality, self._refined
        image._exif_bytes = self._exif_bytes
        return cast(ProtectedImage, image)

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        selected_format = (format or _get_format_from_name(fp) or "").upper()
        defaults = {}
        if not _QUALITY_OPTIONS & params.keys():
            settings = qualities.get_default_settings(selected_format, self.size)
            if self._refined:
                settings = qualities.REFINED_SETTINGS.get(selected_format, settings)
            if self._quality:
                settings = qualities.get_explicit_settings(selected_format, self._quality)
            defaults = qualities.get_codec_options(selected_format, settings)
        metadata = ParsedMetadata(read_raw_metadata(self)).allowed
        if _METADATA_OPTIONS & params.keys():
            metadata = replace(metadata, author=None, copyright=None)
        profile = self.info.get("icc_profile")
        if selected_format == "WEBP" and self.mode in ("L", "LA"):  # It is written as RGB.
            profile = None
        metadata_options = {
            key: value
            for key, value in get_save_options(metadata, profile, selected_format).items()
            if value
        }
        if (
            self.info.get("exif", self._exif_bytes) != self._exif_bytes
            and selected_format != "TIFF"
        ):
            metadata_options["exif"] = self.info["exif"]
        if getattr(self, "is_animated", False) and selected_format in (
            "PNG",
            "WEBP",
            "AVIF",
            "TIFF",
        ):
            metadata_options["save_all"] = True
        super().save(fp, format, **metadata_options | defaults | params)


class _ProtectedAnimation(ProtectedImage, PngImagePlugin.PngImageFile):
    pass


@suspend_pillow_limit()
def convert_to_image(photo: Photo, quality: int | None, *, refined: bool) -> Image.Image:
    """Return `photo` as a PIL image with only allowed metadata. It may reuse the pixels."""
    first, *rest = photo.frames
    image: Any
    if rest and photo.loop_count is None:
        from atfs_sdk.photos.pil_pages import ProtectedPages

        image = ProtectedPages(io.BytesIO(encode_photo(photo, "TIFF")))
    elif rest:
        image = _ProtectedAnimation(io.BytesIO(encode_photo(photo, "PNG")))
    else:
        image = first.merge_alpha()
        image = image if type(image) is Image.Image else image.copy()
        image.__class__ = ProtectedImage
        image.format = photo.format
        options = get_save_options(photo.metadata, first.profile, None)
        image.info = {key: value for key, value in options.items() if value}
    image._quality, image._refined = quality, refined
    image._exif_bytes = image.info.get("exif")
    return cast(ProtectedImage, image)


def _get_format_from_name(file: str | bytes | os.PathLike[str] | IO[bytes]) -> str | None:
    name = file if isinstance(file, str | bytes | os.PathLike) else getattr(file, "name", "")
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    return Image.registered_extensions().get(Path(os.fsdecode(name)).suffix.lower())
