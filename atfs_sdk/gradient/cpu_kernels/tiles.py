"""The arithmetic of Winograd's algorithm: its matrices, and which pixels each tile holds."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Where a tile's polynomial is evaluated, besides infinity. Rounding grows least at these points.
_POINTS = {
    3: (0, 1),
    5: (0, 1, -1, -2),
    6: (0, 1, -1, 0.5, -2),
    10: (0, 0.42, -0.42, 0.81, -0.81, 1.24, -1.24, 2.38, -2.38),
}


@dataclass(frozen=True, eq=False)
class Tiling:
    """Winograd's matrices for a convolution along one axis of one tile.

    The output is `output_transform @ ((kernel @ taps) * (input_transform @ values))`.

    Attributes:
        step: The distance between the starts of two tiles in the input.
        margin: How far before the input the first tile starts.
    """

    input_transform: np.ndarray
    kernel: np.ndarray
    output_transform: np.ndarray
    step: int
    margin: int

    def count_tiles(self, length: int) -> int:
        """Return the number of tiles that `length` outputs need."""
        return (length + len(self.output_transform) - 1) // len(self.output_transform)


@cache
def build_tiling(side: int, stride: int, backward: bool) -> Tiling:
    """Build it for three taps and tiles `side` pixels apart. Both directions share `kernel`."""
    outputs = side // stride
    input_transform, kernel, output_transform = _build_toom_cook_matrices(
        outputs, taps=3 if stride == 1 else 2
    )
    if backward:  # Mirroring each tile on the way in and out mirrors the kernel.
        input_transform, output_transform = input_transform[:, ::-1], output_transform[::-1]
    if stride == 1:
        return Tiling(input_transform.copy(), kernel, output_transform.copy(), side, margin=1)
    # At stride 2, the outer taps meet only the even pixels, and the middle tap only the odd ones.
    taps, pixels = np.eye(3), np.eye(side + 1)
    kernel = np.vstack([kernel @ taps[::2], taps[[1] * outputs]])
    even, odd = pixels[::2], pixels[1::2]
    if backward:
        input_transform = np.vstack([input_transform, np.eye(outputs + 1)[1:]])
        return Tiling(
            input_transform,
            kernel,
            np.hstack([even[:-1].T @ output_transform, odd.T])[:-1],
            outputs,
            1,
        )
    input_transform = np.vstack([input_transform @ even, odd])
    return Tiling(
        input_transform, kernel, np.hstack([output_transform, np.eye(outputs)]), side, margin=0
    )


def _build_toom_cook_matrices(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = outputs + taps - 1
    points = np.array(_POINTS[size], float)

    def build_vandermonde(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    # The divisions go to the kernel, so that bfloat16 holds the other two matrices exactly.
    denominators = np.append((points[:, None] - points + np.eye(size - 1)).prod(1), 1)[:, None]
    input_transform = (np.linalg.inv(build_vandermonde(size)).T * denominators).round(12)
    return input_transform, build_vandermonde(taps) / denominators, build_vandermonde(outputs).T


@dataclass(frozen=True)
class TileGrid:
    """The tiles of a batch of feature maps. Sizes may be symbolic.

    Rows of tiles, and pixels in row-major order, are numbered consecutively through the batch.
    """

    tiling: Tiling
    batch: int
    source: tuple[int, int]
    result: tuple[int, int]

    @property
    def rows(self) -> int:
        """The number of rows of tiles in one feature map."""
        return self.tiling.count_tiles(self.result[0])

    @property
    def columns(self) -> int:
        return self.tiling.count_tiles(self.result[1])

    def get_first_line(self, row: int) -> int:
        """Return the line of the result on which `row` of tiles starts."""
        return row // self.rows * self.result[0] + row % self.rows * len(
            self.tiling.output_transform
        )

    def build_index_tables(
        self, first: int, last: int, top: int, bottom: int
    ) -> tuple[Tensor, Tensor]:
        """Return the input and output indices for tile rows `first:last`, lines `top:bottom`."""
        lines = torch.arange(top, bottom)
        return self._build_gather_indices(first, last), self._build_scatter_indices(
            first, last, lines
        )

    def _build_gather_indices(self, first: int, last: int) -> Tensor:
        """Return the input pixel for each tile position and then each tile, or -1 for padding."""
        (height, width), step = self.source, self.tiling.step
        offsets = torch.arange(self.tiling.input_transform.shape[1]) - self.tiling.margin
        row = torch.arange(first, last)[:, None]
        sample_index = row // self.rows
        y = offsets.view(-1, 1, 1, 1) + (row - sample_index * self.rows) * step
        x = offsets.view(-1, 1, 1) + torch.arange(self.columns) * step
        is_inside = ((y >= 0) & (y < height)) & ((x >= 0) & (x < width))
        return torch.where(is_inside, (sample_index * height + y) * width + x, -1).flatten()

    def _build_scatter_indices(self, first: int, last: int, lines: Tensor) -> Tensor:
        """Return the index among these rows' outputs of each pixel on `lines` of the result."""
        (height, width), side = self.result, len(self.tiling.output_transform)
        tiles = (last - first) * self.columns
        sample_index, x = lines // height, torch.arange(width)
        y = lines - sample_index * height
        row_offsets = (
            y % side * side * tiles + (sample_index * self.rows + y // side - first) * self.columns
        )
        return (row_offsets[:, None] + (x % side * tiles + x // side)).flatten()
