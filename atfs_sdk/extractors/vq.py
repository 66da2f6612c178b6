"""The encoder of a vector-quantized autoencoder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from atfs_sdk.extractors.hub import Pretrained, load_pretrained

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class VQ(Pretrained):
    """The latents of a diffusers `VQModel` before quantization, by hub name or directory."""

    convolutional = True

    def load_autoencoder(self) -> Any:
        """Load the diffusers model."""
        return load_pretrained("VQModel", self.source, self.subfolder, self.revision)

    def load(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.autoencoders import build_latent_encoder

        return build_latent_encoder(self.load_autoencoder(), self.multiple)

    def editor(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.autoencoders import build_round_trip

        return build_round_trip(self.load_autoencoder(), self.multiple)
