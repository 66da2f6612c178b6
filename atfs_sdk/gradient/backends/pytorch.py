"""The loss gradient by PyTorch's autograd."""

import torch
from torch import Tensor

from atfs_sdk.gradient.cpu_kernels.replacement import replace_with_cpu_kernels
from atfs_sdk.gradient.encoder import Encoder, compute_squared_distance


class TorchBackend:
    """Runs `encoder`, which it modifies in place. `exact` excludes Winograd's extra rounding."""

    name = "torch"
    max_side: int | None = None

    def __init__(self, encoder: Encoder, device: torch.device, precision: str, exact: bool) -> None:
        self.precision = precision
        self.digest = encoder.digest
        self._dtype: torch.dtype = getattr(torch, precision)
        self._layout = torch.contiguous_format if precision == "float32" else torch.channels_last
        if device.type == "cpu" and precision != "float16" and not exact:
            replace_with_cpu_kernels(encoder, self._dtype)
        self._encoder = encoder.to(device, self._dtype)

    def _encode(self, pixels: Tensor) -> Tensor:
        features: Tensor = self._encoder(pixels.to(self._dtype, memory_format=self._layout))
        return features

    @torch.no_grad()
    def extract_features(self, pixels: Tensor) -> Tensor:
        return self._encode(pixels).float()

    @torch.enable_grad()
    def compute_gradient(self, pixels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        pixels = pixels.detach().requires_grad_()
        loss = compute_squared_distance(self._encode(pixels), target)
        return loss.detach(), torch.autograd.grad(loss, pixels)[0]
