"""Diffusers' image autoencoders as plain modules that take RGB (N, 3, H, W) in [-1, 1].

Each function modifies the model that it is given.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.extractors.architectures.layers import Standardise
from atfs_sdk.extractors.architectures.single_frame import AsFrame, flatten_causal_convolutions

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Encode(nn.Module):
    """The model's own `encode`. Where that gives a distribution, this gives its mean."""

    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, x: Tensor) -> Tensor:
        # Video models keep a cache on themselves during a call. A shallow copy has its own.
        latents = copy.copy(self.vae).encode(x, return_dict=False)[0]
        return latents if isinstance(latents, Tensor) else latents.mode()


class _Decode(nn.Module):
    """The model's own `decode`. A decoder that `samples` always gets the same noise."""

    def __init__(self, vae: Any, samples: bool) -> None:
        super().__init__()
        self.vae, self.samples = vae, samples

    def forward(self, latents: Tensor) -> Tensor:
        options = {"generator": torch.Generator().manual_seed(0)} if self.samples else {}
        image: Tensor = copy.copy(self.vae).decode(latents, return_dict=False, **options)[0]
        return image


class _Padded(nn.Module):
    """Pads the input to a multiple of `stride`. If it `crops`, the output is cropped back."""

    def __init__(self, module: nn.Module, stride: int, crops: bool) -> None:
        super().__init__()
        self.module, self.stride, self.crops = module, stride, crops

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        rows, columns = ((n + self.stride - 1) // self.stride * self.stride for n in x.shape[2:])
        output: Tensor = self.module(F.pad(x, (0, columns - width, 0, rows - height)))
        return output[..., :height, :width] if self.crops else output


def _build_channel_drop(channels: int) -> nn.Module:
    """Drop the last `channels`, by negative padding."""
    return nn.ZeroPad3d((0, 0, 0, 0, 0, -channels))


def _get_mean_layers(vae: Any) -> list[nn.Module]:
    """The second half of the encoder's channels is the log-variance, which is dropped."""
    layers = [vae.encoder] if vae.quant_conv is None else [vae.encoder, vae.quant_conv]
    return [*layers, _build_channel_drop(vae.config.latent_channels)]


def _get_qwen_mean_layers(vae: Any) -> list[nn.Module]:
    """Bypass `encode`, which caches each layer's input for a next frame."""
    return [
        AsFrame(nn.Sequential(vae.encoder, vae.quant_conv)),
        _build_channel_drop(vae.config.z_dim),
    ]


def _get_qwen_decoder(vae: Any) -> nn.Module:
    return nn.Sequential(vae.post_quant_conv, vae.decoder, nn.Hardtanh())


def _build_scaling(vae: Any) -> list[nn.Module]:
    """Pipelines subtract the config's mean or shift, and then scale."""
    config = vae.config
    mean = config.get("latents_mean") or config.get("shift_factor") or 0.0
    std = torch.tensor(config.get("latents_std") or 1.0) / (config.get("scaling_factor") or 1.0)
    return [Standardise(mean, std)]


def _build_scaling_if_shifted(vae: Any) -> list[nn.Module]:
    """Leave SD's and SDXL's latents unscaled, as in InstructPix2Pix: a factor changes no step."""
    return (
        _build_scaling(vae)
        if vae.config.get("latents_mean") or vae.config.get("shift_factor")
        else []
    )


def _build_flux2_normalization(vae: Any) -> list[nn.Module]:
    """FLUX.2 folds each 2 by 2 patch into channels, and applies a batch norm's stored statistics.

    The folding is written as a convolution, which exports for any size.
    """
    channels, patch = vae.config.latent_channels, tuple(vae.config.patch_size)
    folded = channels * math.prod(patch)
    fold = nn.Conv2d(channels, folded, patch, patch, bias=False)
    fold.load_state_dict({"weight": torch.eye(folded).view(folded, channels, *patch)})
    std = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
    return [fold.requires_grad_(False), Standardise(vae.bn.running_mean, std)]


@dataclass(frozen=True)
class AutoencoderSpec:
    """What one diffusers class needs around its `encode` and `decode`.

    Attributes:
        mean: Returns layers equivalent to `encode`, where those are faster or export better.
        latent_normalization: Returns layers that normalize the latents as its pipelines do.
        decoder: Returns a module equivalent to `decode`, where that cannot be called.
        is_video: It takes video, so an image is passed as one frame.
        imagenet: It takes pixels standardized by ImageNet's statistics.
        samples: Its decoder samples noise.
        patch: How many latents its pipelines fold into one, along each side.
    """

    mean: Callable[[Any], list[nn.Module]] | None = None
    latent_normalization: Callable[[Any], list[nn.Module]] = _build_scaling
    decoder: Callable[[Any], nn.Module] | None = None
    is_video: bool = False
    imagenet: bool = False
    samples: bool = False
    patch: int = 1


AUTOENCODER_SPECS = {
    "AutoencoderKL": AutoencoderSpec(_get_mean_layers, _build_scaling_if_shifted),
    "AsymmetricAutoencoderKL": AutoencoderSpec(_get_mean_layers, _build_scaling_if_shifted),
    "ConsistencyDecoderVAE": AutoencoderSpec(
        _get_mean_layers, _build_scaling_if_shifted, samples=True
    ),
    "AutoencoderKLFlux2": AutoencoderSpec(_get_mean_layers, _build_flux2_normalization, patch=2),
    "AutoencoderKLQwenImage": AutoencoderSpec(
        _get_qwen_mean_layers, decoder=_get_qwen_decoder, is_video=True
    ),
    "AutoencoderKLQwenImage21": AutoencoderSpec(is_video=True),
    "AutoencoderKLWan": AutoencoderSpec(is_video=True),
    "AutoencoderTiny": AutoencoderSpec(),
    "AutoencoderDC": AutoencoderSpec(),
    "AutoencoderKLKVAE": AutoencoderSpec(),
    "AutoencoderKLHunyuanImage": AutoencoderSpec(),
    "AutoencoderKLHunyuanImageRefiner": AutoencoderSpec(is_video=True),
    "AutoencoderKLMiniMaxH3Image": AutoencoderSpec(imagenet=True),
    "AutoencoderKLPImageOSS": AutoencoderSpec(is_video=True, imagenet=True),
    "AutoencoderKLPH3Image": AutoencoderSpec(is_video=True, imagenet=True),
    "VQModel": AutoencoderSpec(lambda vae: [vae.encoder, vae.quant_conv], lambda _: []),
}


def build_latent_encoder(vae: Any, multiple: int) -> nn.Module:
    """Map an image whose sides are multiples of `multiple` to the denoiser's input."""
    spec = AUTOENCODER_SPECS[type(vae).__name__]
    vae.decoder = None  # It is the larger half.
    module = nn.Sequential(*_build_encoder_layers(vae, spec), *spec.latent_normalization(vae))
    return _pad_to_stride(module, vae, multiple, crops=False)


def build_round_trip(vae: Any, multiple: int) -> nn.Module:
    """Map an image, through its latents, to the decoded image."""
    spec = AUTOENCODER_SPECS[type(vae).__name__]
    layers = _build_encoder_layers(vae, spec)
    decode = spec.decoder(vae) if spec.decoder else _Decode(vae, spec.samples)
    layers.append(AsFrame(decode) if spec.is_video else decode)
    if _has_alpha(vae):
        layers.append(_build_channel_drop(1))
    if spec.imagenet:
        layers.append(_build_imagenet_normalization().inverse())
    return _pad_to_stride(nn.Sequential(*layers), vae, multiple, crops=True)


def build_middle_encoder(vae: Any) -> nn.Module | None:
    """Map an image to the input of the encoder's last level, or return None unless it is SD's."""
    from diffusers.models.autoencoders.vae import Encoder

    if type(vae.encoder) is not Encoder:
        return None
    return nn.Sequential(vae.encoder.conv_in, *vae.encoder.down_blocks[:-1])


def _build_encoder_layers(vae: Any, spec: AutoencoderSpec) -> list[nn.Module]:
    flatten_causal_convolutions(vae)
    layers: list[nn.Module] = [_build_imagenet_normalization()] if spec.imagenet else []
    if _has_alpha(vae):
        layers.append(nn.ConstantPad3d((0, 0, 0, 0, 0, 1), 1.0))  # opaque
    if spec.mean:
        return [*layers, *spec.mean(vae)]
    return [*layers, AsFrame(_Encode(vae)) if spec.is_video else _Encode(vae)]


def _has_alpha(vae: Any) -> bool:
    return bool(vae.config.get("in_channels") == 4)


def _build_imagenet_normalization() -> Standardise:
    return Standardise(2 * torch.tensor(_IMAGENET_MEAN) - 1, 2 * torch.tensor(_IMAGENET_STD))


def _pad_to_stride(module: nn.Module, vae: Any, multiple: int, crops: bool) -> nn.Module:
    """The default `multiple` is 8, but some models take only multiples of 16 or 32."""
    compression_ratio = vae.config.get("spatial_compression_ratio") or vars(vae).get(
        "spatial_compression_ratio", 8
    )
    stride = compression_ratio * AUTOENCODER_SPECS[type(vae).__name__].patch
    return _Padded(module, stride, crops) if stride > 8 and multiple % stride else module
