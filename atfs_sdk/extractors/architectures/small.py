"""Three small editors, with the tensor names that their published weights have."""

import torch
from torch import Tensor, nn

from atfs_sdk.extractors.architectures.layers import (
    Editor,
    Skip,
    Weights,
    build_conv,
    build_norm,
    build_upsampling_conv,
)


class _SwapRedAndBlue(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.flip(1)


class _SoftClip(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(x / 3) * 3


class NearestCode(nn.Module):
    """Vector quantization, with a straight-through gradient."""

    def __init__(self, codebook: Tensor) -> None:
        super().__init__()
        self.codebook = nn.Parameter(codebook.float())

    def forward(self, x: Tensor) -> Tensor:
        distances = torch.cdist(x.movedim(1, -1), self.codebook)
        nearest = self.codebook[distances.argmin(-1)].movedim(-1, 1)
        return nearest + (x - x.detach())


def build_cartoon_gan(stored: Weights) -> Editor:
    """Build CartoonGAN. It works on BGR, and its norms' weights are named scale and shift."""
    weights = {
        name.replace(".scale", ".weight").replace(".shift", ".bias"): tensor
        for name, tensor in stored.items()
    }

    def build_stage_norm(number: int, position: int) -> nn.Module:
        return build_norm(weights, f"in{number:02}_{position}", eps=1e-9)

    def build_padded_stage(number: int, position: int) -> list[nn.Module]:
        return [
            build_conv(weights, f"conv{number:02}_{position}", reflect_padding=True),
            build_stage_norm(number, position),
        ]

    encoder = [_SwapRedAndBlue(), *build_padded_stage(1, 1), nn.ReLU()]
    for index in (2, 3):
        downsampling = [
            build_conv(weights, f"conv{index:02}_1", 2),
            build_conv(weights, f"conv{index:02}_2"),
        ]
        encoder += [*downsampling, build_stage_norm(index, 1), nn.ReLU()]
    encoder += [
        Skip(*build_padded_stage(index, 1), nn.ReLU(), *build_padded_stage(index, 2))
        for index in range(4, 12)
    ]
    decoder = []
    for index, norm_index in [(1, 12), (2, 13)]:
        upsampling = [
            build_upsampling_conv(weights, f"deconv{index:02}_1"),
            build_conv(weights, f"deconv{index:02}_2"),
        ]
        decoder += [*upsampling, build_stage_norm(norm_index, 1), nn.ReLU()]
    decoder += [
        build_conv(weights, "deconv03_1", reflect_padding=True),
        nn.Tanh(),
        _SwapRedAndBlue(),
    ]
    return Editor(encoder, decoder)


def build_vq_vae(weights: Weights) -> Editor:
    def build_residual_stack(prefix: str) -> list[nn.Module]:
        layers: list[nn.Module] = [nn.ReLU()]
        for index in range(2):
            first, second = (
                build_conv(weights, f"{prefix}._residual_stack._layers.{index}._block.{position}")
                for position in (1, 3)
            )
            layers += [Skip(first, nn.ReLU(), second), nn.ReLU()]
        return layers

    encoder: list[nn.Module] = []
    for index in (1, 2):
        encoder += [build_conv(weights, f"_encoder._conv_{index}", 2), nn.ReLU()]
    encoder += [build_conv(weights, "_encoder._conv_3"), *build_residual_stack("_encoder")]
    decoder = [
        NearestCode(weights["_vq_vae._embedding.weight"]),
        build_conv(weights, "_decoder._conv_1"),
    ]
    first, second = (
        build_upsampling_conv(weights, f"_decoder._conv_trans_{index}") for index in (1, 2)
    )
    decoder += [*build_residual_stack("_decoder"), first, nn.ReLU(), second]
    return Editor([*encoder, build_conv(weights, "_pre_vq_conv")], decoder)


def build_tiny_autoencoder(weights: Weights) -> Editor:
    """Build TAESD. The tensors stored under each layer's index determine its type."""

    def build_block(name: str) -> list[nn.Module]:
        first, second, third = (build_conv(weights, f"{name}.conv.{index}") for index in (0, 2, 4))
        layers: list[nn.Module] = [Skip(first, nn.ReLU(), second, nn.ReLU(), third), nn.ReLU()]
        if f"{name}.pool.0.weight" in weights:
            widen, narrow = (build_conv(weights, f"{name}.pool.{index}") for index in (0, 3))
            layers.insert(
                0, Skip(widen, build_norm(weights, f"{name}.pool.1", 4), nn.ReLU(), narrow)
            )
        return layers

    def build_layers(
        prefix: str, count: int, fixed_layers: dict[int, nn.Module]
    ) -> list[nn.Module]:
        layers = []
        for index in range(count):
            if index in fixed_layers:
                layers.append(fixed_layers[index])
            elif f"{prefix}.{index}.weight" in weights:
                layers.append(build_conv(weights, f"{prefix}.{index}"))
            else:
                layers += build_block(f"{prefix}.{index}")
        return layers

    encoder_layers = {index: build_conv(weights, f"encoder.{index}", 2) for index in (2, 6, 10)}
    decoder_layers: dict[int, nn.Module] = {
        index: nn.Upsample(scale_factor=2) for index in (6, 11, 16)
    }
    decoder_layers |= {0: _SoftClip(), 2: nn.ReLU()}
    return Editor(
        build_layers("encoder", 15, encoder_layers), build_layers("decoder", 20, decoder_layers)
    )
