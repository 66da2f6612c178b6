"""Stage 2: runs each format's decoder. Decoders are imported on first use, for a fast start."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from PIL import Image, ImageFile

from atfs_sdk.photos.containers import Container, jpeg
from atfs_sdk.photos.jpeg_integrity import check_scan_data
from atfs_sdk.photos.pixel_limit import UnlimitedAvifDecoder

_PILLOW_NAMES = {"WEBP": "WebP"}
_FILLERS = (b"\0" * 16, b"\xaa" * 16)


@dataclass(frozen=True)
class DecodedFrame:
    """One frame as its decoder returns it. It is valid until the next one is decoded.

    Attributes:
        shared: Whether `image` belongs to a decoder or a caller, and so must be copied.
        orientation: A page's own orientation, which replaces the file's.
        low_bytes: Decodes the low byte of each 16-bit value, which Pillow discards.
    """

    image: Image.Image
    profile: object
    shared: bool = True
    orientation: object = None
    low_bytes: Callable[[], Image.Image] | None = None


def decode_frames(container: Container, decode_scale: int = 1) -> Iterator[DecodedFrame]:
    """Yield each frame of `container`. A JPEG's sides are divided by `decode_scale`."""
    format, profile = container.format, container.info.get("icc_profile")
    if format == "JPEG":
        yield DecodedFrame(_decode_jpeg(container, decode_scale), profile, shared=False)
    elif format == "PNG":
        for stream in container.streams:
            image = _open_png(stream)
            low_bytes = _get_low_byte_decoder(image, partial(_open_png, stream))
            image.load()
            yield DecodedFrame(image, profile, shared=False, low_bytes=low_bytes)
    elif format in ("GIF", "BMP"):
        for stream in container.streams:
            image = open_with_pillow(format, stream)
            image.load()
            yield DecodedFrame(image, profile, shared=False)
    elif format == "TIFF":
        yield from _decode_pages(container)
    elif format == "HEIF":
        yield DecodedFrame(open_heif(container.streams[0]).to_pillow(), profile, shared=False)
    else:
        animation = open_with_pillow(format, container.streams[0])
        if format == "AVIF":
            animation._decoder = UnlimitedAvifDecoder(animation._decoder)
        for index in range(len(container.sizes)):
            animation.seek(index)
            animation.load()
            yield DecodedFrame(animation, profile)


def open_with_pillow(format: str, data: bytes) -> Any:
    """Open `data` with the plugin for `format`, so that Pillow tries no other."""
    name = _PILLOW_NAMES.get(format, format.title())
    return getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(io.BytesIO(data))


def open_heif(data: bytes) -> Any:
    import pi_heif

    return pi_heif.open_heif(io.BytesIO(data))


def _decode_jpeg(container: Container, decode_scale: int) -> Image.Image:
    def decode(stream: bytes) -> Image.Image:
        image: ImageFile.ImageFile = open_with_pillow("JPEG", stream)
        if decode_scale > 1:
            image.draft(None, (image.width // decode_scale, image.height // decode_scale))
        image.decodermaxblock = len(stream)  # The arithmetic decoder cannot suspend for more data.
        image.load()
        return image

    def decode_unterminated(stream: bytes) -> Image.Image:
        """The image is complete if the bytes that follow it have no effect."""
        end = b"" if container.in_one_scan else jpeg.END
        image, other = (decode(stream + filler + end) for filler in _FILLERS)
        if image != other:
            raise EOFError("it ends before its image does")
        return image

    (stream,) = container.streams
    image = decode(stream) if container.has_end else decode_unterminated(stream)
    terminated = stream if container.has_end else stream + jpeg.END
    if not check_scan_data(terminated, image.mode, scalable=container.scalable):
        decode_unterminated(terminated.removesuffix(jpeg.END))
    return image


def _open_png(stream: bytes) -> ImageFile.ImageFile:
    image: ImageFile.ImageFile = open_with_pillow("PNG", stream)
    bit_depth, transparent_color = stream[24], image.info.get("transparency")
    # Pillow scales 16-bit RGB pixels to 8 bits, but not the transparent color.
    if transparent_color is not None and image.mode == "RGB":
        image.info["transparency"] = tuple(value >> bit_depth - 8 for value in transparent_color)
    return image


def _decode_pages(container: Container) -> Iterator[DecodedFrame]:
    from atfs_sdk.photos.tiff_reader import TiffReader

    def seek(reader: TiffReader, index: int) -> TiffReader:
        reader.seek(index)
        return reader

    # Pillow decodes in place, so the low bytes need their own reader.
    reader, low_byte_reader = (TiffReader(io.BytesIO(container.streams[0])) for _ in range(2))
    for page in container.pages:
        reader.seek(page.directory_index)
        reopen = partial(seek, low_byte_reader, page.directory_index)
        low_bytes = None if reader.is_planar else _get_low_byte_decoder(reader, reopen)
        reader.load()
        yield DecodedFrame(reader, page.profile, orientation=page.orientation, low_bytes=low_bytes)


def _get_raw_mode(image: ImageFile.ImageFile) -> str:
    args: Any = image.tile[0].args if image.tile else ""
    return args if isinstance(args, str) else str(args[0])


def _get_low_byte_decoder(
    image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]
) -> Callable[[], Image.Image] | None:
    """Return None unless the unloaded `image` has 16-bit color, of which Pillow keeps 8 bits."""
    is_16_bit = _get_raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16", "LA;16"))
    return partial(_decode_low_bytes, reopen) if is_16_bit else None


def _decode_low_bytes(reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """With the opposite byte order, Pillow keeps the low byte of each value."""
    image = reopen()
    mode = _get_raw_mode(image)
    swapped = "RGBA" if mode == "LA;16B" else mode[:-1] + ("L" if mode.endswith("B") else "B")
    image.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))  # type: ignore[index]
        for tile in image.tile
    ]
    image.load()
    return image.getchannel("G") if mode == "LA;16B" else image
