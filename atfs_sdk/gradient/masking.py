"""The masking policy: how large a perturbation may be in each part of a photo.

Perturbations and limits are in units of epsilon. The shipped graphs are traced from
`scale_to_masking_limits`, so export them again after changing it.
"""

import torch
from torch import Tensor

from atfs_sdk.geometry.texture_mask import SMOOTH_RMS, compute_peak_limit
from atfs_sdk.gradient.perceptual import compute_default_threshold
from atfs_sdk.gradient.visibility import blur, simulate_resampling


def compute_rms_limit(image: Tensor, texture_mask: Tensor) -> Tensor:
    """Return the local RMS that each part of `image` masks.

    One level is a larger step of lightness in dark areas, so dark skin has a lower limit.
    """
    smooth_limit = SMOOTH_RMS * (0.7 + 0.5 * image.mean(1, keepdim=True)).clamp(max=1)
    return smooth_limit + (1 - smooth_limit) * texture_mask


def compute_pgd_threshold(image: Tensor, texture_mask: Tensor, scale: float, gain: float) -> Tensor:
    """Return the distortion threshold for PGD: both of the limits that the default network has."""
    threshold = gain * compute_default_threshold(image, scale)
    return threshold.minimum(compute_rms_limit(image, texture_mask))


def scale_to_masking_limits(
    raw: Tensor, image: Tensor, texture_mask: Tensor, enlarged: Tensor
) -> Tensor:
    """Scale a network's `raw` output up or down to the local RMS and peak limits of `image`.

    The result's strength does not depend on the weights, so no area is left unperturbed. Where
    `enlarged` is 1, the RMS is measured as it will be after an upscale and a downscale.
    """

    def simulate_display(perturbation: Tensor) -> Tensor:
        return torch.lerp(perturbation, simulate_resampling(perturbation), enlarged)

    rms_limit, peak = compute_rms_limit(image, texture_mask), compute_peak_limit(texture_mask)
    gain = rms_limit * (1.3 + 0.5 * enlarged + 1.7 * texture_mask.square())
    scaled = raw * torch.rsqrt(blur(simulate_display(raw).square(), 5) + 1e-6) * gain / peak
    soft_clipped: Tensor = scaled * torch.rsqrt(torch.sqrt(1 + scaled.square().square())) * peak
    # Scale down wherever the local RMS still exceeds the limit.
    excess = blur((simulate_display(soft_clipped) / rms_limit).square().mean(1, keepdim=True), 6)
    return soft_clipped * excess.clamp(min=1).rsqrt()
