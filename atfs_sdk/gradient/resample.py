"""An editor's resize as a linear map, so that gradients pass back through it on any device."""

import warnings
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from atfs_sdk.geometry.framings import ResizeCrop
from atfs_sdk.geometry.shapes import Box, Shape, get_shape

# Pillow's filters: each one's radius in pixels, and its weight at a distance.
_FILTERS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "lanczos": (3, lambda d: torch.sinc(d) * torch.sinc(d / 3)),
    "bicubic": (2, lambda d: torch.where(d < 1, 1.5 * d**2 - d - 1, -((d - 2) ** 2) / 2) * (d - 1)),
    "bilinear": (1, lambda d: 1 - d),
}


class Resample:
    """Upscale from `working_shape` to `source_shape`, crop to `box`, and resize to `shape`.

    `shape` can be a `ResizeCrop`, for another filter than Lanczos or a final crop. The upscale uses
    nearest neighbors, or Lanczos if it `interpolates`. The full-size image is never allocated: each
    axis is one sparse matrix from the input to the output.
    """

    def __init__(
        self,
        working_shape: Shape,
        source_shape: Shape,
        shape: Shape | ResizeCrop,
        device: torch.device,
        box: Box | None = None,
        interpolates: bool = False,
    ) -> None:
        box = box or Box(0, 0, *source_shape)
        resize_crop = shape if isinstance(shape, ResizeCrop) else ResizeCrop.from_shape(shape)
        axes = zip(
            working_shape,
            source_shape,
            _get_ranges(box),
            resize_crop.resized,
            _get_ranges(resize_crop.crop_box),
            strict=True,
        )
        self._device = device
        self._host_matrices = [
            _build_axis_matrix(*axis, resize_crop.filter, interpolates) for axis in axes
        ]
        self._matrices = [
            None if matrix is None else matrix.to(device) for matrix in self._host_matrices
        ]

    def __call__(self, image: Tensor) -> Tensor:
        return _multiply_axes(self._matrices, image)

    def apply_transpose(self, image: Tensor) -> Tensor:
        return _multiply_axes(self._transposed_matrices, image)

    @cached_property
    def _transposed_matrices(self) -> list[Tensor | None]:
        """Built on the host, because coalescing would synchronize a GPU."""
        return [
            None if matrix is None else matrix.t().coalesce().to(self._device)
            for matrix in self._host_matrices
        ]


def resize(image: Tensor, shape: Shape | ResizeCrop, box: Box | None = None) -> Tensor:
    """Resize as Pillow does, without its rounding."""
    image_shape = get_shape(image)
    return Resample(image_shape, image_shape, shape, image.device, box)(image)


def _multiply_axes(matrices: list[Tensor | None], image: Tensor) -> Tensor:
    for dimension, matrix in zip((2, 3), matrices, strict=True):
        if matrix is not None:
            lines = image.movedim(dimension, 0)
            product = torch.sparse.mm(matrix, lines.reshape(len(lines), -1).contiguous())
            image = product.view(-1, *lines.shape[1:]).movedim(0, dimension)
    return image.contiguous()


def _get_ranges(box: Box) -> list[range]:
    return [range(box.top, box.top + box.height), range(box.left, box.left + box.width)]


def _build_axis_matrix(
    working_length: int,
    source_length: int,
    source_range: range,
    size: int,
    output_range: range,
    filter: str,
    interpolates: bool,
) -> Tensor | None:
    """Return the matrix for one axis, or None where it is the identity."""
    if working_length == source_length == len(source_range) == size == len(output_range):
        return None
    rows, taps, weights = _compute_taps(len(source_range), size, output_range, filter)
    if not interpolates or working_length == source_length:
        nearest = (2 * (source_range.start + taps) + 1) * working_length // (2 * source_length)
        return _build_sparse_matrix(rows, nearest, weights, (len(output_range), working_length))
    downscale = _build_sparse_matrix(
        rows, source_range.start + taps, weights, (len(output_range), source_length)
    )
    upscale = _build_sparse_matrix(
        *_compute_taps(working_length, source_length, range(source_length), "lanczos"),
        (source_length, working_length),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        product: Tensor = torch.sparse.mm(downscale, upscale)
    return product.coalesce()


def _compute_taps(
    length: int, size: int, output_range: range, filter: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows, columns and values of the matrix that resizes `length` pixels to `size`.

    It has a row for each pixel in `output_range`.
    """
    (radius, kernel), stretch = _FILTERS[filter], max(length / size, 1.0)
    support = int(radius * stretch) + 1
    pixels = torch.arange(output_range.start, output_range.stop, dtype=torch.float64)
    centers = (pixels[:, None] + 0.5) * length / size
    taps = centers.long() + torch.arange(-support, support + 1)
    distance = ((taps + 0.5 - centers) / stretch).abs()
    is_used = (distance < radius) & (taps >= 0) & (taps < length)
    weights = kernel(distance) * is_used
    weights /= weights.sum(1, keepdim=True)
    return (
        torch.arange(len(output_range))[:, None].expand_as(taps)[is_used],
        taps[is_used],
        weights[is_used].float(),
    )


def _build_sparse_matrix(rows: Tensor, columns: Tensor, values: Tensor, shape: Shape) -> Tensor:
    indices = torch.stack([rows, columns])
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce()
