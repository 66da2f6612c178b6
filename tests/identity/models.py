"""ONNX files with seeded weights, in the layouts that face tools ship."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    """Appends nodes to a chain. Arrays among a node's inputs become initializers."""

    def __init__(self, input_name, batch):
        self.rng, self.nodes, self.initializers = np.random.default_rng(0), [], []
        self.input = helper.make_tensor_value_info(
            input_name, TensorProto.FLOAT, [batch, 3, 112, 112]
        )
        self.output, self.channels = input_name, 3

    def add_node(self, operator, *inputs, **attributes):
        names = [self.output]
        for value in inputs:
            if not isinstance(value, str):
                name = f"weight{len(self.initializers)}"
                self.initializers.append(numpy_helper.from_array(np.float32(value), name))
                value = name
            names.append(value)
        self.output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [self.output], **attributes))

    def add_convolution(self, channels, kernel=3, stride=1, group=1, bias=False):
        shape = (channels, self.channels // group, kernel, kernel)
        weights = [self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)]
        weights += [self.rng.normal(0, 0.1, channels)] if bias else []
        self.add_node("Conv", *weights, strides=[stride] * 2, pads=[kernel // 2] * 4, group=group)
        self.channels = channels

    def add_batch_norm(self):
        scale, variance = self.rng.uniform(0.5, 1.5, (2, self.channels))
        bias, mean = self.rng.normal(0, 0.1, (2, self.channels))
        self.add_node("BatchNormalization", scale, bias, mean, variance, epsilon=2e-5, momentum=0.9)

    def add_prelu(self, shape):
        self.add_node("PRelu", self.rng.uniform(-0.3, 1.2, self.channels).reshape(shape))

    def add_mxnet_scaling(self):
        self.add_node("Sub", np.array([127.5]))
        self.add_node("Mul", np.array([0.0078125]))

    def add_head(self, *, dropout):
        self.add_batch_norm()
        if dropout:
            self.add_node("Dropout", ratio=0.4)
        self.add_node("Flatten")
        weight = self.rng.normal(0, 0.05, (32, self.channels * 49))
        self.add_node("Gemm", weight, np.zeros(32), alpha=1.0, beta=1.0, transB=1)
        self.channels = 32
        self.add_batch_norm()

    def save_model(self, path, *, opset=11, lists_weights_as_inputs=False):
        inputs = [self.input] + [
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in self.initializers
            if lists_weights_as_inputs
        ]
        output = helper.make_tensor_value_info(self.output, TensorProto.FLOAT, [None, None])
        graph = helper.make_graph(self.nodes, "embedder", inputs, [output], self.initializers)
        imports = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=6), path)
        return path


def write_arcface(path, *, mxnet):
    """A narrow IResNet: R50 as torch exports it, or R100 as MXNet does, with unfused norms."""
    graph = GraphBuilder("data" if mxnet else "input.1", 1 if mxnet else "None")
    slope_shape = (1, -1, 1, 1) if mxnet else (-1, 1, 1)

    def add_normalized_convolution(channels, kernel=3, stride=1):
        graph.add_convolution(channels, kernel, stride, bias=not mxnet)
        if mxnet:
            graph.add_batch_norm()

    if mxnet:
        graph.add_node("Identity")
        graph.add_mxnet_scaling()
    add_normalized_convolution(8)
    graph.add_prelu(slope_shape)
    for stride in (2, 1, 2, 2, 1, 2):
        block_input = graph.output
        if stride == 2:
            add_normalized_convolution(8, 1, 2)
        shortcut, graph.output = graph.output, block_input
        graph.add_batch_norm()
        add_normalized_convolution(8)
        graph.add_prelu(slope_shape)
        add_normalized_convolution(8, 3, stride)
        graph.add_node("Add", shortcut)
    graph.add_head(dropout=mxnet)
    return graph.save_model(path, opset=9 if mxnet else 11, lists_weights_as_inputs=mxnet)


def write_sface(path):
    """A narrow MobileNet, exported from MXNet for one image of raw levels."""
    graph = GraphBuilder("data", 1)
    graph.add_mxnet_scaling()
    layers = [(8, 3, 1, 1)]
    for channels in (8, 16, 16, 16):
        layers += [(layers[-1][0], 3, 2, layers[-1][0]), (channels, 1, 1, 1)]
    for layer in layers:
        graph.add_convolution(*layer)
        graph.add_batch_norm()
        graph.add_prelu((-1, 1, 1))
    graph.add_head(dropout=True)
    return graph.save_model(path, lists_weights_as_inputs=True)


def write_fixed_shape_detector(source, path):
    """The detector in `source`, with the 640-pixel input of OpenCV's YuNet file."""
    model = onnx.load(source)
    for dimension, size in zip(
        model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 640, 640), strict=True
    ):
        dimension.dim_value = size
    onnx.save(model, path)
    return path
