"""The network that moves the encoders' features toward those of a named target.

It mixes learned periodic tiles with the photo's content. Each band of rows shifts those tiles by a
random offset, so running the network on a protected photo gives a different perturbation.
"""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.geometry.random_inputs import PERIOD
from atfs_sdk.geometry.shapes import get_shape


class Stage(nn.Module):
    """Dilated residual blocks at half resolution, for one input size."""

    def __init__(self, guide_channels: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4 * (6 + guide_channels), width, 3, padding=1)
        self.mode = nn.Linear(2, width, bias=False)
        self.embedding = nn.Parameter(0.1 * torch.randn(width, PERIOD // 2, PERIOD // 2))
        self.tile = nn.Parameter(torch.zeros(3, PERIOD, PERIOD))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.SiLU(),
                nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
                nn.SiLU(),
                nn.Conv2d(width, width, 3, padding=1),
            )
            for dilation in dilations
        )
        self.head = nn.Conv2d(width, 12, 3, padding=1)
        for parameter in (*self.head.parameters(), self.mode.weight):
            nn.init.zeros_(parameter)

    def forward(
        self,
        photo: Tensor,
        target_image: Tensor,
        tile_coordinates: Tensor,
        mode: Tensor,
        base: Tensor | None = None,
    ) -> Tensor:
        """Return logits, whose tanh is the perturbation. H and W are even.

        `Layout` describes `target_image` and `tile_coordinates`. `mode` holds two flags: whether
        the photo is grayscale, and whether both stages run.
        """
        guides = [target_image * 2 - 1] if base is None else [target_image * 2 - 1, base]
        inputs = torch.cat([photo * 2 - 1, torch.tanh(_apply_high_pass(photo, 5) * 20), *guides], 1)
        x = self.stem(F.pixel_unshuffle(inputs, 2).contiguous(memory_format=torch.channels_last))
        embedding = self.embedding + self.mode(mode)[:, None, None]
        x = x + _repeat_tile(embedding, tile_coordinates[..., ::2, ::2] // 2)
        for block in self.blocks:
            x = x + block(x)
        logits = F.pixel_shuffle(self.head(x), 2) + _repeat_tile(self.tile, tile_coordinates)
        logits = logits if base is None else logits + 1.5 * base
        return torch.where(mode[0] > 0, logits.mean(1, keepdim=True), logits).contiguous()


class PatternNetwork(nn.Module):
    """A coarse stage for the smallest input size, and a fine one that adapts it to the largest."""

    def __init__(self) -> None:
        super().__init__()
        self.coarse = Stage(3, 64, (1, 2, 4, 1))
        self.fine = Stage(6, 32, (1, 2))

    def enlarge(self, coarse: Tensor, photo: Tensor) -> Tensor:
        """Return the fine stage's `base`, sharpened to offset the blur of the editor's resize."""
        return F.interpolate(coarse + _apply_high_pass(coarse, 3), get_shape(photo), mode="bicubic")


def _repeat_tile(tile: Tensor, tile_coordinates: Tensor) -> Tensor:
    """Repeat a (C, P, P) `tile` over (N, C, H, W)."""
    index = tile_coordinates[:, 0] * tile.shape[-1] + tile_coordinates[:, 1]
    return F.embedding(index, tile.flatten(1).T).permute(0, 3, 1, 2)


def _apply_high_pass(image: Tensor, side: int) -> Tensor:
    """Subtract from `image` its mean over squares of `side` pixels."""
    padded = F.pad(image, (side // 2,) * 4, "replicate")
    height, width = get_shape(image)
    rows = reduce(torch.add, (padded[:, :, i : i + height] for i in range(side)))
    return image - reduce(torch.add, (rows[..., i : i + width] for i in range(side))) / side**2
