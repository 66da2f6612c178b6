"""Running a video autoencoder on one image."""

from typing import Any

from torch import Tensor, nn

# These pad with zeros before the first frame, so only their last time slice affects an image.
_ZERO_PADDED = ("QwenImageCausalConv3d", "WanCausalConv3d")


class AsFrame(nn.Module):
    """Passes an image to a module that takes (N, C, T, H, W), as a video of one frame."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.module(x.unsqueeze(2))
        return output.squeeze(2)


class _LastSlice(nn.Module):
    """A causal 3-D convolution of a first frame, as a 2-D one with a third of the arithmetic."""

    def __init__(self, causal: Any) -> None:
        super().__init__()
        out_channels, in_channels, _, height, width = causal.weight.shape
        padding = (causal._padding[2], causal._padding[0])
        self.conv = nn.Conv2d(
            in_channels, out_channels, (height, width), causal.stride[1:], padding
        )
        self.conv.load_state_dict({"weight": causal.weight[:, :, -1], "bias": causal.bias})
        self.conv.requires_grad_(False)

    def forward(self, x: Tensor, earlier_frames: None = None) -> Tensor:
        output: Tensor = self.conv(x.squeeze(2))
        return output.unsqueeze(2)


def flatten_causal_convolutions(model: nn.Module) -> None:
    """Replace them in place with 2-D ones, which the export and the CPU kernels support."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer).__name__ in _ZERO_PADDED:
                setattr(parent, name, _LastSlice(layer))
