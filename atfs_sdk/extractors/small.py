"""Small GAN, VQ and diffusion-style editors, each loaded from a local file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.base import Extractor, hash_files

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class SmallEditor(Extractor):
    """Its features are its encoder's output. `builder` is a function in `architectures.small`."""

    convolutional = True
    builder: ClassVar[str]
    path: str | Path

    def get_origin(self) -> str:
        return hash_files(Path(self.path))

    def editor(self) -> nn.Sequential:
        """Build the whole model: its encoder, then its decoder."""
        try:
            return self._build(_read_tensors(Path(self.path))).eval().requires_grad_(False)
        except Exception as error:
            raise ConfigurationError(
                f"Cannot read {self.path} as {type(self).__name__} weights ({error!r}). Give a "
                "safetensors file or a saved state_dict, with the published model's tensor names."
            ) from error

    def _build(self, weights: Mapping[str, Tensor]) -> nn.Sequential:
        from atfs_sdk.extractors.architectures import small

        editor: nn.Sequential = getattr(small, self.builder)(weights)
        return editor

    def load(self) -> nn.Module:
        return self.editor()[0]


@dataclass(frozen=True, kw_only=True)
class CartoonGAN(SmallEditor):
    """The generator of Chen, Lai and Liu (2018), after its residual blocks."""

    builder = "build_cartoon_gan"
    name: str = "cartoongan"


@dataclass(frozen=True, kw_only=True)
class CycleGAN(SmallEditor):
    """The residual generator of CycleGAN, pix2pix and their copies, after its residual blocks.

    `generator` selects one, by its key, from a checkpoint that holds several.
    """

    name: str = "cyclegan"
    generator: str | None = None

    def get_origin(self) -> str:
        return (
            f"{super().get_origin()} {self.generator}" if self.generator else super().get_origin()
        )

    def _build(self, weights: Mapping[str, Tensor]) -> nn.Sequential:
        from atfs_sdk.extractors.architectures.residual import build_residual_generator

        return build_residual_generator(weights, self.generator)


@dataclass(frozen=True, kw_only=True)
class VQVAE(SmallEditor):
    """The latents of van den Oord's VQ-VAE of stride 4, before quantization."""

    builder = "build_vq_vae"
    name: str = "vq-vae"


@dataclass(frozen=True, kw_only=True)
class TinyAutoencoder(SmallEditor):
    """A model of the TAESD family, such as TAEF2.

    Its features are its decoded image, because its latents can move far and decode the same.
    """

    builder = "build_tiny_autoencoder"
    name: str = "tiny-autoencoder"
    input_range: tuple[float, float] = (0.0, 1.0)

    def load(self) -> nn.Module:
        return self.editor()


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Return every tensor in `path`, by its keys joined with dots. No code in the file is run."""
    import torch
    from safetensors.torch import load_file

    def flatten(stored: Any, prefix: str) -> dict[str, Tensor]:
        if isinstance(stored, torch.Tensor):
            return {prefix.removesuffix("."): stored}
        entries = stored.items() if isinstance(stored, Mapping) else ()
        parts = (flatten(value, f"{prefix}{key}.") for key, value in entries)
        return {name: tensor for part in parts for name, tensor in part.items()}

    if path.suffix == ".safetensors":
        return load_file(path)
    return flatten(torch.load(path, map_location="cpu", weights_only=True), "")
