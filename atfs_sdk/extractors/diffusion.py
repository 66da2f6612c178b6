"""The encoder of a latent diffusion model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.hub import Pretrained, load_cache_first, load_pretrained

if TYPE_CHECKING:
    from torch import nn

_LAYERS = ("latents", "middle", "output")


@dataclass(frozen=True)
class Diffusion(Pretrained):
    """One of diffusers' image autoencoders, by hub name or directory. Its config names the class.

    Its features are the latents that the denoiser receives. `layer` can instead be "middle", for
    the input of the encoder's last level, or "output", for the decoded image.
    """

    convolutional = True
    layer: str = field(default="latents", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer not in _LAYERS:
            raise ConfigurationError(f"The layer of {self.name!r} must be one of {_LAYERS}.")

    def with_layer(self, layer: str) -> Diffusion | None:
        from atfs_sdk.extractors.architectures.autoencoders import build_middle_encoder

        if layer == "middle" and build_middle_encoder(self.load_autoencoder()) is None:
            return None
        return replace(self, layer=layer)

    def load_autoencoder(self) -> Any:
        """Load the diffusers model."""
        from diffusers import AutoencoderKL

        from atfs_sdk.extractors.architectures.autoencoders import AUTOENCODER_SPECS

        location = {"subfolder": self.subfolder, "revision": self.revision}
        config = load_cache_first(AutoencoderKL.load_config, self.source, **location)
        class_name = config.get("_class_name", "AutoencoderKL")
        if class_name not in tuple(AUTOENCODER_SPECS):
            raise ConfigurationError(
                f"{self.get_default_name()} is a {class_name}, and Diffusion reads only "
                f"image autoencoders: {', '.join(AUTOENCODER_SPECS)}. Check the subfolder, "
                "or wrap the encoder in Custom."
            )
        return load_pretrained(class_name, self.source, **location)

    def load(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.autoencoders import (
            build_latent_encoder,
            build_middle_encoder,
        )

        if self.layer == "latents":
            return build_latent_encoder(self.load_autoencoder(), self.multiple)
        module = (
            self.editor()
            if self.layer == "output"
            else build_middle_encoder(self.load_autoencoder())
        )
        if module is None:
            raise ConfigurationError(f'{self.name!r} has no "middle". Use layer="latents".')
        return module

    def editor(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.autoencoders import build_round_trip

        return build_round_trip(self.load_autoencoder(), self.multiple)
