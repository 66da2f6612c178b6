"""Operations on frames with transparency. A hidden pixel is one whose alpha is 0."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from atfs_sdk.photos.color import iter_strips
from atfs_sdk.photos.photo import Frame

_VISIBLE_TABLE = [0] + [255] * 255
_HIDDEN_TABLE = [255] + [0] * 255


def has_hidden_pixels(frame: Frame) -> bool:
    return frame.alpha is not None and frame.alpha.getextrema()[0] == 0


def fill_hidden_pixels(frame: Frame) -> Frame:
    """Return `frame` with each hidden pixel replaced by the mean of the nearest visible ones.

    This erases whatever the transparency hid. Black would do so too, but a lossy codec or a
    resize would blend it into the visible edge.
    """
    if frame.alpha is None or not has_hidden_pixels(frame):
        return frame
    return replace(frame, image=_fill(frame.image, frame.alpha.point(_VISIBLE_TABLE)))


def has_hidden_content(frame: Frame) -> bool:
    """Whether the hidden pixels have more than one color."""
    if frame.alpha is None or not has_hidden_pixels(frame):
        return False
    counts = frame.image.histogram(frame.alpha.point(_HIDDEN_TABLE))
    return sum(map(bool, counts)) > len(frame.image.mode)


def flatten_on_white(frame: Frame) -> Frame:
    if frame.alpha is None:
        return frame
    image = Image.new(frame.image.mode, frame.image.size, "white")
    image.paste(frame.image, mask=frame.alpha)
    return replace(frame, image=image, alpha=None)


def resize_frame(
    frame: Frame,
    size: tuple[int, int],
    box: tuple[float, float, float, float],
    reducing_gap: float | None,
) -> Frame:
    """Resize `box` of `frame` to `size` with Lanczos, weighting each color by its alpha.

    Pillow's own weighting rounds and clips to 8 bits, which discolors the edge.
    """

    def resize(image: Image.Image) -> Image.Image:
        return image.resize(size, Image.Resampling.LANCZOS, box, reducing_gap)

    if frame.alpha is None or frame.alpha.getextrema() == (255, 255):
        return replace(frame, image=resize(frame.image), alpha=frame.alpha and resize(frame.alpha))
    weights, bands = np.asarray(resize(frame.alpha.convert("F"))), []
    for name in frame.image.getbands():
        weighted = np.asarray(resize(_multiply(frame.image.getchannel(name), frame.alpha)))
        bands.append(_round_to_image(weighted / np.maximum(weights, 0.5)))
    image = Image.merge(frame.image.mode, bands)
    return fill_hidden_pixels(replace(frame, image=image, alpha=_round_to_image(weights)))


def _multiply(band: Image.Image, alpha: Image.Image) -> Image.Image:
    product = Image.new("F", band.size, None)
    for box in iter_strips(band.size):
        values = np.asarray(band.crop(box), np.float32) * np.asarray(alpha.crop(box))
        product.paste(Image.fromarray(values), box)
    return product


def _round_to_image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def _fill(image: Image.Image, mask: Image.Image) -> Image.Image:
    """Fill `image` where `mask` is 0 and not 255, recursively from half its size."""
    low, high = mask.getextrema()
    if low or not high:
        return image if low else Image.new(image.mode, image.size)
    small, small_mask = _normalize(_premultiply(image, mask).reduce(2))
    dilated, dilated_mask = _normalize(
        _premultiply(small, small_mask).filter(ImageFilter.BoxBlur(1))
    )
    dilated.paste(small, mask=small_mask)
    box = (0, 0, image.width / 2, image.height / 2)
    filled = _fill(dilated, dilated_mask).resize(image.size, Image.Resampling.NEAREST, box)
    filled.paste(image, mask=mask)
    return filled


def _premultiply(image: Image.Image, mask: Image.Image) -> Image.Image:
    return Frame(image, mask).merge_alpha().convert(f"{image.mode}a")


def _normalize(premultiplied: Image.Image) -> tuple[Image.Image, Image.Image]:
    """Return the straight colors of `premultiplied`, and a mask of where they are defined."""
    mode = premultiplied.mode.removesuffix("a")
    straight = premultiplied.convert(f"{mode}A")
    return straight.convert(mode), straight.getchannel("A").point(_VISIBLE_TABLE)
