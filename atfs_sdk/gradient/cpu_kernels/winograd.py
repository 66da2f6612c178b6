"""A frozen 3x3 convolution by Winograd's algorithm, with as little as a sixth of the arithmetic.

The weights never change, so nothing is saved for the backward pass, which is itself a convolution.
Torch runs it a strip at a time. An export traces the same code, with the whole map as one strip.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.gradient.cpu_kernels.tiles import TileGrid, build_tiling

MIN_CHANNELS = 64
# Tiles of 8 pixels make the weights 11 times as large, and tiles of 4 make them 4 times as large.
_MAX_CHANNEL_PAIRS_FOR_LARGE_TILES = 256 * 512
_TILES_PER_STRIP = 128  # enough to amortize reading the weights, and few enough for the cache
# In bfloat16, the transforms of a thinner map and the fourfold weights of a smaller one cost more
# than they save.
_MIN_BFLOAT16_CHANNELS, _MIN_BFLOAT16_PIXELS = 256, 400

Size = tuple[int, int]


def is_traced(x: Tensor) -> bool:
    """Whether `x` is an export's fake tensor, whose sizes may be symbolic."""
    return type(x) is not Tensor


def is_plain_3x3(layer: nn.Module, stride: int, padding: int) -> bool:
    return (
        type(layer) is nn.Conv2d
        and (layer.stride, layer.padding) == ((stride, stride), (padding, padding))
        and (layer.kernel_size, layer.dilation) == ((3, 3), (1, 1))
        and (layer.groups, layer.padding_mode) == (1, "zeros")
    )


class WinogradConv(nn.Module):
    """Runs on the CPU, at stride 1 or 2. Its output is channels-last.

    Attributes:
        transformed_weights: For each term of the kernel's transform, a matrix from input channels
            to output channels.
    """

    transformed_weights: Tensor

    def __init__(
        self, conv: nn.Conv2d, dtype: torch.dtype = torch.float32, trailing_padding: int = 0
    ) -> None:
        """`trailing_padding` adds that many lines of zeros below and to the right of the input."""
        super().__init__()
        weight, is_exact = conv.weight.detach().float(), dtype == torch.float32
        self._stride, self._padding = conv.stride[0], 2 * int(conv.padding[0]) + trailing_padding
        self._bias = None if conv.bias is None else conv.bias.detach().to(dtype)
        self._direct = None if is_exact else _DirectWeights(weight.to(dtype))
        is_narrow = conv.in_channels * conv.out_channels <= _MAX_CHANNEL_PAIRS_FOR_LARGE_TILES
        side = 8 if is_narrow and is_exact else 4  # Large tiles round too much for bfloat16.
        self._tilings = [build_tiling(side, self._stride, backward) for backward in (False, True)]
        self._transforms = [
            (
                _build_transform_stages(tiling.input_transform, dtype),
                _build_transform_stages(tiling.output_transform, dtype),
            )
            for tiling in self._tilings
        ]
        kernel, taps = self._tilings[0].kernel, weight.permute(2, 3, 1, 0)
        transformed_weights = torch.tensor(np.kron(kernel, kernel)).float() @ taps.reshape(9, -1)
        self.register_buffer(
            "transformed_weights", transformed_weights.view(-1, *taps.shape[2:]).to(dtype)
        )

    @staticmethod
    def can_replace(layer: Any, dtype: torch.dtype = torch.float32) -> bool:
        is_downsample = dtype == torch.float32 and is_plain_3x3(layer, stride=2, padding=0)
        is_supported = is_downsample or is_plain_3x3(layer, stride=1, padding=1)
        return is_supported and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS

    def forward(self, x: Tensor) -> Tensor:
        height, width = ((n + self._padding - 3) // self._stride + 1 for n in x.shape[2:])
        output: Tensor = _Convolve.apply(x, self, (height, width))
        return output

    def convolve(self, x: Tensor, size: Size, *, backward: bool) -> Tensor:
        transformed_weights, bias = (
            (self.transformed_weights.mT, None)
            if backward
            else (self.transformed_weights, self._bias)
        )
        if self._direct is not None and self._direct.is_faster(x):
            weight = self._direct.mirrored if backward else self._direct.weight
            return F.conv2d(x, weight, bias, padding=1)
        batch, channels, height, width = x.shape
        grid = TileGrid(self._tilings[backward], batch, (height, width), size)
        pixels = x.permute(0, 2, 3, 1).reshape(-1, channels)
        run = _convolve_whole if is_traced(x) else _convolve_in_strips
        return run(
            pixels, grid, _TileConvolution(*self._transforms[backward], transformed_weights, bias)
        )


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: WinogradConv, size: Size) -> Tensor:
        ctx.layer, ctx.size = layer, tuple(x.shape[2:])
        return layer.convolve(x, size, backward=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.layer.convolve(gradient, ctx.size, backward=True), None, None


class _DirectWeights:
    """The untransformed weights, for the inputs on which they are faster in bfloat16."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.contiguous(memory_format=torch.channels_last)

    @cached_property
    def mirrored(self) -> Tensor:
        return self.weight.flip(2, 3).transpose(0, 1).contiguous(memory_format=torch.channels_last)

    def is_faster(self, x: Tensor) -> bool:
        is_narrow = max(self.weight.shape) < _MIN_BFLOAT16_CHANNELS
        return is_narrow or x[:, 0].numel() < _MIN_BFLOAT16_PIXELS


def _build_transform_stages(matrix: np.ndarray, dtype: torch.dtype) -> list[Tensor]:
    """Return the stacks of matrices that transform a tile's columns and then its rows.

    Bfloat16 does both at once, so that it rounds once.
    """
    if dtype != torch.float32:
        return [torch.tensor(np.kron(matrix, matrix), dtype=dtype)[None]]
    return [torch.tensor(matrix, dtype=dtype).repeat(count, 1, 1) for count in (1, len(matrix))]


class _DoubleBuffer:
    """Two alternating buffers, because newly allocated memory costs a fault for each page."""

    def __init__(self, prototype: Tensor, size: int) -> None:
        self._buffers: list[Tensor] = list(prototype.new_empty(2, size))

    def get_next(self, *shape: int) -> Tensor:
        self._buffers.reverse()
        return self._buffers[0][: math.prod(shape)].view(shape)

    def bmm(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.bmm(first, second, out=self.get_next(*first.shape[:2], second.shape[2]))


class _TileConvolution(NamedTuple):
    input_transform: list[Tensor]
    output_transform: list[Tensor]
    transformed_weights: Tensor
    bias: Tensor | None

    def __call__(self, tiles: Tensor, bmm: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Map the tiles' inputs to their outputs. Both have a row for each tile position."""
        terms, channels, channels_out = self.transformed_weights.shape
        for stage in self.input_transform:
            tiles = bmm(stage, tiles.view(len(stage), stage.shape[2], -1))
        tiles = bmm(tiles.view(terms, -1, channels), self.transformed_weights)
        for stage in self.output_transform:
            tiles = bmm(stage, tiles.view(len(stage), stage.shape[2], -1))
        if self.bias is not None:
            tiles = tiles.view(-1, channels_out).add_(self.bias)
        return tiles.view(-1, channels_out)


def _convolve_whole(pixels: Tensor, grid: TileGrid, convolve_tiles: _TileConvolution) -> Tensor:
    gather_indices, scatter_indices = grid.build_index_tables(
        0, grid.batch * grid.rows, 0, grid.batch * grid.result[0]
    )
    tiles = torch.cat([pixels.new_zeros(1, pixels.shape[1]), pixels]).index_select(
        0, gather_indices + 1
    )
    result: Tensor = convolve_tiles(tiles, torch.bmm).index_select(0, scatter_indices)
    result = result.view(grid.batch, *grid.result, result.shape[1]).permute(0, 3, 1, 2)
    return result.clone()  # Autograd lets no later layer overwrite a view. The export drops this.


class _Strip(NamedTuple):
    gather_indices: Tensor
    padding: Tensor
    scatter_indices: Tensor


@lru_cache(64)
def _build_strips(grid: TileGrid, tiles_per_strip: int) -> list[_Strip]:
    rows, strips = grid.batch * grid.rows, []
    count = min(max(rows * grid.columns // tiles_per_strip, 1), rows)
    for first, last in pairwise(rows * part // count for part in range(count + 1)):
        gather_indices, scatter_indices = grid.build_index_tables(
            first, last, grid.get_first_line(first), grid.get_first_line(last)
        )
        strips.append(
            _Strip(
                gather_indices.clamp(min=0).int(),
                (gather_indices < 0).nonzero()[:, 0],
                scatter_indices.int(),
            )
        )
    return strips


def _convolve_in_strips(pixels: Tensor, grid: TileGrid, convolve_tiles: _TileConvolution) -> Tensor:
    terms, channels, channels_out = convolve_tiles.transformed_weights.shape
    strips = _build_strips(grid, _TILES_PER_STRIP * math.isqrt(torch.get_num_threads()))
    max_tile_count = (
        max(len(strip.gather_indices) for strip in strips)
        // grid.tiling.input_transform.shape[1] ** 2
    )
    buffers = _DoubleBuffer(pixels, max_tile_count * terms * max(channels, channels_out))
    shape = (grid.batch, channels_out, *grid.result)
    result = torch.empty(shape, dtype=pixels.dtype, memory_format=torch.channels_last)
    output_rows = result.permute(0, 2, 3, 1).view(-1, channels_out)
    for strip, strip_output in zip(
        strips, output_rows.split([len(strip.scatter_indices) for strip in strips]), strict=True
    ):
        tiles = buffers.get_next(len(strip.gather_indices), channels)
        torch.index_select(pixels, 0, strip.gather_indices, out=tiles).index_fill_(
            0, strip.padding, 0
        )
        torch.index_select(
            convolve_tiles(tiles, buffers.bmm), 0, strip.scatter_indices, out=strip_output
        )
    return result
