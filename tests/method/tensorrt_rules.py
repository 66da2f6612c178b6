"""What TensorRT 10 documents about the graphs that it can build.

Operators, types and opsets are from docs/operators.md of onnx/onnx-tensorrt for release 10.15. Only
the operators that an encoder might use are listed, so look a new one up there before adding it.
"""

import math

import onnx
import sympy
from onnx import TensorProto

_FLOAT = {TensorProto.FLOAT}
_NUMBER = _FLOAT | {TensorProto.INT32, TensorProto.INT64}
_BOOL = {TensorProto.BOOL}
_BY_TYPES = [
    (
        _FLOAT,
        "AveragePool BatchNormalization Ceil Clip Conv ConvTranspose Einsum Elu Erf Exp Floor Gemm "
        "GlobalAveragePool HardSigmoid InstanceNormalization LeakyRelu Log MatMul PRelu Reciprocal "
        "Sigmoid Softmax Softplus Sqrt Tanh",
    ),
    (
        _NUMBER,
        "Abs Add DepthToSpace Div Equal Greater GreaterOrEqual IsNaN Less LessOrEqual Max Min Mod "
        "Mul Neg Pad Pow Range ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu "
        "Sign SpaceToDepth Sub",
    ),
    (_BOOL, "And Not Or Xor"),
    (
        _NUMBER | _BOOL,
        "Cast CastLike Concat Constant ConstantOfShape Expand Flatten Gather GatherElements "
        "GatherND Identity Reshape Shape Size Slice Split Squeeze Tile Transpose Unsqueeze Where",
    ),
]
_FIRST_INPUT_TYPES = {name: types for types, names in _BY_TYPES for name in names.split()}
_OPSETS = range(9, 25)
_MAX_DIMENSIONS = 8  # Dims::MAX_DIMS
_MAX_VALUES = 2**31 - 1


def find_violations(path, side):
    """Return why TensorRT would reject this graph with a profile of up to `side` pixels a side."""
    model = onnx.load(path)
    graph = model.graph
    violations = {
        f"opset {entry.domain} {entry.version}"
        for entry in model.opset_import
        if entry.domain or entry.version not in _OPSETS
    }
    tensors = {
        value.name: value.type.tensor_type
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    constants = {entry.name: entry.data_type for entry in graph.initializer}
    types = {name: tensor.elem_type for name, tensor in tensors.items()} | constants
    for node in graph.node:
        operator = node.op_type
        if node.domain or operator not in _FIRST_INPUT_TYPES:
            violations.add(f"operator {operator}")
        elif node.input and types[node.input[0]] not in _FIRST_INPUT_TYPES[operator]:
            violations.add(f"{operator} of {TensorProto.DataType.Name(types[node.input[0]])}")
        takes_axes = operator.startswith("Reduce") or operator in ("Squeeze", "Unsqueeze")
        if takes_axes and not set(node.input[1:]) <= {"", *constants}:
            violations.add(f"{operator} with axes that are not constant")
    sides = {entry.dim_param: side for entry in tensors["pixels"].shape.dim if entry.dim_param}
    for tensor in tensors.values():
        sizes = [
            sympy.sympify(entry.dim_param or entry.dim_value).subs(sides)
            for entry in tensor.shape.dim
        ]
        if len(sizes) > _MAX_DIMENSIONS:
            violations.add("too many dimensions")
        # Only the flat target's length is not worked out from the sides.
        if all(size.is_number for size in sizes) and math.prod(sizes) > _MAX_VALUES:
            violations.add("too many values")
    return violations
