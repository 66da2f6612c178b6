"""PGD objectives: a feature loss, composed with the input transforms of one photo."""

import random
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from atfs_sdk.geometry.shapes import Box, Shape
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.gradient.transforms import TransformSampler

_MIN_CROP_FRACTION = 0.86  # of each side


class EditorObjective:
    """The loss through the extractor's own framing, or through a crop around each face.

    `target_images` holds, by shape, the targets that a pattern network used for this photo.
    """

    def __init__(
        self,
        loss: FeatureLoss,
        weight: float,
        sampler: TransformSampler,
        face_boxes: Sequence[Box],
        target_images: Mapping[Shape, np.ndarray],
    ) -> None:
        extractor = loss.extractor
        self.name, self.weight, self._loss, self._sampler = extractor.name, weight, loss, sampler
        self._resize_crop = extractor.compute_resize_crop(sampler.source_shape)
        boxes: Sequence[Box | None] = face_boxes if extractor.face and face_boxes else [None]
        transforms = [sampler.create_transform(self._resize_crop, box) for box in boxes]
        target_array = target_images.get(self._resize_crop.shape)
        target_image = None if target_array is None else torch.as_tensor(target_array)
        self._default_inputs = [
            (transform, loss.compute_reference(transform.clean, target_image))
            for transform in transforms
        ]

    def compute_gradient(
        self, delta: Tensor, rng: random.Random | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the squared feature distance, and the loss's gradient with respect to `delta`.

        With `rng`, both are computed through a random transform. That excludes a loss with a
        target, whose pattern works at only one scale, and an extractor with a fixed input size.
        """
        loss, inputs = self._loss, self._default_inputs
        if rng and not loss.extractor.fixed_size and loss.target is None:
            transform = self._sampler.sample_random_transform(
                self._resize_crop, loss.extractor.multiple, rng
            )
            inputs = [(transform, loss.update_reference(inputs[0][1], transform.clean))]
        total_distance, total_gradient = delta.new_zeros(()), torch.zeros_like(delta)
        for transform, reference in inputs:
            distance, gradient = loss.compute_gradient(transform(delta), reference)
            total_gradient += transform.backpropagate(gradient)
            total_distance += distance
        return total_distance, total_gradient


class VisionObjective:
    """Moves an image encoder's features of any nearby crop away from the whole original's."""

    def __init__(
        self, loss: FeatureLoss, weight: float, sampler: TransformSampler, seed: int
    ) -> None:
        self.name, self.weight = loss.extractor.name, weight
        self._loss, self._sampler, self._rng = loss, sampler, random.Random(seed)
        self._resize_crop = loss.extractor.compute_resize_crop(sampler.source_shape)
        self._reference = loss.compute_reference(sampler.create_transform(self._resize_crop).clean)

    def compute_gradient(
        self, delta: Tensor, rng: random.Random | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the squared feature distance, and the loss's gradient with respect to `delta`.

        Every call samples a new crop from the objective's own generator, with or without `rng`.
        """
        fraction = self._rng.uniform(_MIN_CROP_FRACTION, 1)
        height, width = (max(round(side * fraction), 1) for side in self._sampler.source_shape)
        transform = self._sampler.sample_crop_transform(
            self._resize_crop, (height, width), self._rng
        )
        distance, gradient = self._loss.compute_gradient(transform(delta), self._reference)
        return distance, transform.backpropagate(gradient)
