"""Building layers from stored tensors, whose shapes determine each layer's size."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

Weights = Mapping[str, Tensor]
PerChannel = float | Sequence[float] | Tensor


class Editor(nn.Sequential):
    """An encoder and a decoder. It takes its extractor's input range, and gives the same."""

    def __init__(self, encoder: list[nn.Module], decoder: list[nn.Module]) -> None:
        super().__init__(nn.Sequential(*encoder), nn.Sequential(*decoder))


class Skip(nn.Sequential):
    """A skip connection: its layers' output is added to their input."""

    def forward(self, x: Tensor) -> Tensor:
        residual = x
        for layer in self:
            residual = layer(residual)
        return x + residual


class Standardise(nn.Module):
    """Subtracts `mean` from each channel, and divides it by `std`."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: PerChannel, std: PerChannel) -> None:
        super().__init__()
        for name, values in {"mean": mean, "std": std}.items():
            self.register_buffer(name, torch.as_tensor(values).float().reshape(1, -1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def inverse(self) -> "Standardise":
        return Standardise(-self.mean / self.std, 1 / self.std)


def build_conv(
    weights: Weights, name: str, stride: int = 1, *, reflect_padding: bool = False
) -> nn.Module:
    """Build the convolution `name`, padded so that it divides the size by `stride`."""
    out_channels, in_channels, kernel_size, _ = weights[f"{name}.weight"].shape
    padding, has_bias = (kernel_size - 1) // 2, f"{name}.bias" in weights
    layer = nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        0 if reflect_padding else padding,
        bias=has_bias,
    )
    _load_parameters(layer, weights, name)
    return nn.Sequential(nn.ReflectionPad2d(padding), layer) if reflect_padding else layer


def build_upsampling_conv(weights: Weights, name: str) -> nn.Module:
    """Build the transposed convolution `name`, which doubles the size."""
    in_channels, out_channels, kernel_size, _ = weights[f"{name}.weight"].shape
    return _load_parameters(
        nn.ConvTranspose2d(in_channels, out_channels, kernel_size, 2, 1, kernel_size % 2),
        weights,
        name,
    )


def build_norm(
    weights: Weights, name: str, groups: int | None = None, eps: float = 1e-5
) -> nn.Module:
    """Build the group norm `name`. Without `groups`, it is an instance norm."""
    channels = len(weights[f"{name}.weight"])
    return _load_parameters(nn.GroupNorm(groups or channels, channels, eps), weights, name)


def _load_parameters(layer: nn.Module, weights: Weights, name: str) -> nn.Module:
    layer.load_state_dict({key: weights[f"{name}.{key}"] for key in layer.state_dict()})
    return layer
