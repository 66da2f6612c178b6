"""The feature loss that PGD and training share: a squared distance from reference features."""

import hashlib
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from atfs_sdk.extractors import Extractor
from atfs_sdk.geometry.shapes import Box, Shape, get_shape, split_into_tiles
from atfs_sdk.geometry.targets import create_target_image
from atfs_sdk.gradient.backends import Backend

_CPU_MAX_TILE_PIXELS = 400_000  # SD's whole input for a 3:2 photo
_GPU_MAX_TILE_PIXELS = 2_000_000
_GPU_BYTES_PER_PIXEL = 24_000  # a float32 step, with headroom for other allocations

TiledFeatures = list[tuple[Box, Tensor]]  # each tile of an input, with its features


@dataclass(eq=False)
class FeatureLoss:
    """One extractor's loss. It minimizes the distance from the reference, or maximizes it to repel.

    Attributes:
        loss_type: "repel" uses the clean features as the reference, and "drain" the mean of each of
            their channels. A `target` overrides both.
        target: The name of a pattern, or an image, whose features are the reference.
        drains_to_zero: "drain" uses zero in place of the channel means, which saves a forward pass.
        is_tiled: Large inputs are split into tiles, to bound memory.
        target_weight, clean_weight: With a `target`, the reference is `target_weight` times its
            features minus `clean_weight` times the clean features.
        target_cache_size: How many target images, as given to `compute_reference`, have their
            features cached. It applies only on a CPU, because hashing would synchronize a GPU.
    """

    extractor: Extractor
    backend: Backend
    loss_type: str
    device: torch.device
    target: str | Image.Image | None = None
    _: KW_ONLY
    drains_to_zero: bool = False
    is_tiled: bool = True
    target_weight: float = 1.0
    clean_weight: float = 0.0
    target_cache_size: int = 0

    def __post_init__(self) -> None:
        self._sign = -1 if self.target is None and self.loss_type == "repel" else 1
        self._max_tile_pixels = _CPU_MAX_TILE_PIXELS
        if self.device.type == "cuda":
            memory_bytes = torch.cuda.get_device_properties(self.device).total_memory
            self._max_tile_pixels = min(memory_bytes // _GPU_BYTES_PER_PIXEL, _GPU_MAX_TILE_PIXELS)
        self._get_target_features = lru_cache(16)(self._encode_target)
        self._target_cache: LRUCache[bytes, TiledFeatures] = LRUCache(self.target_cache_size)

    def compute_reference(self, clean: Tensor, target_image: Tensor | None = None) -> TiledFeatures:
        """Return the reference features for `clean`. `target_image` replaces `target`'s image."""
        if self.target is not None:
            return self._compute_target_reference(clean, target_image)
        if self.loss_type == "repel":
            return self._encode(clean)
        if self.drains_to_zero:
            return self.broadcast_reference(clean.new_zeros(()), clean)
        means = [_compute_channel_means(features) for _, features in self._encode(clean)]
        return self.broadcast_reference(torch.stack(means).mean(0), clean)

    def update_reference(self, reference: TiledFeatures, clean: Tensor) -> TiledFeatures:
        """Return the reference for another transform of one photo. Channel means are reused."""
        if self.target is None and self.loss_type == "drain":
            return self.broadcast_reference(reference[0][1], clean)
        return self.compute_reference(clean)

    def broadcast_reference(self, features: Tensor, image: Tensor) -> TiledFeatures:
        """Use `features`, a scalar or (1, C, 1, 1), as the reference for every tile of `image`."""
        return [(tile, features) for tile in self._split_into_tiles(image)]

    def compute_gradient(
        self, adversarial_input: Tensor, reference: TiledFeatures
    ) -> tuple[Tensor, Tensor]:
        """Return the squared distance from `reference`, and the loss's gradient at the input."""
        distance, gradient = adversarial_input.new_zeros(()), torch.zeros_like(adversarial_input)
        for tile, features in reference:
            pixels = tile.crop(adversarial_input).contiguous()
            tile_distance, tile_gradient = self.backend.compute_gradient(pixels, features)
            tile.crop(gradient).add_(tile_gradient, alpha=self._sign)
            distance += tile_distance
        return distance, gradient

    def _compute_target_reference(self, clean: Tensor, images: Tensor | None) -> TiledFeatures:
        if images is None:
            reference = self._get_target_features(get_shape(clean))
        elif self.target_cache_size and images.is_cpu:
            samples = [self._encode_cached(image) for image in images.split(1)]
            reference = [
                (tile, torch.cat([sample[index][1] for sample in samples]))
                for index, (tile, _) in enumerate(samples[0])
            ]
        else:
            reference = self._encode(images)
        reference = [(tile, self.target_weight * features) for tile, features in reference]
        if self.clean_weight:
            for (_, features), (_, clean_features) in zip(
                reference, self._encode(clean), strict=True
            ):
                features -= self.clean_weight * clean_features
        return reference

    def _encode_target(self, shape: Shape) -> TiledFeatures:
        assert self.target is not None
        return self._encode(torch.as_tensor(create_target_image(self.target, shape)))

    def _encode_cached(self, image: Tensor) -> TiledFeatures:
        key = hashlib.sha256(image.contiguous().numpy().tobytes()).digest()
        if key not in self._target_cache:
            self._target_cache[key] = self._encode(image)
        return self._target_cache[key]

    def _encode(self, image: Tensor) -> TiledFeatures:
        image = image.to(self.device)
        return [
            (tile, self.backend.extract_features(tile.crop(image).contiguous()))
            for tile in self._split_into_tiles(image)
        ]

    def _split_into_tiles(self, image: Tensor) -> list[Box]:
        shape = get_shape(image)
        if self.extractor.fixed_size or not self.is_tiled:
            return [Box(0, 0, *shape)]
        return split_into_tiles(
            shape, self._max_tile_pixels, self.extractor.multiple, self.backend.max_side
        )


def _compute_channel_means(features: Tensor) -> Tensor:
    """Return each channel's spatial mean, or zero for features with no spatial axes.

    With zero as the reference for feature maps, part of each step would shift the photo's mean
    color, which barely affects an edit.
    """
    is_spatial = features.dim() == 4 and get_shape(features) != (1, 1)
    return features.mean((2, 3), keepdim=True) if is_spatial else features.new_zeros(())
