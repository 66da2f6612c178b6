"""The network that shapes white noise into grain that is adapted to the photo."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.extractors.architectures.layers import Skip
from atfs_sdk.gradient.masking import scale_to_masking_limits
from atfs_sdk.gradient.visibility import blur

_SHALLOW_WIDTH, _DEEP_WIDTH, _DEEP_DILATIONS = 32, 64, (1, 1, 2, 1)
_CONTOUR_SPACING, _CONTOUR_WIDTH = 2.3, 0.6  # as the sigmas of blurs, in pixels


class GrainNetwork(nn.Module):
    """Residual blocks at a half and at a quarter of the resolution.

    SD's encoder is most sensitive to faint, thin, curved edges. A network that has to synthesize
    them converges to a lattice, so it takes contours of the noise as an input, and learns a
    residual.

    The grain is achromatic, because JPEG would remove its chroma. The attribute names are the keys
    of stored weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4 * 8, _SHALLOW_WIDTH, 3, padding=1)
        self.deep = nn.Sequential(
            nn.Conv2d(_SHALLOW_WIDTH, _DEEP_WIDTH, 4, stride=2, padding=1),
            *(_build_residual_block(_DEEP_WIDTH, dilation) for dilation in _DEEP_DILATIONS),
            nn.Conv2d(_DEEP_WIDTH, 4 * _SHALLOW_WIDTH, 1),
            nn.PixelShuffle(2),
        )
        self.near = nn.Sequential(
            _build_residual_block(_SHALLOW_WIDTH), _build_residual_block(_SHALLOW_WIDTH)
        )
        self.head = nn.Conv2d(_SHALLOW_WIDTH, 4, 3, padding=1, bias=False)

    def grain(self, photo: Tensor, texture_mask: Tensor, noise: Tensor, enlarged: Tensor) -> Tensor:
        """Return (N, 1, H, W), in units of epsilon. H and W are multiples of 4.

        `enlarged` holds 1 if the grain will be upscaled onto a larger photo, and otherwise 0.
        """
        luma, contours = photo.mean(1, keepdim=True), _draw_contours(noise)
        high_pass = torch.tanh((luma - blur(luma, 1.5)) * 20)
        channels = [
            photo * 2 - 1,
            high_pass,
            texture_mask,
            noise,
            contours,
            enlarged.expand_as(luma),
        ]
        cells = F.pixel_unshuffle(torch.cat(channels, 1), 2)
        shallow = self.stem(cells.contiguous(memory_format=torch.channels_last))
        raw = F.pixel_shuffle(self.head(self.near(shallow + self.deep(shallow))), 2) + contours
        return scale_to_masking_limits(raw - blur(raw, 2.5), photo, texture_mask, enlarged)


def _build_residual_block(width: int, dilation: int = 1) -> Skip:
    return Skip(
        nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, padding=1),
    )


def _draw_contours(noise: Tensor) -> Tensor:
    """Draw thin, dark lines with light edges at the zero crossings of smoothed noise, at RMS 1."""
    smooth = blur(noise, _CONTOUR_SPACING, padding_mode="constant")
    field = F.pad(smooth - blur(smooth, 2, padding_mode="constant"), (1,) * 4, "replicate")
    x_slope = (field[..., 1:-1, 2:] - field[..., 1:-1, :-2]) / 2
    y_slope = (field[..., 2:, 1:-1] - field[..., :-2, 1:-1]) / 2
    distance_squared = field[..., 1:-1, 1:-1].square() / (
        x_slope.square() + y_slope.square() + 2e-5
    )
    lines = torch.exp(distance_squared * (-0.5 / _CONTOUR_WIDTH**2))
    return (blur(lines, 1) - lines) * 4.5
