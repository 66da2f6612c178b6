"""JPEG compression with a surrogate gradient."""

import io
import math
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

_TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
# About the largest DCT coefficient a perturbation adds. Coarser quantization mostly erases it.
_MAX_COEFFICIENT = 12.0


def apply_jpeg(image: Tensor, quality: int) -> Tensor:
    """Return `image` after a real 4:2:0 JPEG save, with the gradient of a linear approximation."""
    approximation = _approximate_jpeg(image, quality)
    return _run_codec(image.detach(), quality) + (approximation - approximation.detach())


def apply_jpeg_to_perturbation(image: Tensor, delta: Tensor, quality: int) -> Tensor:
    """Return the difference from `image` that remains after `apply_jpeg` on `image + delta`."""
    return apply_jpeg(image + delta, quality) - image


def _encode_and_decode(pixels: np.ndarray, quality: int) -> Image.Image:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return Image.open(file, formats=["JPEG"])


def _run_codec(image: Tensor, quality: int) -> Tensor:
    batch = (image * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
    decoded = np.stack([np.asarray(_encode_and_decode(pixels, quality)) for pixels in batch])
    return torch.from_numpy(decoded).to(image.device).permute(0, 3, 1, 2) / 255


@cache
def _build_block_filters(quality: int) -> list[Tensor]:
    """Return, for luma and chroma, the 64x64 matrix that attenuates each frequency of a block."""
    indices = torch.arange(8.0)
    dct = torch.cos((2 * indices + 1) * indices[:, None] * math.pi / 16) / 2
    dct[0] /= math.sqrt(2)
    basis = torch.kron(dct, dct)
    tables = _encode_and_decode(np.zeros((8, 8, 3), np.uint8), quality).quantization  # type: ignore[attr-defined]
    gains = [(_MAX_COEFFICIENT / torch.tensor(tables[i])).clamp(max=1).square() for i in (0, 1)]
    return [basis.T @ (gain[:, None] * basis) for gain in gains]


def _filter_blocks(channels: Tensor, matrix: Tensor) -> Tensor:
    blocks = F.pixel_unshuffle(channels[:, :, None], 8)
    filtered = torch.einsum("ij,ncjhw->ncihw", matrix.to(channels.device), blocks)
    return F.pixel_shuffle(filtered, 8)[:, :, 0]


def _approximate_jpeg(image: Tensor, quality: int) -> Tensor:
    height, width = image.shape[2:]
    color_matrix = torch.tensor(_TO_YCBCR)
    to_ycbcr, to_rgb = (
        matrix.to(image.device)[..., None, None]
        for matrix in (color_matrix, color_matrix.inverse())
    )
    channels = F.conv2d(F.pad(image, (0, -width % 16, 0, -height % 16)), to_ycbcr)
    luma_filter, chroma_filter = _build_block_filters(quality)
    luma = _filter_blocks(channels[:, :1], luma_filter)
    chroma = _filter_blocks(F.avg_pool2d(channels[:, 1:], 2), chroma_filter)
    chroma = F.interpolate(chroma, scale_factor=2, mode="bilinear")
    return F.conv2d(torch.cat([luma, chroma], 1), to_rgb)[..., :height, :width]
