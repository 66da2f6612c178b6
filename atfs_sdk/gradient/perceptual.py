"""The perceptual constraint: how much distortion each pixel can hide, and projection onto it.

Images are (N, 3, H, W) in [0, 1]. Perturbations, thresholds and `visibility` are in 8-bit levels.
`scale` is the number of pixels, along one side, that a viewer sees as one.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from atfs_sdk.geometry.texture_mask import DEFAULT_EPSILON_LEVELS
from atfs_sdk.gradient.visibility import blur

# The threshold follows a power of the luma. This exponent equalizes the relative luminance contrast
# over dark and light faces, whose highlights make it larger than Weber's law alone would.
_LIGHT_SKIN_LUMA, _LUMA_EXPONENT = 0.58, 1.25
_MIN_GAIN, _MAX_GAIN = 0.33, 1.05
_SKIN_TEXTURE_LEVELS = 2.2  # Pores have about this much contrast, and hide no pattern.
_TEXTURE_MASKING, _MAX_TEXTURE_GAIN = 0.8, 2.5
_WIDE_TEXTURE_LEVELS = 3  # Twice this contrast hides all of epsilon.
_SKIN_VISIBILITY = 2.3


def convert_to_ycbcr(rgb: Tensor) -> Tensor:
    """JPEG's color transform, without offsets."""
    red, green, blue = rgb[:, :1], rgb[:, 1:2], rgb[:, 2:]
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return torch.cat([luma, (blue - luma) * (1 / 1.772), (red - luma) * (1 / 1.402)], 1)


def compute_local_mean(tensor: Tensor, stride: int) -> Tensor:
    """About a Gaussian blur with sigma=`stride`, computed at 1/`stride` of the resolution."""
    height, width = tensor.shape[2:]
    pooled = F.avg_pool2d(tensor, stride, ceil_mode=True)
    enlarged = F.interpolate(blur(pooled, 0.85), scale_factor=stride, mode="bilinear")
    return enlarged[..., :height, :width]


def compute_threshold(image: Tensor, visibility: Tensor | float, scale: float = 1.0) -> Tensor:
    """The permitted RMS distortion, (N, 1, H, W). It is `visibility` on smooth, light skin.

    It falls with the luma, so that dark skin gets the same relative contrast as light skin,
    and it rises where texture masks the perturbation.
    """
    luma = convert_to_ycbcr(image)[:, :1]
    mean = compute_local_mean(luma, round(2 * scale))
    # The eye adapts to the surround, so teeth and highlights in a dark face count as dark.
    surround = compute_local_mean(mean.clamp(min=0.05).log(), round(16 * scale)).exp()
    gain = (mean.minimum(surround).clamp(min=0) / _LIGHT_SKIN_LUMA).pow(_LUMA_EXPONENT)
    contrast = compute_local_mean(_compute_root_contrast(luma, scale), round(3 * scale)).square()
    masking = _TEXTURE_MASKING * (contrast - _SKIN_TEXTURE_LEVELS).relu()
    texture_gain = (1 + masking.square()).sqrt().clamp(max=_MAX_TEXTURE_GAIN)
    return visibility * gain.clamp(_MIN_GAIN, _MAX_GAIN) * texture_gain


def compute_default_threshold(image: Tensor, scale: float = 1.0) -> Tensor:
    """The threshold in units of epsilon: `compute_threshold` on what may be skin, and else 1."""
    ycbcr = convert_to_ycbcr(image)
    is_unconstrained = (1 - _detect_skin(ycbcr, scale)).maximum(
        _detect_wide_texture(ycbcr[:, :1], scale)
    )
    return is_unconstrained.maximum(
        compute_threshold(image, _SKIN_VISIBILITY, scale) / DEFAULT_EPSILON_LEVELS
    )


def _detect_skin(ycbcr: Tensor, scale: float) -> Tensor:
    """1 on reddish and dark neutral areas of `ycbcr`, and on all of a grayscale image."""
    luma, blue, red = compute_local_mean(ycbcr, round(4 * scale)).chunk(3, 1)
    is_reddish = (red - 0.012) / 0.02
    is_dark_neutral = ((0.45 - luma) / 0.1).minimum((red + 0.012) / 0.012)
    is_unsaturated = ((0.03 - blue) / 0.02).minimum((0.2 - red) / 0.04)
    is_grayscale = 2 - (blue.abs() + red.abs()).amax((2, 3), keepdim=True) / 0.01
    skin = is_reddish.maximum(is_dark_neutral).minimum(is_unsaturated)
    return skin.maximum(is_grayscale).clamp(0, 1)


def _detect_wide_texture(luma: Tensor, scale: float) -> Tensor:
    """1 on hair, fabric and foliage. A morphological opening removes eyes, teeth and edges."""
    stride, (height, width) = round(4 * scale), luma.shape[2:]
    cells = F.avg_pool2d(_compute_root_contrast(luma, scale), stride, ceil_mode=True)
    cells = F.avg_pool2d(cells, 3, 1, 1, count_include_pad=False)
    cells = F.max_pool2d(-F.max_pool2d(-cells, 7, 1, 3), 5, 1, 2)
    contrast = F.interpolate(cells, scale_factor=stride, mode="bilinear").square()
    return (contrast[..., :height, :width] / _WIDE_TEXTURE_LEVELS - 1).clamp(0, 1)


def _compute_root_contrast(luma: Tensor, scale: float) -> Tensor:
    """The square root of the high-pass residual, in levels.

    A mean of square roots keeps one sharp edge from counting for the smooth area beside it.
    """
    return ((luma - compute_local_mean(luma, round(2 * scale))).abs() * 255 + 1e-3).sqrt()


def compute_distortion(perturbation: Tensor, scale: float = 1.0) -> Tensor:
    """Local mean squared error, weighted by contrast sensitivity. Luma noise of RMS 1 gives 1.

    Low spatial frequencies weigh more than high ones, and luma more than chroma.
    """
    ycbcr = convert_to_ycbcr(perturbation.expand(-1, 3, -1, -1))
    full, low = ycbcr.square(), blur(ycbcr, 1.4 * scale).square()
    energy = 0.72 * full[:, :1] + 0.15 * full[:, 1:2] + 0.25 * full[:, 2:]
    energy = energy + 7 * low[:, :1] + 5 * low[:, 1:2] + 8 * low[:, 2:]
    return compute_local_mean(energy, round(4 * scale))


def project(perturbation: Tensor, threshold: Tensor, scale: float = 1.0) -> Tensor:
    """Scale `perturbation` down wherever its distortion exceeds `threshold`."""
    excess = compute_distortion(perturbation, scale) / threshold.square()
    return perturbation * excess.clamp(min=1).rsqrt()
