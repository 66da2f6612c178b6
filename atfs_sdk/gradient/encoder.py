"""An extractor's module, frozen and adapted to pixels in [0, 1]."""

import hashlib
from functools import cached_property

import torch
from torch import Tensor, nn

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.base import Extractor


class Encoder(nn.Module):
    """Scales pixels to the extractor's `input_range`, and runs its module."""

    def __init__(self, extractor: Extractor) -> None:
        super().__init__()
        self.module = extractor.load()
        if not isinstance(self.module, nn.Module):
            raise ConfigurationError(f"Extractor {extractor.name!r} must be a torch.nn.Module.")
        self.black, self.white = extractor.input_range
        self.includes_half_size = extractor.includes_half_size
        self.to("cpu", torch.float32).eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels * (self.white - self.black) + self.black
        features: Tensor = self.module(x)
        if not self.includes_half_size:
            return features
        # The half size has a quarter as many features. Doubling them gives it equal weight.
        halved = 2 * self.module(nn.functional.avg_pool2d(x, 2))
        return torch.cat([features.flatten(1), halved.flatten(1)], 1)

    @cached_property
    def digest(self) -> str:
        """A hash of the layers, their weights and the input range.

        It includes `repr(self)`, and so the names of this class and of the classes and submodules
        in `extractors.architectures`. Renaming one changes stored fingerprints.
        """
        digest = hashlib.sha256(repr((self, self.black, self.white)).encode())
        digest.update(b"halved" * self.includes_half_size)
        for tensor in (*self.parameters(), *self.buffers()):
            digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()


def compute_squared_distance(features: Tensor, target: Tensor) -> Tensor:
    """Return Algorithm 1's loss, in float32 whatever the encoder's precision."""
    return (features.float() - target).square().sum()
