"""Differentiable input transforms, shared by PGD and training: an editor's crop and resize."""

import math
import random
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from atfs_sdk.geometry.framings import ResizeCrop
from atfs_sdk.geometry.shapes import Box, Shape, get_shape, scale_shape
from atfs_sdk.geometry.working_image import WorkingImage
from atfs_sdk.gradient.resample import Resample, resize

# The range by which a crop or another editor changes the scale of an encoder's input.
_MIN_ZOOM, _MAX_ZOOM = 0.85, 1.22


@dataclass(frozen=True)
class InputTransform:
    """Maps a perturbation to an encoder's input. `clean` is that input with no perturbation."""

    clean: Tensor
    resample: Resample

    def __call__(self, delta: Tensor) -> Tensor:
        return self.clean + self.resample(delta)

    def backpropagate(self, gradient: Tensor) -> Tensor:
        """Map a gradient at the encoder's input to the gradient at the perturbation."""
        return self.resample.apply_transpose(gradient)


@dataclass(frozen=True)
class TransformSampler:
    """Creates the input transforms of one image or batch.

    Attributes:
        image: The clean pixels, (N, 3, H, W), at the working resolution.
        source_shape: The shape of the full-size photo, to which the perturbation is upscaled.
        interpolates: That upscaling uses Lanczos, and not nearest neighbors.
        perturbation_shape: The perturbation's shape, if it differs from that of `image`. It
            excludes transforms with a `box`.
    """

    image: Tensor
    source_shape: Shape
    interpolates: bool
    perturbation_shape: Shape | None = None

    @classmethod
    def from_working_image(cls, working_image: WorkingImage, device: torch.device) -> Self:
        image = torch.tensor(working_image.pixels).to(device)
        return cls(image, working_image.source_shape, working_image.interpolates)

    def create_transform(
        self, output: Shape | ResizeCrop, box: Box | None = None
    ) -> InputTransform:
        """Resize the photo, or its region `box` in full-size pixels, to `output`."""
        shape, device = self.perturbation_shape or get_shape(self.image), self.image.device
        resample = Resample(shape, self.source_shape, output, device, box, self.interpolates)
        clean = resize(self.image, output) if box is None else resample(self.image)
        return InputTransform(clean, resample)

    def sample_crop_transform(
        self, output: Shape | ResizeCrop, crop_shape: Shape, rng: random.Random, stride: int = 1
    ) -> InputTransform:
        """Resize a random crop of `crop_shape`, at a multiple of `stride`, to `output`."""
        return self.create_transform(output, sample_box(self.source_shape, crop_shape, rng, stride))

    def sample_random_transform(
        self, resize_crop: ResizeCrop, multiple: int, rng: random.Random
    ) -> InputTransform:
        """Vary `resize_crop` by a random zoom and crop, with an output that is no larger."""
        zoom = sample_zoom(rng)
        fraction = min(1 / zoom, rng.uniform(0.95, 1))
        height, width = (math.ceil(length * fraction) for length in self.source_shape)
        shape = scale_shape(resize_crop.resized, zoom * fraction, multiple)
        output = ResizeCrop.from_shape(shape, resize_crop.filter)
        return self.sample_crop_transform(output, (height, width), rng)


def sample_zoom(rng: random.Random) -> float:
    """Sample a zoom factor from a log-uniform distribution."""
    return _MIN_ZOOM * math.pow(_MAX_ZOOM / _MIN_ZOOM, rng.random())


def sample_box(shape: Shape, box_shape: Shape, rng: random.Random, stride: int = 1) -> Box:
    """Sample a region of `box_shape` inside `shape`. Its offsets are multiples of `stride`."""
    top, left = (rng.randrange(0, shape[axis] - box_shape[axis] + 1, stride) for axis in (0, 1))
    return Box(top, left, *box_shape)
