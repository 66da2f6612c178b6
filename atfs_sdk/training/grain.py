"""A grain network's loss: each extractor's loss through a random resize, plus visibility."""

import random
from functools import partial

import numpy as np
import torch
from torch import Tensor

from atfs_sdk.extractors import Extractor
from atfs_sdk.geometry.arrays import image_to_array
from atfs_sdk.geometry.random_inputs import sample_noise
from atfs_sdk.geometry.shapes import get_shape, round_down
from atfs_sdk.geometry.texture_mask import compute_texture_mask
from atfs_sdk.gradient.jpeg import apply_jpeg_to_perturbation
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.gradient.networks.grain import GrainNetwork
from atfs_sdk.gradient.transforms import InputTransform, TransformSampler, sample_zoom
from atfs_sdk.gradient.visibility import (
    apply_low_pass,
    blur,
    compute_blockiness,
    compute_film_correlation,
    compute_spectral_penalties,
)
from atfs_sdk.training.config import Recipe
from atfs_sdk.training.crops import sample_typical_crop
from atfs_sdk.training.middle_layer import MiddleLayerLoss
from atfs_sdk.training.strategy import Strategy, TrainingContext, normalize_to_unit_rms

_UNMASKED_VISIBILITY_WEIGHT = 0.15  # of the visibility penalties, under masking=False
# A pattern is less visible without upscaling, and in texture, so these scale `Recipe.film` there.
_FILM_FACTOR_WITHOUT_UPSCALING, _FILM_FACTOR_IN_TEXTURE = 0.65, 0.5
_SECOND_SAMPLE_RATE = 0.3  # the fraction of steps that compare two outputs for one photo
_MAX_SAMPLE_CORRELATION = 0.2


class GrainStrategy(Strategy[Recipe]):
    """`penalty_weight` weighs the perturbation's low frequencies."""

    architectures = ("masked-grain", "grain")
    recipe_class = Recipe
    weights_dtype = torch.float16
    initial_penalty_weight = 0.0

    def __init__(self, context: TrainingContext, recipe: Recipe, network: GrainNetwork) -> None:
        super().__init__(context, recipe, network)
        self._losses = context.create_losses(drains_to_zero=True)
        self._middle_losses: dict[str, MiddleLayerLoss] = {}
        for loss, _ in self._losses:
            uses_middle_layer = loss.loss_type == "drain" and recipe.middle
            if uses_middle_layer and (truncated := loss.extractor.with_layer("middle")):
                images, _ = self._sample_batch(3, random.Random(recipe.seed))
                self._middle_losses[loss.extractor.name] = MiddleLayerLoss(
                    loss, context.create_loss(truncated), images, context.epsilon
                )

    def compute_loss(self, rng: random.Random) -> tuple[Tensor, dict[str, Tensor]]:
        recipe, levels = self._recipe, self._context.metadata.levels
        images, texture_mask = self._sample_batch(recipe.batch, rng)
        is_masked = rng.random() >= recipe.unmasked
        texture_mask = texture_mask if is_masked else torch.ones_like(texture_mask)
        is_upscaled = rng.random() < recipe.enlarged
        generate_grain = partial(
            self._generate_grain, texture_mask=texture_mask, is_upscaled=is_upscaled, rng=rng
        )
        grain, noise = generate_grain(images)
        total = self._compute_visibility_penalty(grain, texture_mask, is_masked)
        if is_masked and recipe.film:
            total = total + self._compute_film_penalty(grain, noise, texture_mask, is_upscaled)
        if rng.random() < _SECOND_SAMPLE_RATE:
            second_grain, _ = generate_grain(images + grain.detach() * levels / 255)
            penalty = self._compute_correlation_penalty(grain, second_grain)
            total = total + penalty / _SECOND_SAMPLE_RATE
        distances: dict[str, Tensor] = {}
        for loss, weight in self._losses:
            if rng.random() > weight:  # Sampling an extractor by its weight saves its passes.
                continue
            perturbation = self._attenuate_smooth_gradient(loss, grain, texture_mask)
            transform = self._sample_transform(loss.extractor, images, is_upscaled, rng)
            if not is_upscaled:
                perturbation = self._apply_jpeg(images, perturbation)
            clean, perturbation = transform.clean.clamp(0, 1), transform.resample(perturbation)
            adversarial_input = (clean + perturbation.detach() * levels / 255).clamp(0, 1)
            middle_loss = self._middle_losses.get(name := loss.extractor.name)
            if middle_loss and rng.random() < recipe.middle:
                gradient = middle_loss.compute_gradient(adversarial_input)
            else:
                reference = loss.compute_reference(clean)
                distances[name], gradient = loss.compute_gradient(adversarial_input, reference)
            direction = normalize_to_unit_rms(gradient.sum(1, keepdim=True))
            total = total + (perturbation * direction).mean()
        return total, distances

    def _sample_batch(self, count: int, rng: random.Random) -> tuple[Tensor, Tensor]:
        """Return crops with a margin for zooming out, and their texture masks."""
        context = self._context
        size, side = context.crop_side * 5 // 4, context.metadata.sides[0]
        side_range = (min(size * 2, side), side)
        crops = [sample_typical_crop(context.photos, size, side_range, rng) for _ in range(count)]
        images, texture_masks = (
            torch.from_numpy(np.concatenate([*map(convert, crops)])).to(context.device)
            for convert in (image_to_array, compute_texture_mask)
        )
        return images, texture_masks

    def _generate_grain(
        self, images: Tensor, texture_mask: Tensor, is_upscaled: bool, rng: random.Random
    ) -> tuple[Tensor, Tensor]:
        """Return the network's output, and its input noise."""
        samples = sample_noise(len(images), get_shape(images), rng.getrandbits(63))
        noise = torch.from_numpy(samples).to(images.device)
        flag = images.new_full((1,), is_upscaled)
        return self._network.grain(images, texture_mask, noise, flag), noise

    def _compute_visibility_penalty(
        self, grain: Tensor, texture_mask: Tensor, is_masked: bool
    ) -> Tensor:
        recipe, low_frequency_power = self._recipe, apply_low_pass(grain).square().mean()
        if is_masked:  # Dual ascent on the constraint that `recipe.blotch` sets.
            excess = low_frequency_power.detach().sqrt() - recipe.blotch
            self.penalty_weight = (self.penalty_weight + excess).clamp(min=0)
        peakiness, anisotropy = compute_spectral_penalties(grain, texture_mask)
        structure = recipe.lines * peakiness
        structure = structure + recipe.direction * (anisotropy + compute_blockiness(grain))
        coarseness = recipe.coarse * (blur(grain, 1) * (1 - texture_mask)).square().mean()
        penalty = self.penalty_weight * low_frequency_power + coarseness + structure
        return penalty * (1 if is_masked else _UNMASKED_VISIBILITY_WEIGHT)

    def _compute_film_penalty(
        self, grain: Tensor, noise: Tensor, texture_mask: Tensor, is_upscaled: bool
    ) -> Tensor:
        smooth_minimum = self._recipe.film * (1 if is_upscaled else _FILM_FACTOR_WITHOUT_UPSCALING)
        min_correlation = smooth_minimum * (1 - (1 - _FILM_FACTOR_IN_TEXTURE) * texture_mask)
        return (min_correlation - compute_film_correlation(grain, noise)).relu().square().mean()

    def _compute_correlation_penalty(self, grain: Tensor, second_grain: Tensor) -> Tensor:
        """An attacker can run the network on a protected photo, and subtract what correlates."""
        correlation = torch.cosine_similarity(grain.flatten(), second_grain.flatten(), 0)
        return self._recipe.distinct * (correlation - _MAX_SAMPLE_CORRELATION).relu()

    def _attenuate_smooth_gradient(
        self, loss: FeatureLoss, grain: Tensor, texture_mask: Tensor
    ) -> Tensor:
        """Return `grain` unchanged, with a repelling loss's gradient reduced on smooth areas."""
        if loss.loss_type == "drain":
            return grain
        return torch.lerp(grain, grain.detach(), (1 - self._recipe.smooth) * (1 - texture_mask))

    def _sample_transform(
        self, extractor: Extractor, images: Tensor, is_upscaled: bool, rng: random.Random
    ) -> InputTransform:
        context, upscale_factor = self._context, 2 if is_upscaled else 1
        zoom = sample_zoom(rng) if rng.random() < self._recipe.zoomed else 1.0
        if is_upscaled and not extractor.fixed_size and rng.random() < 0.5:
            zoom *= extractor.side / context.metadata.sides[0]  # It reads a large photo finer.
        side = round_down(context.crop_side, extractor.multiple)
        side = extractor.side if extractor.fixed_size else side
        source_side = images.shape[2] * upscale_factor
        span = min(round(side * upscale_factor / zoom), source_side)
        sampler = TransformSampler(images, (source_side, source_side), interpolates=True)
        return sampler.sample_crop_transform((side, side), (span, span), rng, upscale_factor)

    def _apply_jpeg(self, images: Tensor, grain: Tensor) -> Tensor:
        if not (quality := self._context.metadata.survive_jpeg):
            return grain
        epsilon = self._context.epsilon
        delta = apply_jpeg_to_perturbation(images, grain * epsilon, quality)
        return delta.mean(1, keepdim=True) / epsilon
