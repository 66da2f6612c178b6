"""A photo at its perturbation's resolution, so that cost does not grow with its pixel count."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from atfs_sdk.geometry.arrays import image_to_array
from atfs_sdk.geometry.shapes import Shape, compute_editor_shape
from atfs_sdk.geometry.texture_mask import DEFAULT_EPSILON_LEVELS, compute_texture_mask

_MIN_WORKING_SIDE = 64
# Lossy codecs leave a grayscale photo's channels two levels apart.
_MAX_GRAYSCALE_SPREAD = 2.5 / 255


@dataclass(frozen=True)
class ResolutionPolicy:
    """How a photo's working shape is chosen, and how the perturbation is upscaled from it.

    Attributes:
        side, multiple: The working shape is the photo's, as an editor with these sizes downscales
            it.
        min_upscale_factor: A photo whose short side is under this times `side` is not downscaled.
        interpolates: The perturbation is upscaled with Lanczos, and not with nearest neighbors.
    """

    side: int
    multiple: int
    min_upscale_factor: float
    interpolates: bool

    def get_working_shape(self, shape: Shape) -> Shape:
        downscaled = compute_editor_shape(shape, self.side, self.multiple)
        is_large_enough = min(shape) >= self.min_upscale_factor * self.side
        return downscaled if is_large_enough and min(downscaled) >= _MIN_WORKING_SIDE else shape


class WorkingImage:
    """A photo, downscaled by a `ResolutionPolicy`.

    Attributes:
        source_shape: The shape of the full-size photo.
        working_shape: The shape of `pixels`, of `texture_mask` and of the perturbation.
        pixels: The downscaled photo, (1, 3, H, W).
        texture_mask: From `compute_texture_mask`. It is 1 everywhere if `masking` is off.
        threshold_gain: Scales the perceptual threshold, which is in units of epsilon, so that a
            smaller epsilon does not lower it in levels. Rounding would erase the perturbation.
    """

    def __init__(
        self,
        image: Image.Image,
        policy: ResolutionPolicy,
        *,
        masking: bool,
        levels: int = DEFAULT_EPSILON_LEVELS,
    ) -> None:
        self.threshold_gain = max(DEFAULT_EPSILON_LEVELS / levels, 1)
        self.source_shape: Shape = (image.height, image.width)
        self.working_shape = policy.get_working_shape(self.source_shape)
        self.interpolates, self.masking = policy.interpolates, masking
        if self.working_shape != self.source_shape:
            image = image.resize(
                self.working_shape[::-1], Image.Resampling.LANCZOS, reducing_gap=2.0
            )
        self.pixels = image_to_array(image if image.mode == "RGB" else image.convert("RGB"))
        self.texture_mask = (
            compute_texture_mask(image)
            if masking
            else np.ones((1, 1, *self.working_shape), np.float32)
        )

    @cached_property
    def is_grayscale(self) -> bool:
        return bool(np.abs(self.pixels[:, ::2] - self.pixels[:, 1:2]).max() < _MAX_GRAYSCALE_SPREAD)
