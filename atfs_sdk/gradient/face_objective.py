"""A face embedder's loss, through a differentiable alignment with random jitter."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from atfs_sdk.geometry.alignment import (
    TEMPLATE,
    TEMPLATE_SIDE,
    estimate_alignment,
    transform_points,
)
from atfs_sdk.gradient.losses import FeatureLoss

# Standard deviations of the disagreement between detectors: relative, in radians, and in the
# template's pixels.
_SCALE_JITTER, _ROTATION_JITTER, _SHIFT_JITTER = 0.055, 0.03, 2.3


class FaceObjective:
    """Moves the embedding of each face in `image`, (1, 3, H, W), away from the original's.

    Attributes:
        similarity: The highest cosine to the original among the faces, at the last step.
    """

    def __init__(
        self,
        loss: FeatureLoss,
        weight: float,
        image: Tensor,
        landmarks: Sequence[np.ndarray],
        seed: int,
    ) -> None:
        self.name, self.weight, self.similarity = loss.extractor.name, weight, image.new_ones(())
        self._loss, self._side, self._image = loss, loss.extractor.side, image
        self._alignments = [estimate_alignment(points) for points in landmarks]
        self._rng = np.random.default_rng(seed)
        crops = self._warp_faces(image, [TEMPLATE] * len(landmarks))
        self._references = [loss.compute_reference(crop) for crop in crops.split(1)]

    def compute_gradient(
        self, delta: Tensor, rng: random.Random | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the squared embedding distance, and the loss's gradient with respect to `delta`.

        Every call samples a new alignment, with or without `rng`.
        """
        templates = [self._sample_template() for _ in self._alignments]
        with torch.enable_grad():
            leaf = delta.detach().requires_grad_()
            crops = self._warp_faces(self._image + leaf, templates)
        results = map(self._loss.compute_gradient, crops.detach().split(1), self._references)
        distances, gradients = map(torch.stack, zip(*results, strict=True))
        self.similarity = 1 - distances.min() / 2
        return distances.sum(), torch.autograd.grad(crops, leaf, gradients[:, 0])[0]

    def _sample_template(self) -> np.ndarray:
        """The template as another detector might place it."""
        scale, rotation, *shift = self._rng.standard_normal(4)
        factor = np.exp(complex(scale * _SCALE_JITTER, rotation * _ROTATION_JITTER))
        center = TEMPLATE.mean(0)
        points = (TEMPLATE - center) @ (1, 1j) * factor
        return np.asarray(
            np.column_stack([points.real, points.imag]) + center + np.array(shift) * _SHIFT_JITTER
        )

    def _warp_faces(self, image: Tensor, templates: Sequence[np.ndarray]) -> Tensor:
        """The aligned crops, (faces, 3, side, side). It equals `align_face` for `TEMPLATE`."""
        side, image_size = self._side, np.array(image.shape[:1:-1])
        thetas = []
        for alignment, template in zip(self._alignments, templates, strict=True):
            matrix = estimate_alignment(transform_points(alignment, template))
            # `affine_grid` measures both images from -1 to 1.
            center = transform_points(matrix, np.full(2, TEMPLATE_SIDE / 2))
            linear = matrix[:, :2] * TEMPLATE_SIDE / image_size[:, None]
            thetas.append(np.column_stack([linear, 2 * center / image_size - 1]))
        theta = torch.tensor(np.array(thetas), dtype=image.dtype, device=image.device)
        grid = F.affine_grid(theta, [len(theta), 3, side, side], align_corners=False)
        stacked = F.grid_sample(image, grid.view(1, -1, side, 2), align_corners=False)
        return stacked.view(3, -1, side, side).transpose(0, 1).contiguous()
