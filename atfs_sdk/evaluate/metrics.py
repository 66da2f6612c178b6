"""Similarity metrics for two images."""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from pytorch_msssim import ms_ssim

MIN_SIDE = 40  # MS-SSIM halves an image four times.


class Similarity(NamedTuple):
    """Between two round trips, lower means better protected."""

    ms_ssim: float
    psnr: float


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].contiguous() / 255


def to_image(pixels: torch.Tensor) -> Image.Image:
    levels = (pixels[0].detach().clamp(0, 1) * 255).round().byte()
    return Image.fromarray(levels.permute(1, 2, 0).cpu().numpy())


def compute_rms(first: Image.Image, second: Image.Image) -> float:
    """Return the RMS difference, in levels."""
    return float(np.sqrt(np.square(np.asarray(first, np.float32) - np.asarray(second)).mean()))


def compute_psnr(rms: float) -> float:
    """Return the PSNR for an error of `rms` levels. It is capped at 100 dB."""
    return 20 * math.log10(255 / max(rms, 255e-5))


def compute_tone_matched_psnr(reference: Image.Image, output: Image.Image) -> float:
    """Return the PSNR after fitting each channel's brightness and contrast by least squares."""
    expected, actual = (np.asarray(image, float).reshape(-1, 3) for image in (reference, output))
    expected, actual = expected - expected.mean(0), actual - actual.mean(0)
    gain = (expected * actual).sum(0) / np.square(actual).sum(0).clip(1e-9)
    return compute_psnr(math.sqrt(np.square(expected - gain * actual).mean()))


def measure_similarity(first: Image.Image, second: Image.Image) -> Similarity:
    window = min(11, (min(first.size) - 1) // 32 * 2 + 1)
    similarity = ms_ssim(to_tensor(first), to_tensor(second), data_range=1, win_size=window)
    return Similarity(float(similarity), compute_psnr(compute_rms(first, second)))
