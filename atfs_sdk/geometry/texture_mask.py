"""The texture mask: where a photo's own texture hides a perturbation."""

from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from atfs_sdk.geometry.arrays import image_to_array
from atfs_sdk.geometry.shapes import Shape

# The mask's distances are in pixels of a photo with this short side, about as a screen shows it.
_VIEWING_SIDE = 512
# The peak and RMS limits on smooth areas such as skin and sky, in units of epsilon.
SMOOTH_PEAK, SMOOTH_RMS = 5 / 6, 0.49
DEFAULT_EPSILON_LEVELS = 6  # The perceptual threshold is calibrated at this epsilon.

_SMOOTH_CONTRAST, _TEXTURED_CONTRAST = 2.75, 4.75  # in levels
_GAIN = 16  # keeps fractions of a level, and stops one hard edge from counting for a wide area
_CONTRAST_TO_MASK = (
    np.interp(np.arange(256) / _GAIN, (_SMOOTH_CONTRAST, _TEXTURED_CONTRAST), (0, 255))
    .round()
    .tolist()
)


def compute_viewing_scale(shape: Shape) -> float:
    """Return how many of an image's pixels, along one side, a screen shows as one."""
    return max(min(shape) / _VIEWING_SIDE, 1)


def compute_texture_mask(image: Image.Image) -> np.ndarray:
    """Return (1, 1, H, W): 0 where `image` is smooth, rising to 1 where it is textured."""
    luma, scale = image.convert("L"), compute_viewing_scale(image.size)
    contrast = ImageChops.difference(luma, luma.filter(ImageFilter.GaussianBlur(2 * scale)))
    contrast = contrast.point([min(level * _GAIN, 255) for level in range(256)])
    local_contrast = contrast.filter(ImageFilter.GaussianBlur(2.5 * scale))
    return image_to_array(local_contrast.point(_CONTRAST_TO_MASK))


def compute_peak_limit(texture_mask: Any) -> Any:
    """Return each pixel's limit in units of epsilon, for an array or a tensor."""
    return 1 - (1 - SMOOTH_PEAK) * (1 - texture_mask)
