"""Converts any Pillow mode to 8-bit gray or RGB with the same appearance, and separate alpha."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from atfs_sdk.errors import BadImage
from atfs_sdk.photos import cicp, primaries, profiles
from atfs_sdk.photos.containers import PARSE_ERRORS, Box, Dropped
from atfs_sdk.photos.photo import Frame

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

STANDARD_GAMMA = 1 / 2.2

_HIGH_DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_PROFILE_SPACES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}
_MAX_PROFILE_BYTES = 1_000_000  # Pillow cannot open a PNG with a larger one.
_STRIP_PIXELS = 250_000

# From a strip of RGB in 8 or 16 bits, to 8 bits as a screen shows it.
_Conversion = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ColorInfo:
    """A file's description of its color space. The first field that is set applies.

    Attributes:
        code_points: Primaries and a transfer curve, by ITU-T H.273.
        gamma: A PNG's.
        chromaticities: A PNG's white point and primaries, as `primaries.build_profile` takes them.
        is_adobe_rgb: Whether EXIF names that color space.
        low_bytes: Decodes the half of each 16-bit value that Pillow leaves out.
    """

    code_points: tuple[int, int] | None = None
    profile: object = None
    gamma: float | None = None
    chromaticities: tuple[float, ...] = ()
    is_adobe_rgb: bool = False
    low_bytes: Callable[[], Image.Image] | None = None


def convert_to_frame(
    image: Image.Image, colors: ColorInfo, dropped: set[Dropped], *, shared: bool = True
) -> tuple[Frame, list[str]]:
    """Convert `image` to a frame whose levels are about perceptually uniform, with notes.

    The frame has no metadata, and what is discarded is added to `dropped`. Unless `shared`, it may
    reuse `image`.
    """
    alpha, high_depth, notes = None, None, []
    if image.mode in _HIGH_DEPTH_MODES:
        high_depth, alpha = _read_high_depth_gray(image)
        color = Image.fromarray(_get_gamma_table(65535, 1.0)[high_depth])
    elif image.mode == "LAB":
        color, colors = _get_transform(None, "LAB").apply(image), ColorInfo()
    elif image.mode == "CMYK":
        profile = _validate_profile(colors.profile, "CMYK", dropped)
        color = _get_transform(profile, "CMYK").apply(image) if profile else image.convert("RGB")
        colors = ColorInfo()
    else:
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        if image.has_transparency_data:
            image = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
            alpha = image.getchannel("A")
        color = image if image.mode == mode and not shared else image.convert(mode)

    profile = _validate_profile(colors.profile, color.mode, dropped)
    is_untagged = not profile and not colors.code_points and color.mode == "RGB"
    if conversion := _choose_conversion(colors, profile, color.mode):
        low_image = colors.low_bytes() if colors.low_bytes and high_depth is None else None
        color, profile = _apply_conversion(color, high_depth, low_image, conversion[0]), None
        notes.append(conversion[1])
    if is_untagged:
        profile = _build_implied_profile(colors)
    for part in (color, alpha):
        if part is not None:
            part.info = {}
    return Frame(color, alpha, profile), notes


def needs_conversion(colors: ColorInfo) -> bool:
    """Whether `convert_to_frame` must convert every pixel, judging by the headers."""
    profile = colors.profile
    space = profile[16:20] if isinstance(profile, bytes) else None
    mode = next((mode for mode, name in _PROFILE_SPACES.items() if name == space), "RGB")
    return mode == "CMYK" or bool(
        _choose_conversion(colors, _validate_profile(profile, mode, set()), mode)
    )


def is_unusual_gamma(gamma: float | None) -> bool:
    return bool(gamma and abs(gamma / STANDARD_GAMMA - 1) > 0.05)


def convert_to_srgb(frame: Frame) -> Frame:
    """Return `frame` converted to sRGB, for an output format that cannot embed its profile."""
    if frame.profile is None:
        return frame
    image = (
        _get_transform(frame.profile, frame.image.mode).apply(frame.image).convert(frame.image.mode)
    )
    image.info = {}
    return replace(frame, image=image, profile=None)


def iter_strips(size: tuple[int, int]) -> Iterator[Box]:
    """Yield boxes of whole rows that are small enough to stay in the CPU cache."""
    width, height = size
    rows = max(_STRIP_PIXELS // width, 1)
    return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))


def _build_implied_profile(colors: ColorInfo) -> bytes | None:
    if colors.is_adobe_rgb:
        return primaries.build_adobe_rgb_profile()
    # An unusual gamma has been applied to the pixels by now.
    gamma = colors.gamma if colors.gamma and not is_unusual_gamma(colors.gamma) else STANDARD_GAMMA
    return primaries.build_profile(colors.chromaticities, 1 / gamma)


def _choose_conversion(
    colors: ColorInfo, profile: bytes | None, mode: str
) -> tuple[_Conversion, str] | None:
    """Return a conversion to sRGB and its note, or None if the pixels can stay as they are.

    In linear light, a perturbation of a few levels in the shadows would be dozens on screen.
    """
    if colors.code_points and cicp.differs_from_srgb(*colors.code_points):
        gamut, transfer = colors.code_points
        convert = partial(cicp.convert_to_srgb, primaries=gamut, transfer=transfer)
        return convert, "HDR or wide-gamut color was converted to sRGB."
    if profile and (len(profile) > _MAX_PROFILE_BYTES or _is_steep(profile, mode)):
        note = "The color profile is linear or very large, so the image was converted to sRGB."
        return partial(_apply_profile, profile, mode), note
    if not profile and colors.gamma and is_unusual_gamma(colors.gamma):
        power = STANDARD_GAMMA / colors.gamma
        note = "The PNG's unusual gamma was applied to its pixels."
        return lambda values: _get_gamma_table(np.iinfo(values.dtype).max, power).take(values), note
    return None


def _apply_conversion(
    image: Image.Image,
    high_depth: np.ndarray | None,
    low_image: Image.Image | None,
    convert: _Conversion,
) -> Image.Image:
    """Apply `convert` to `image`, with all 16 bits if available, to avoid banding in shadows."""
    result = Image.new(image.mode, image.size)
    for box in iter_strips(image.size):
        if high_depth is not None:
            values = high_depth[box[1] : box[3], :, None].repeat(3, 2)
        else:
            values = np.asarray(image.crop(box).convert("RGB"))
        if low_image is not None:
            values = values.astype(np.uint16) << 8 | np.asarray(low_image.crop(box).convert("RGB"))
        result.paste(Image.fromarray(convert(values)), box)
    return result


@lru_cache(8)
def _get_gamma_table(white: int, power: float) -> np.ndarray:
    table: np.ndarray = 255 * (np.arange(white + 1) / white) ** power
    return table.round().astype(np.uint8)


def _apply_profile(profile: bytes, mode: str, values: np.ndarray) -> np.ndarray:
    def convert(levels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(levels.astype(np.uint8)).convert(mode)
        return np.asarray(_get_transform(profile, mode).apply(image))

    if values.dtype == np.uint8:
        return convert(values)
    # Pillow's transforms take 8 bits, so each value is placed between its two neighbors.
    below, remainder = np.divmod(values, 257)
    dark, light = convert(below), convert(np.minimum(below + 1, 255))
    weighted: np.ndarray = dark * (257 - remainder).astype(np.uint32) + light * remainder
    return np.asarray((weighted + 128) // 257, np.uint8)


@lru_cache(4)
def _is_steep(profile: bytes, mode: str) -> bool:
    """Whether `profile` displays some step of 6 gray levels as more than 18."""
    ramp = np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, 2)
    displayed = _apply_profile(profile, mode, ramp)[0, :, 1].astype(int)
    return bool((displayed[6:] - displayed[:-6]).max() > 18)


@lru_cache(4)
def _get_transform(profile: bytes | None, mode: str) -> ImageCmsTransform:
    """Return a transform to sRGB from `profile`, or from Lab if it is None."""
    from PIL import ImageCms

    source = io.BytesIO(profile) if profile else ImageCms.createProfile("LAB")
    # Little CMS's shortcuts lose the shadows of a linear profile for gray.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)


def _validate_profile(profile: object, mode: str, dropped: set[Dropped]) -> bytes | None:
    """Return the sanitized `profile` if it applies to `mode`. Viewers ignore any other."""
    if not profile or not isinstance(profile, bytes):
        return None
    sanitized = (
        _sanitize_profile(profile, mode) if profile[16:20] == _PROFILE_SPACES[mode] else None
    )
    if sanitized is None:
        dropped.add(Dropped.PROFILE)
    elif sanitized != profile[: len(sanitized)] or profile[len(sanitized) :].strip(b"\0"):
        dropped.add(Dropped.PROFILE_EXTRAS)
    return sanitized


@lru_cache(4)
def _sanitize_profile(profile: bytes, mode: str) -> bytes | None:
    from PIL import ImageCms

    try:
        sanitized = profiles.sanitize_profile(profile)
        _get_transform(sanitized, mode)
    except (*PARSE_ERRORS, ImageCms.PyCMSError, OSError):
        return None
    return sanitized


def _read_high_depth_gray(image: Image.Image) -> tuple[np.ndarray, Image.Image | None]:
    """Return the 16-bit values and alpha of `image`. Pillow's conversion would clip at 255."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    white = 1.0 if image.mode == "F" else 2 ** tags.get(Tag.BitsPerSample, (16,))[0] - 1
    signed = image.mode == "I" and tags.get(Tag.SampleFormat, (1,))[0] == 2
    if image.mode == "I" and tags and not signed:
        values = values.view(np.uint32)
    if signed:  # Pillow saves 16-bit photos that it holds in mode I as signed 32-bit.
        white = min(white // 2, 65535)
    if not 0 <= values.min() <= values.max() <= white:
        raise BadImage(
            f"The image's values lie outside 0 to {white:g}, so its black and white are unknown. "
            "Save it with 8 or 16 bits."
        )
    scaled = values.astype(np.float32)
    scaled *= 65535 / white
    gray = scaled.round(out=scaled).astype(np.uint16)
    del scaled
    if tags.get(Tag.PhotometricInterpretation) == 0:  # White is zero.
        gray = ~gray
    transparent_value = image.info.get("transparency")
    alpha = (
        None
        if transparent_value is None
        else Image.fromarray(values != transparent_value).convert("L")
    )
    return gray, alpha
