"""An ONNX face embedder as a torch module, so that it has a gradient.

It covers the operators of convolutional embedders. The general converters, onnx2torch and
onnx2pytorch, import torchvision, which must match torch's version and build.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from atfs_sdk.errors import ConfigurationError


class _FrozenPRelu(torch.autograd.Function):
    """PReLU without the slope's gradient, which takes a third of a MobileFaceNet step in torch."""

    @staticmethod
    def forward(context: Any, x: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(x, slope)
        return F.prelu(x, slope.flatten())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (x, slope) = gradients, context.saved_tensors
        positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        return torch.lerp(positive, gradient, slope.reshape(-1, *[1] * (x.dim() - 2))), None


def _apply_gemm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | float = 0.0,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    return alpha * ((x.T if transA else x) @ (weight.T if transB else weight)) + beta * bias


def _apply_batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, **attributes: Any
) -> Tensor:
    shape = (-1, *[1] * (x.dim() - 2))
    gain = scale * torch.rsqrt(var + attributes.get("epsilon", 1e-5))
    return x * gain.view(shape) + (bias - mean * gain).view(shape)


def _apply_reshape(x: Tensor, shape: Tensor, **_: Any) -> Tensor:
    """The first dimension is the batch, even in a graph that was exported for one image."""
    sizes = [size or x.shape[axis] for axis, size in enumerate(shape.tolist())]
    return x.reshape(len(x), *sizes[1:])


def _apply_clip(x: Tensor, low: Any = None, high: Any = None, **attributes: Any) -> Tensor:
    return x.clamp(attributes.get("min", low), attributes.get("max", high))


def _get_axes(axes: Tensor | list[int]) -> list[int]:
    """`axes` is an attribute in older operator sets, and an input in newer ones."""
    return axes.tolist() if isinstance(axes, Tensor) else axes


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "BatchNormalization": _apply_batch_norm,
    "Clip": _apply_clip,
    "Div": torch.div,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": lambda x, axis=1: x.flatten(axis),
    "Gemm": _apply_gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "PRelu": _FrozenPRelu.apply,
    "Relu": torch.relu,
    "Reshape": _apply_reshape,
    "Sigmoid": torch.sigmoid,
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.reshape(_insert_axes(x.shape, _get_axes(axes))),
}
# A graph may end by scaling its output to unit length. These operators compute that length.
_NORM_OPERATORS = frozenset({"ReduceL2", "Clip", "Max", "Shape", "Expand"})


def _insert_axes(shape: torch.Size, axes: list[int]) -> list[int]:
    sizes = list(shape)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        sizes.insert(axis, 1)
    return sizes


class _Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class OnnxEmbedder(nn.Module):
    """Maps aligned squares (N, 3, S, S) to embeddings of unit length.

    A model that is narrower than it is high reads the middle `width` columns.
    """

    def __init__(self, graph: Any, input_name: str, width: int) -> None:
        super().__init__()
        self._input_name, self._width = input_name, width
        self._nodes: list[_Node] = []
        self._buffer_names: dict[str, str] = {}
        self.convolutions = nn.ModuleDict()
        constants = {tensor.name: _to_tensor(tensor) for tensor in graph.initializer}
        nodes, self._output_name = _remove_normalization(graph)
        for node in nodes:
            if node.operator == "Constant":
                constants[node.output] = _to_tensor(node.attributes["value"])
            elif node.operator == "Conv":
                self.convolutions[str(len(self._nodes))] = _build_convolution(node, constants)
                self._nodes.append(node._replace(inputs=node.inputs[:1]))
            elif node.operator not in _OPERATORS:
                raise ConfigurationError(
                    f"FaceEmbedder does not support the ONNX operator {node.operator}. It supports "
                    f"Constant, Conv, {', '.join(_OPERATORS)}."
                )
            elif all(name in constants for name in node.inputs if name):
                inputs = map(constants.get, node.inputs)
                constants[node.output] = _OPERATORS[node.operator](*inputs, **node.attributes)
            else:
                self._nodes.append(node)
        for name in dict.fromkeys(name for node in self._nodes for name in node.inputs):
            if name in constants:
                self._buffer_names[name] = f"constant_{len(self._buffer_names)}"
                self.register_buffer(self._buffer_names[name], constants[name])

    def extra_repr(self) -> str:
        return f"width={self._width}, nodes={self._nodes}"

    def forward(self, x: Tensor) -> Tensor:
        x = x.narrow(3, (x.shape[3] - self._width) // 2, self._width)
        values = {name: getattr(self, buffer) for name, buffer in self._buffer_names.items()}
        values[self._input_name] = x.contiguous(memory_format=torch.channels_last)
        for index, node in enumerate(self._nodes):
            inputs = map(values.get, node.inputs)
            if node.operator == "Conv":
                values[node.output] = self.convolutions[str(index)](*inputs)
            else:
                values[node.output] = _OPERATORS[node.operator](*inputs, **node.attributes)
        embeddings: Tensor = values[self._output_name].flatten(1)
        return embeddings * embeddings.square().sum(1, keepdim=True).rsqrt()


def _to_tensor(proto: Any) -> Tensor:
    return torch.tensor(numpy_helper.to_array(proto))


def _remove_normalization(graph: Any) -> tuple[list[_Node], str]:
    """The nodes and the output name of `graph`, without a final division by the output's norm."""
    nodes = [
        _Node(
            node.op_type,
            tuple(node.input),
            node.output[0],
            {item.name: helper.get_attribute_value(item) for item in node.attribute},
        )
        for node in graph.node
    ]
    output_name = graph.output[0].name
    producers = {node.output: node for node in nodes}
    last = producers[output_name]
    divisor = producers.get(last.inputs[-1]) if last.operator == "Div" else None
    if last.operator == "LpNormalization" or (divisor and divisor.operator in _NORM_OPERATORS):
        output_name = last.inputs[0]
    required = {output_name}
    for node in reversed(nodes):
        if node.output in required:
            required.update(node.inputs)
    return [node for node in nodes if node.output in required], output_name


def _build_convolution(node: _Node, constants: Mapping[str, Tensor]) -> nn.Module:
    weight, *bias = (constants[name] for name in node.inputs[1:] if name)
    top, left, bottom, right = node.attributes.get("pads", (0, 0, 0, 0))
    groups, is_symmetric = node.attributes.get("group", 1), (top, left) == (bottom, right)
    convolution = nn.Conv2d(
        weight.shape[1] * groups,
        len(weight),
        (weight.shape[2], weight.shape[3]),
        tuple(node.attributes.get("strides", (1, 1))),
        (top, left) if is_symmetric else 0,
        tuple(node.attributes.get("dilations", (1, 1))),
        groups,
        bias=bool(bias),
        device="meta",
    )
    convolution.load_state_dict(
        dict(zip(("weight", "bias"), (weight, *bias), strict=False)), assign=True
    )
    if is_symmetric:
        return convolution
    return nn.Sequential(nn.ZeroPad2d((left, right, top, bottom)), convolution)
