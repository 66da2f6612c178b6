"""A frozen group norm fused with its SiLU, on channels-last tensors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.gradient.cpu_kernels.winograd import is_traced

_VALUES_PER_STRIP = 2**19


class NormSilu(nn.Module):
    """Saves one feature map for the backward pass, not two.

    Torch's own channels-last kernels lose three digits in the forward pass, and are ten times
    slower in the backward pass.
    """

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.groups, self.eps = norm.num_groups, norm.eps
        self.weight, self.bias = norm.weight.detach().float(), norm.bias.detach().float()

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = _NormSilu.apply(x.permute(0, 2, 3, 1).contiguous(), self)
        return output.permute(0, 3, 1, 2)

    def average_groups(self, values: Tensor) -> Tensor:
        """Return, for each channel, the mean of its group."""
        groups: Tensor = values.unflatten(3, (self.groups, -1))
        return groups.mean(4, keepdim=True).expand_as(groups).flatten(3)


def _compute_channel_mean(x: Tensor, factor: Tensor | None = None) -> Tensor:
    """Return each channel's float32 mean of `x`, or of `x * factor`.

    Columns are summed first, because one long sum loses precision.
    """
    if is_traced(x):  # ONNX Runtime's own sum over this axis is twenty times slower.
        values = (x if factor is None else x * factor).flatten(2)
        columns: Tensor = torch.bmm(x.new_ones(len(x), 1, x.shape[1]), values).unflatten(
            2, x.shape[2:]
        )
    elif factor is None:
        columns = x.sum(1, keepdim=True).float()
    else:  # The full product is never allocated.
        strip_height = max(_VALUES_PER_STRIP * torch.get_num_threads() // x[:, 0].numel(), 16)
        strips = zip(x.split(strip_height, 1), factor.split(strip_height, 1), strict=True)
        columns = torch.cat([(a * b).sum(1, keepdim=True) for a, b in strips], 1)
        columns = columns.float().sum(1, keepdim=True)
    return columns.mean(2, keepdim=True) / x.shape[1]


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: NormSilu) -> Tensor:
        mean = norm.average_groups(_compute_channel_mean(x)).to(x.dtype)
        centered = x - mean
        rstd = (norm.average_groups(_compute_channel_mean(centered, centered)) + norm.eps).rsqrt()
        ctx.norm = norm
        ctx.save_for_backward(x, mean.float(), rstd)
        scale = (rstd * norm.weight).to(x.dtype)
        return F.silu(_scale_and_shift_(centered, scale, norm.bias.to(x.dtype)), inplace=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (x, mean, rstd), norm = ctx.saved_tensors, ctx.norm
        scale = rstd * norm.weight
        if is_traced(x):
            # This dependency on the gradient stops a runtime from keeping the forward pass's
            # tensors.
            scale = scale + 0 * gradient[:, 0, 0, None, None]
        inner = torch.addcmul((norm.bias - mean * scale).to(x.dtype), x, scale.to(x.dtype))
        inner = _backpropagate_silu_(gradient, inner)
        mean_gradient = _compute_channel_mean(inner)
        projection = (_compute_channel_mean(inner, x) - mean * mean_gradient) * rstd
        offset, slope = (
            norm.average_groups(moment * norm.weight) * rstd
            for moment in (mean_gradient, projection)
        )
        inner = _scale_and_shift_(
            inner, scale.to(x.dtype), (mean * rstd * slope - offset).to(x.dtype)
        )
        return inner.addcmul_(x, (-rstd * slope).to(x.dtype)), None


def _scale_and_shift_(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Overwrites `x`."""
    return torch.addcmul(shift, x, scale, out=None if is_traced(x) else x)


def _backpropagate_silu_(gradient: Tensor, x: Tensor) -> Tensor:
    """Return the gradient at the input `x` of a SiLU. Overwrites `x`."""
    backward = torch.ops.aten.silu_backward
    result: Tensor = (
        backward(gradient, x) if is_traced(x) else backward.grad_input(gradient, x, grad_input=x)
    )
    return result
