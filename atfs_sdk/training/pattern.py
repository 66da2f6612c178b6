"""A pattern network's loss: the ATFS objective toward a named target."""

import math
import random
from typing import NamedTuple

import torch
from torch import Tensor

from atfs_sdk.extractors import Extractor
from atfs_sdk.geometry.random_inputs import PERIOD, create_layout_rng, sample_layout
from atfs_sdk.geometry.shapes import get_shape, round_down
from atfs_sdk.gradient.jpeg import apply_jpeg
from atfs_sdk.gradient.networks.pattern import PatternNetwork
from atfs_sdk.gradient.resample import resize
from atfs_sdk.gradient.transforms import TransformSampler, sample_box
from atfs_sdk.training.config import PatternRecipe
from atfs_sdk.training.crops import sample_crops
from atfs_sdk.training.strategy import Strategy, TrainingContext, normalize_to_unit_rms

_TARGET_CACHE_SIZE = 256  # Shifted targets recur, because there are few distinct shifts.


class _StageInput(NamedTuple):
    """The crops at one stage's resolution, with their `Layout`."""

    images: Tensor
    target_image: Tensor
    tile_coordinates: Tensor


class PatternStrategy(Strategy[PatternRecipe]):
    """`penalty_weight` is the logarithm of the weight of an L2 penalty on the logits."""

    architectures = ("pattern",)
    recipe_class = PatternRecipe
    weights_dtype = torch.float32
    initial_penalty_weight = math.log(1e-4)

    def __init__(
        self, context: TrainingContext, recipe: PatternRecipe, network: PatternNetwork
    ) -> None:
        super().__init__(context, recipe, network)
        self._losses = context.create_losses(
            target_weight=recipe.pull,
            clean_weight=recipe.push,
            target_cache_size=_TARGET_CACHE_SIZE,
        )

    def compute_loss(self, rng: random.Random) -> tuple[Tensor, dict[str, Tensor]]:
        recipe, metadata = self._recipe, self._context.metadata
        (min_side, max_side), ratio, upscale_factor = metadata.sides, 1.0, 1
        if max_side > min_side and rng.random() < recipe.fine:
            ratio = min(rng.uniform(1.2, 2 * max_side / min_side), max_side / min_side)
            upscale_factor = rng.choice([1, 2, 3, 3]) if ratio == max_side / min_side else 1
        is_grayscale = rng.random() < recipe.grey
        stages = self._sample_stage_inputs(ratio, is_grayscale, rng)
        images, logits = stages[-1].images, self._compute_logits(stages, is_grayscale)
        perturbation = torch.tanh(logits[-1])
        protected = (images + perturbation * metadata.levels / 255).clamp(0, 1)
        if metadata.survive_jpeg and upscale_factor == 1:
            protected = apply_jpeg(protected, metadata.survive_jpeg)

        distances = {}
        total = self.penalty_weight.exp() * torch.stack([x.square().mean() for x in logits]).mean()
        for loss, weight in self._losses:
            if len(stages) == 1:  # Sampling an extractor by its weight saves its passes.
                if rng.random() > weight:
                    continue
                weight = 1.0
            adversarial_input, clean, target_image = self._sample_extractor_inputs(
                loss.extractor, stages, protected - images, upscale_factor, rng
            )
            distances[loss.extractor.name], gradient = loss.compute_gradient(
                adversarial_input.detach(), loss.compute_reference(clean, target_image)
            )
            direction = normalize_to_unit_rms(gradient)
            total = total + weight * (adversarial_input * direction).mean() * 255 / metadata.levels

        if recipe.distinct:  # An attacker can subtract whatever two outputs have in common.
            other_stages = [self._sample_layout(stage.images, rng) for stage in stages]
            with torch.no_grad():
                other = torch.tanh(self._compute_logits(other_stages, is_grayscale)[-1])
            total = total + recipe.distinct * (perturbation * other).mean()

        # The penalty keeps tanh from saturating. Its weight holds the RMS at `recipe.rms`.
        if len(stages) == 1:
            excess = perturbation.detach().square().mean().sqrt() - recipe.rms
            self.penalty_weight = (self.penalty_weight + 2 * excess).clamp(-11, -2)
        return total, distances

    def _compute_logits(self, stages: list[_StageInput], is_grayscale: bool) -> list[Tensor]:
        """Return each stage's logits. The perturbation is the tanh of the last."""
        mode = stages[0].images.new_tensor([is_grayscale, len(stages) > 1])
        logits = [self._network.coarse(*stages[0], mode)]
        for fine in stages[1:]:
            base = self._network.enlarge(torch.tanh(logits[0]), fine.images)
            logits.append(self._network.fine(*fine, mode, base))
        return logits

    def _sample_stage_inputs(
        self, ratio: float, is_grayscale: bool, rng: random.Random
    ) -> list[_StageInput]:
        context = self._context
        coarse, side = context.crop_side, context.metadata.sides[0] * ratio
        fine = round(coarse * ratio / 8) * 8
        # A crop must span much of a photo, because encoders normalize over their whole input.
        side_range = (min(fine * 1.3, side), min(fine * 3.3, side))
        images = sample_crops(
            context.photos, self._recipe.batch, fine, side_range, is_grayscale, rng
        ).to(context.device)
        shapes = dict.fromkeys([(coarse, coarse), (fine, fine)])
        return [self._sample_layout(resize(images, shape), rng) for shape in shapes]

    def _sample_layout(self, images: Tensor, rng: random.Random) -> _StageInput:
        layout_rng, target = create_layout_rng(rng.getrandbits(63)), self._context.metadata.target
        layout = sample_layout(len(images), get_shape(images), str(target), layout_rng)
        return _StageInput(images, *(torch.from_numpy(array).to(images.device) for array in layout))

    def _sample_extractor_inputs(
        self,
        extractor: Extractor,
        stages: list[_StageInput],
        delta: Tensor,
        upscale_factor: int,
        rng: random.Random,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return one random tile of the protected crop, the clean crop and the target image."""
        crop_side, min_side = self._context.crop_side, self._context.metadata.sides[0]
        stage = stages[-1 if not extractor.fixed_size and extractor.side > min_side else 0]
        side = min(stage.images.shape[2], crop_side * extractor.side // min_side)
        side = extractor.side if extractor.fixed_size else round_down(side, extractor.multiple)
        height, width = get_shape(delta)
        transform = TransformSampler(
            stage.images,
            (height * upscale_factor, width * upscale_factor),
            interpolates=False,
            perturbation_shape=(height, width),
        ).create_transform((side, side))
        span = side if extractor.fixed_size else min(side, crop_side)
        tile = sample_box((side, side), (span, span), rng, PERIOD)
        target_image = resize(stage.target_image, (side, side))
        return tile.crop(transform(delta)), tile.crop(transform.clean), tile.crop(target_image)
