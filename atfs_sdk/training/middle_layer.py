"""A surrogate for the "drain" loss, with a much less noisy gradient.

That loss shifts the channel means of a middle layer in nearly the same direction for every photo.
The direction is estimated once, and training then follows it.
"""

import torch
from torch import Tensor

from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.training.strategy import normalize_to_unit_rms

_ESTIMATION_STEPS = 12
# For a reference this far along a direction, the squared distance's gradient is that direction.
_REFERENCE_DISTANCE = 1e6


class MiddleLayerLoss:
    """Estimates on `images` how minimizing `full_loss` moves the features of `middle_loss`."""

    def __init__(
        self, full_loss: FeatureLoss, middle_loss: FeatureLoss, images: Tensor, epsilon: float
    ) -> None:
        perturbation = velocity = torch.zeros_like(images[:, :1])
        reference = full_loss.compute_reference(images)
        for step in range(_ESTIMATION_STEPS):
            _, gradient = full_loss.compute_gradient(images + perturbation * epsilon, reference)
            velocity = 0.6 * velocity + normalize_to_unit_rms(gradient.sum(1, keepdim=True))
            step_size = 0.7 * (1 - step / _ESTIMATION_STEPS)
            perturbation = (perturbation - step_size * velocity).clamp(-1, 1)
        clean = middle_loss.backend.extract_features(images)
        perturbed = middle_loss.backend.extract_features(images + perturbation * epsilon)
        variance = clean.var((0, 2, 3), keepdim=True) + 1e-12
        shift = (perturbed - clean).mean((0, 2, 3), keepdim=True) / variance
        self._loss = middle_loss
        self._reference = shift * (_REFERENCE_DISTANCE * clean.std() / shift.norm())

    def compute_gradient(self, adversarial_input: Tensor) -> Tensor:
        reference = self._loss.broadcast_reference(self._reference, adversarial_input)
        return self._loss.compute_gradient(adversarial_input, reference)[1]
