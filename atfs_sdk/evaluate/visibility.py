"""The visibility of a perturbation, with the photo downscaled to a short side of at most 512."""

from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from atfs_sdk.evaluate.distortions import downscale_image
from atfs_sdk.evaluate.metrics import to_tensor
from atfs_sdk.gradient.visibility import apply_low_pass, blur

_SCREEN_SIDE = 512
_MAX_SMOOTH_CONTRAST = 3  # levels


class Visibility(NamedTuple):
    """Each is an RMS in levels, and a key of `atfs verify --json`. Lower is less visible.

    Attributes:
        blotch: The perturbation after a blur of 1.5 pixels, which leaves its low frequencies.
        smooth: The perturbation on smooth areas such as skin and sky, where no texture hides it.
    """

    blotch: float
    smooth: float


def measure_visibility(original: Image.Image, protected: Image.Image) -> Visibility:
    before, after = (
        to_tensor(downscale_image(image, _SCREEN_SIDE, 8)) * 255 for image in (original, protected)
    )
    perturbation, brightness = after - before, before.mean(1, keepdim=True)
    contrast = blur((brightness - blur(brightness, 2)).abs(), 3)
    # The smoothest 5% count even in a photo that is textured everywhere.
    is_smooth = contrast <= max(_MAX_SMOOTH_CONTRAST, float(torch.quantile(contrast, 0.05)))
    return Visibility(
        _compute_rms(apply_low_pass(perturbation)),
        _compute_rms(perturbation[is_smooth.expand_as(perturbation)]),
    )


def _compute_rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
