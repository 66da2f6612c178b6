"""What differs between architectures in training: how one step's loss is computed."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from atfs_sdk.extractors import Extractor
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.gradient.pgd import normalize_locally
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.settings import Settings
from atfs_sdk.training.config import BaseRecipe


@dataclass(frozen=True, kw_only=True)
class TrainingContext:
    """The inputs of a training run. `crop_side` is the side of an extractor's input, in pixels."""

    settings: Settings
    metadata: NetworkMetadata
    photos: Sequence[Image.Image]
    crop_side: int
    device: torch.device

    @property
    def epsilon(self) -> float:
        return self.metadata.levels / 255

    def create_loss(self, extractor: Extractor, **options: Any) -> FeatureLoss:
        """Load `extractor` on torch. `options` are keywords of `FeatureLoss`."""
        settings = self.settings
        backend = load_backend(extractor, "torch", settings.precision, self.device)
        loss_type = settings.get_loss_type(extractor)
        return FeatureLoss(
            extractor, backend, loss_type, self.device, settings.target, is_tiled=False, **options
        )

    def create_losses(self, **options: Any) -> list[tuple[FeatureLoss, float]]:
        """Return each extractor's loss, with its weight relative to the largest weight."""
        extractors = self.settings.weighted_extractors
        max_weight = max(weight for _, weight in extractors)
        return [
            (self.create_loss(extractor, **options), weight / max_weight)
            for extractor, weight in extractors
        ]


class Strategy[R: BaseRecipe](ABC):
    """The loss of one architecture.

    Attributes:
        architectures: Those whose weights it can start from. It writes the first.
        weights_dtype: The type in which the trained weights are saved.
        penalty_weight: A regularizer's weight, which each step adjusts and a checkpoint stores.
    """

    architectures: ClassVar[tuple[str, ...]]
    recipe_class: ClassVar[type[BaseRecipe]]
    weights_dtype: ClassVar[torch.dtype]
    initial_penalty_weight: ClassVar[float]

    def __init__(self, context: TrainingContext, recipe: R, network: Any) -> None:
        self._context, self._recipe, self._network = context, recipe, network
        self.penalty_weight = torch.tensor(
            self.initial_penalty_weight, dtype=torch.float64, device=context.device
        )

    @abstractmethod
    def compute_loss(self, rng: random.Random) -> tuple[Tensor, dict[str, Tensor]]:
        """Return one step's loss, and the squared feature distance of each extractor it used."""


def normalize_to_unit_rms(gradient: Tensor) -> Tensor:
    """Normalize an extractor's gradient locally, then scale each sample to an RMS of 1."""
    return normalize_locally(gradient) * math.sqrt(gradient[0].numel())
