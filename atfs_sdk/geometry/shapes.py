"""The shapes that editors work at, and the splitting of large images."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

Shape = tuple[int, int]

_MAX_WORKING_PIXELS = 6_000_000


class Box(NamedTuple):
    """A region, in pixels."""

    top: int
    left: int
    height: int
    width: int

    def crop(self, array: Any) -> Any:
        """Return this region of an array or a tensor, as a view."""
        return array[..., self.top : self.top + self.height, self.left : self.left + self.width]

    @property
    def corners(self) -> tuple[int, int, int, int]:
        """(left, top, right, bottom), as Pillow takes a box."""
        return self.left, self.top, self.left + self.width, self.top + self.height


def get_shape(array: Any) -> Shape:
    return array.shape[-2], array.shape[-1]


def compute_editor_shape(shape: Shape, side: int, multiple: int) -> Shape:
    """Downscale `shape` to a short side of at most `side`, and round it down to `multiple`."""
    return scale_shape(shape, min(1.0, side / min(shape)), multiple)


def scale_shape(shape: Shape, scale: float, multiple: int) -> Shape:
    height, width = (round_down(round(length * scale), multiple) for length in shape)
    return height, width


def round_down(length: int, multiple: int) -> int:
    """Round `length` down to a multiple of `multiple`, but never to zero."""
    return max(length // multiple, 1) * multiple


def split_into_tiles(
    shape: Shape, max_pixels: int, multiple: int, max_side: int | None = None
) -> list[Box]:
    """Cover `shape` with few equal tiles of at most `max_pixels`, aligned to `multiple`."""
    counts, sides = [1, 1], list(shape)
    while max(sides) > multiple and (
        math.prod(sides) > max_pixels or max(sides) > (max_side or math.inf)
    ):
        axis = sides.index(max(sides))
        counts[axis] += 1
        sides[axis] = math.ceil(shape[axis] / counts[axis] / multiple) * multiple
    starts = [
        sorted({min(i * side, length - side) for i in range(count)})
        for length, side, count in zip(shape, sides, counts, strict=True)
    ]
    return [Box(top, left, *sides) for top, left in itertools.product(*starts)]


def split_into_sections(shape: Shape, working_shape: Shape) -> Iterator[Box]:
    """Split an image of extreme aspect ratio into sections whose working images fit in memory.

    Nearly every photo is one section.
    """
    short_side, long_side = sorted(shape)
    section_count = math.ceil(
        max(min(working_shape), 32) * max(working_shape) / _MAX_WORKING_PIXELS
    )
    stride = math.ceil(max(long_side / section_count, short_side) / 64) * 64
    for start in range(0, long_side, stride):
        length = min(stride, long_side - start)
        yield (
            Box(start, 0, length, short_side)
            if shape[0] > shape[1]
            else Box(0, start, short_side, length)
        )
