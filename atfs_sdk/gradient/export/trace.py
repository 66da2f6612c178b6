"""Tracing a loss and its gradient into standard ONNX operators, for any height and width."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from atfs_sdk.gradient.cpu_kernels.replacement import (
    GRAPH_INPUT_SUFFIX,
    get_transformed_weights,
    has_cpu_kernels,
)
from atfs_sdk.gradient.encoder import Encoder, compute_squared_distance

OPSET = 18  # From 21, group norms become an operator that TensorRT 10 fails on.

aten = torch.ops.aten
Ints = Sequence[int]


def _convolution_backward(
    gradient: Tensor,
    source: Tensor,
    weight: Tensor,
    bias_sizes: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor, None, None]:
    if transposed:
        return F.conv2d(gradient, weight, None, stride, padding, dilation, groups), None, None
    margins = [d * (k - 1) - p for d, k, p in zip(dilation, weight.shape[2:], padding, strict=True)]
    if max(stride) == groups == 1 and min(margins) >= 0:  # Runtimes tune this form the most.
        return (
            F.conv2d(gradient, weight.flip(2, 3).transpose(0, 1), None, 1, margins, dilation),
            None,
            None,
        )
    # The stride's remainder depends on the size, so pad for the largest and crop.
    full = F.conv_transpose2d(gradient, weight, None, stride, 0, 0, groups, dilation)
    full = F.pad(full, (0, stride[1] - 1, 0, stride[0] - 1))
    full = full.narrow(2, padding[0], source.shape[2]).narrow(3, padding[1], source.shape[3])
    return full, None, None


def _avg_pool_backward(
    gradient: Tensor, source: Tensor, kernel: Ints, stride: Ints, padding: Ints, *options: Any
) -> Tensor:
    ceil_mode, counts_padding, divisor = options
    if ceil_mode or divisor or (max(padding) and not counts_padding):
        raise NotImplementedError("only plain average pooling can be exported")
    channels = int(source.shape[1])
    weight = gradient.new_full((channels, 1, *kernel), 1 / (kernel[0] * kernel[1]))
    shape = (stride or kernel, padding, (1, 1), False, (0, 0), channels)
    return _convolution_backward(gradient, source, weight, None, *shape, ())[0]


def _group_norm_backward(
    gradient: Tensor, source: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, *sizes: Any
) -> tuple[Tensor, None, None]:
    if weight is not None:
        gradient = gradient * weight.view(-1, *[1] * (source.dim() - 2))
    gradient = gradient.reshape(*mean.shape, -1)
    normalized = (source.reshape(*mean.shape, -1) - mean[..., None]) * rstd[..., None]
    projection = (gradient * normalized).mean(2, keepdim=True)
    result = (gradient - gradient.mean(2, keepdim=True) - normalized * projection) * rstd[..., None]
    return result.reshape(source.shape), None, None


def _silu_backward(gradient: Tensor, source: Tensor) -> Tensor:
    """In the form that ONNX Runtime's CPU provider runs in the fewest passes."""
    mirrored_silu = source * torch.sigmoid(source * -1.0)
    return gradient * torch.sigmoid(source) * (mirrored_silu + 1)


def _addcmul(base: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return first * second + base  # The exporter's own also multiplies by 1.


def _get_decompositions() -> dict[Any, Any]:
    backward = [
        op for name in dir(aten) if name.endswith(("_backward", "_backward_data"))
        if isinstance(op := getattr(aten, name), torch._ops.OpOverloadPacket)
    ]  # fmt: skip
    return get_decompositions(backward) | {
        aten.convolution_backward.default: _convolution_backward,
        aten.avg_pool2d_backward.default: _avg_pool_backward,
        aten.native_group_norm_backward.default: _group_norm_backward,
        aten.silu_backward.default: _silu_backward,
        aten.addcmul.default: _addcmul,
    }


def _deduplicate_index_tensors(graph: torch.fx.Graph) -> None:
    """Compute each symbolic size and index tensor once, and not once for each layer."""
    first_nodes: dict[str, torch.fx.Node] = {}
    for node in list(graph.nodes):
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            key = str(value)
        elif isinstance(value, Tensor) and value.dtype in (torch.int64, torch.bool):
            key = repr((node.target, node.args, node.kwargs))
        else:
            continue
        if (existing := first_nodes.setdefault(key, node)) is not node:
            node.replace_all_uses_with(existing)


def repeats_target(encoder: Encoder, resizable: bool) -> bool:
    """Whether the graph accepts one number as the target of every feature.

    Counting the features instead takes a forward pass for each new shape, which is slow on a CPU.
    """
    return resizable and has_cpu_kernels(encoder)


def write_graph(encoder: Encoder, example: Tensor, resizable: bool, path: Path) -> None:
    """Write a graph from `pixels` and flat `target` features to `loss` and `gradient`.

    The Winograd layers' transformed weights are further inputs. As constants they would make the
    file five times as large, and the runtime would keep a transposed copy for the backward pass.
    """
    weights = get_transformed_weights(encoder)

    @torch.enable_grad()
    def compute_loss_and_gradient(
        pixels: Tensor, target: Tensor, *weight_inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        pixels = pixels.detach().requires_grad_()
        state = {
            f"{name.removesuffix(GRAPH_INPUT_SUFFIX)}.transformed_weights": tensor.view(
                weights[name].shape
            )
            for name, tensor in zip(weights, weight_inputs, strict=True)
        }
        features = functional_call(encoder, state, pixels).flatten()
        if repeats_target(encoder, resizable):
            indices, count = torch.arange(features.shape[0]), target.shape[0]
            # The `%` operator cannot be exported.
            target = target.index_select(0, indices - indices // count * count)
        loss = compute_squared_distance(features, target)
        return loss.detach(), torch.autograd.grad(loss, pixels)[0]

    with torch.no_grad():
        target = torch.zeros(encoder(example).numel())
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    dynamic = torch.export.Dim.DYNAMIC
    shapes = ({2: dynamic, 3: dynamic}, {0: dynamic}, *[None] * len(weights))
    with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trace = make_fx(
            compute_loss_and_gradient,
            _get_decompositions(),
            tracing_mode="symbolic" if resizable else "fake",
            _allow_non_fake_inputs=True,
        )
        inputs = (example, target, *weights.values())
        graph = trace(*inputs)
        _deduplicate_index_tensors(graph.graph)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        torch.onnx.export(
            graph.eval(),
            inputs,
            path,
            input_names=["pixels", "target", *weights],
            output_names=["loss", "gradient"],
            dynamic_shapes=shapes if resizable else None,
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
