"""Replacing a frozen encoder's layers with equivalent ones that need less time and memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.gradient.cpu_kernels.norm import NormSilu
from atfs_sdk.gradient.cpu_kernels.winograd import (
    MIN_CHANNELS,
    WinogradConv,
    is_plain_3x3,
)

GRAPH_INPUT_SUFFIX = ".spectra"  # Cached graphs name each layer's transformed weights with it.


def replace_with_cpu_kernels(module: nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """Prepare a float32 `module` for the CPU, in place. The new layers are fixed to `dtype`."""
    _replace_children(module, dtype)
    nn.Module.to(module, dtype)  # Diffusers' own `to` logs a warning for any dtype.
    module.forward = partial(_forward_with_contiguous_fallback, module, module.forward)


def _forward_with_contiguous_fallback(
    module: nn.Module, forward: Callable[..., Any], *inputs: Any
) -> Any:
    """Retry with contiguous outputs if `module` cannot `view` the channels-last ones."""
    try:
        return forward(*inputs)
    except RuntimeError as error:
        if "view size is not compatible" not in str(error):
            raise
    for layer in module.modules():
        if isinstance(layer, WinogradConv | UnfoldedConv | FusedResnetBlock):
            layer.register_forward_hook(lambda _layer, _inputs, output: output.contiguous())
    return forward(*inputs)


def has_cpu_kernels(module: nn.Module) -> bool:
    return any(
        isinstance(layer, WinogradConv | UnfoldedConv | FusedResnetBlock)
        for layer in module.modules()
    )


def get_transformed_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the Winograd weights of `module`, keyed by their input names in an exported graph."""
    layers = module.named_modules()
    return {
        name + GRAPH_INPUT_SUFFIX: layer.transformed_weights
        for name, layer in layers
        if isinstance(layer, WinogradConv)
    }


def _replace_children(parent: nn.Module, dtype: torch.dtype) -> None:
    for name, layer in parent.named_children():
        if WinogradConv.can_replace(layer, dtype):
            setattr(parent, name, WinogradConv(layer, dtype))  # type: ignore[arg-type]
        elif UnfoldedConv.can_replace(layer, dtype):
            setattr(parent, name, UnfoldedConv(layer))
        elif _is_padded_downsample(layer, dtype):
            setattr(parent, name, WinogradConv(layer.conv, dtype, trailing_padding=1))  # type: ignore[arg-type]
        else:
            _replace_children(layer, dtype)
            if FusedResnetBlock.can_replace(layer):
                setattr(parent, name, FusedResnetBlock(layer))


def _is_from_diffusers(layer: nn.Module, name: str) -> bool:
    return f"{type(layer).__module__}.{type(layer).__name__}" == f"diffusers.models.{name}"


def _is_padded_downsample(layer: Any, dtype: torch.dtype) -> bool:
    return (
        _is_from_diffusers(layer, "downsampling.Downsample2D")
        and (layer.norm, layer.padding) == (None, 0)
        and WinogradConv.can_replace(layer.conv, dtype)
    )


class UnfoldedConv(nn.Module):
    """A wide 3x3 convolution of an RGB image as one matrix product, with channels-last output."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias

    @staticmethod
    def can_replace(layer: Any, dtype: torch.dtype) -> bool:
        return (
            dtype == torch.float32
            and is_plain_3x3(layer, stride=1, padding=1)
            and layer.in_channels == 3
            and layer.out_channels >= MIN_CHANNELS
        )

    def forward(self, x: Tensor) -> Tensor:
        patches = F.unfold(x, 3, padding=1).mT.reshape(-1, 27)
        maps = F.linear(patches, self.weight.flatten(1), self.bias)
        return maps.view(x.shape[0], *x.shape[2:], len(self.weight)).permute(0, 3, 1, 2)


class FusedResnetBlock(nn.Module):
    """Diffusers' `ResnetBlock2D`, with fewer tensors saved for the backward pass."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        first, second = NormSilu(block.norm1), NormSilu(block.norm2)
        self.main = nn.Sequential(first, block.conv1, second, block.conv2)
        self.shortcut = block.conv_shortcut

    @staticmethod
    def can_replace(block: Any) -> bool:
        return (
            _is_from_diffusers(block, "resnet.ResnetBlock2D")
            and (block.time_emb_proj, block.upsample, block.downsample) == (None, None, None)
            and block.output_scale_factor == 1
            and isinstance(block.nonlinearity, nn.SiLU)
        )

    def forward(self, x: Tensor, temb: None = None) -> Tensor:
        residual: Tensor = self.main(x)
        if self.shortcut is not None:  # With channels last, a 1x1 convolution is one product.
            weight, bias = self.shortcut.weight.flatten(1), self.shortcut.bias
            x = F.linear(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)
        return residual.add_(x)
