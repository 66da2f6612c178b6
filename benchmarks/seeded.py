"""A tiny encoder like SD's, with seeded weights, that needs no download."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from atfs_sdk.extractors import NAMED, Custom

WIDTHS = (32, 32, 32)


def build_norm_and_conv(channels, channels_out):
    return nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, channels_out, 3, padding=1)


class Residual(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, channels, channels_out):
        super().__init__()
        self.main = nn.Sequential(
            *build_norm_and_conv(channels, channels_out),
            *build_norm_and_conv(channels_out, channels_out),
        )
        self.shortcut = nn.Identity()
        if channels != channels_out:
            self.shortcut = nn.Conv2d(channels, channels_out, 1)

    def forward(self, x):
        return self.main(x) + self.shortcut(x)


class Attention(nn.Module):
    """Single-head self-attention over all positions."""

    def __init__(self, channels):
        super().__init__()
        self.norm = nn.GroupNorm(32, channels)
        self.inputs = nn.ModuleList(nn.Linear(channels, channels) for _ in range(3))
        self.output = nn.Linear(channels, channels)

    def forward(self, x):
        cells = self.norm(x).flatten(2).mT[:, None]
        mixed = F.scaled_dot_product_attention(*(layer(cells) for layer in self.inputs))
        return x + self.output(mixed).mT.reshape(x.shape)


def build_encoder():
    layers = [nn.Conv2d(3, WIDTHS[0], 3, padding=1)]
    for level, (previous_width, width) in enumerate(pairwise([WIDTHS[0], *WIDTHS])):
        if level:
            layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(previous_width, previous_width, 3, 2)]
        layers += [Residual(previous_width, width), Residual(width, width)]
    layers += [Residual(width, width), Attention(width), Residual(width, width)]
    return nn.Sequential(*layers, *build_norm_and_conv(width, 4)).eval().requires_grad_(False)


def create_extractor(name):
    """With the size, aim and precisions of "sd" or "sdxl"."""
    real = NAMED[name]
    torch.manual_seed(real.side)
    options = {field: getattr(real, field) for field in ("side", "aim", "precisions")}
    return Custom(build_encoder(), name=name, **options)
