"""How an editor resizes and crops a photo before its encoder reads it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

from atfs_sdk.geometry.shapes import Box, Shape, compute_editor_shape, round_down

FILTERS = ("lanczos", "bicubic", "bilinear")

# The sizes that FLUX.1 Kontext was trained at, near 1024 by 1024, in either orientation.
_KONTEXT_SHORT_SIDES = (672, 688, 720, 752, 800, 832, 880, 944, 1024)
_KONTEXT_LONG_SIDES = (1568, 1504, 1456, 1392, 1328, 1248, 1184, 1104, 1024)
_KONTEXT_MULTIPLE = 16  # The pipeline rounds both sides down to this before it takes their ratio.


class ResizeCrop(NamedTuple):
    """Resize a photo to `resized` with `filter`, then crop it to `crop_box`."""

    resized: Shape
    crop_box: Box
    filter: str = "lanczos"

    @classmethod
    def from_shape(cls, shape: Shape, filter: str = "lanczos") -> "ResizeCrop":
        return cls(shape, Box(0, 0, *shape), filter)

    @property
    def shape(self) -> Shape:
        return self.crop_box.height, self.crop_box.width

    def apply(self, image: Image.Image) -> Image.Image:
        resized = image.resize(self.resized[::-1], Image.Resampling[self.filter.upper()])
        return resized.crop(self.crop_box.corners)


class FramingSizes(NamedTuple):
    """The parameters of a framing. `Extractor` documents each."""

    side: int
    multiple: int
    crop: float


def _frame_short_side(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    return ResizeCrop.from_shape(compute_editor_shape(source_shape, sizes.side, sizes.multiple))


def _frame_own_size(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    return ResizeCrop.from_shape(_round_shape_down(source_shape, sizes.multiple))


def _frame_area(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    ratio = source_shape[1] / source_shape[0]
    width = math.sqrt(sizes.side**2 * ratio)
    rows, columns = (max(round(length / sizes.multiple), 1) for length in (width / ratio, width))
    return ResizeCrop.from_shape((rows * sizes.multiple, columns * sizes.multiple))


def _frame_area_limit(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    scale = min(math.sqrt(sizes.side**2 / math.prod(source_shape)), 1)
    height, width = (max(int(length * scale), sizes.multiple) for length in source_shape)
    return _crop_center((height, width), _round_shape_down((height, width), sizes.multiple))


def _frame_kontext(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    landscape_shapes = list(zip(_KONTEXT_SHORT_SIDES, _KONTEXT_LONG_SIDES, strict=True))
    candidates = sorted(
        landscape_shapes + [(width, height) for height, width in landscape_shapes], reverse=True
    )
    rows, columns = _round_shape_down(source_shape, _KONTEXT_MULTIPLE)
    height, width = min(
        candidates, key=lambda candidate: abs(candidate[1] / candidate[0] - columns / rows)
    )
    scaled = height * sizes.side // 1024, width * sizes.side // 1024
    return ResizeCrop.from_shape(_round_shape_down(scaled, sizes.multiple))


def _frame_square(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    return ResizeCrop.from_shape((sizes.side, sizes.side))


def _frame_center_square(source_shape: Shape, sizes: FramingSizes) -> ResizeCrop:
    short_side = round(sizes.side / sizes.crop)
    height, width = (length * short_side // min(source_shape) for length in source_shape)
    return _crop_center((height, width), (sizes.side, sizes.side))


def _round_shape_down(shape: Shape, multiple: int) -> Shape:
    return round_down(shape[0], multiple), round_down(shape[1], multiple)


def _crop_center(resized: Shape, crop_shape: Shape) -> ResizeCrop:
    return ResizeCrop(
        resized,
        Box((resized[0] - crop_shape[0]) // 2, (resized[1] - crop_shape[1]) // 2, *crop_shape),
    )


FRAMINGS: dict[str, Callable[[Shape, FramingSizes], ResizeCrop]] = {
    "short-side": _frame_short_side,
    "own-size": _frame_own_size,
    "area": _frame_area,
    "area-limit": _frame_area_limit,
    "kontext": _frame_kontext,
    "square": _frame_square,
    "centre-square": _frame_center_square,
    "faces": _frame_square,  # applied to each face, or to the whole photo if it has none
}
