"""Exporting the graphs that `fast` runs: `python -m atfs_sdk.gradient.export.networks`.

Run it after changing a network's definition. The graphs name their weights but do not hold them,
so one graph serves every file that `atfs train` writes.
"""

from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from atfs_sdk.gradient.export.trace import OPSET
from atfs_sdk.gradient.networks import NETWORK_CLASSES
from atfs_sdk.one_pass import grain
from atfs_sdk.one_pass.runtime import GRAPHS_DIRECTORY, WEIGHT_PREFIXES, rename_graph_inputs


class _WeightsAsInputs(nn.Module):
    """One method of a network, with its weights as inputs so that the exporter cannot fold them."""

    def __init__(self, network: nn.Module, method: str, weights: list[str], inputs: list[str]):
        super().__init__()
        network.forward = lambda **kwargs: getattr(network, method)(**kwargs)
        self._parts = (network, weights, inputs)

    def forward(self, *tensors: Tensor) -> Tensor:
        network, weights, inputs = self._parts
        kwargs = dict(zip(inputs + weights, tensors, strict=True))
        state = {name: kwargs.pop(name) for name in weights}
        output: Tensor = torch.func.functional_call(network, state, (), kwargs)
        return output


def _create_example_inputs(graph: str) -> dict[str, Tensor]:
    def create_image(channels: int) -> Tensor:
        return torch.zeros(1, channels, 96, 128)

    stage_inputs = {
        "photo": create_image(3),
        "target_image": create_image(3),
        "tile_coordinates": create_image(2).int(),
        "mode": torch.zeros(2),
    }
    return {
        "grain": {
            "photo": create_image(3),
            "texture_mask": create_image(1),
            "noise": create_image(1),
            "enlarged": torch.zeros(1),
        },
        "constrain": {"image": create_image(3), "perturbation": create_image(1)},
        "coarse": stage_inputs,
        "enlarge": {"coarse": torch.zeros(1, 3, 40, 56), "photo": create_image(3)},
        "fine": stage_inputs | {"base": create_image(3)},
    }[graph]


def export_graph(architecture: str, graph: str, path: Path) -> None:
    network = NETWORK_CLASSES[architecture]()
    prefix = WEIGHT_PREFIXES[architecture][graph]
    inputs = _create_example_inputs(graph)
    state = network.state_dict()
    weights = {
        name: state[name] for name in state if prefix is not None and name.startswith(prefix)
    }
    multiple = {"constrain": grain.CONSTRAINT_MULTIPLE, "grain": grain.MULTIPLE}.get(graph, 2)
    rows, columns = (multiple * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    dynamic_axes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    aligned_axes = dynamic_axes if graph == "enlarge" else {2: rows, 3: columns}
    shapes = [aligned_axes if example.dim() == 4 else None for example in inputs.values()]
    program = torch.onnx.export(
        _WeightsAsInputs(network, graph, list(weights), list(inputs)).eval(),
        (*inputs.values(), *weights.values()),
        input_names=[*rename_graph_inputs(inputs), *weights],
        dynamic_shapes=((*shapes, *[None] * len(weights)),),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    _externalize_weights(model.graph, weights)
    for part in (model, model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # They hold the exporting machine's paths.
    del model.graph.value_info[:]
    path.write_bytes(model.SerializeToString())


def _externalize_weights(graph: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    """Turn these inputs into constants whose values are supplied when the graph is opened."""
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)
        constant = graph.initializer.add(
            name=value.name,
            dims=weights[value.name].shape,
            data_type=onnx.TensorProto.FLOAT,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        constant.external_data.add(key="location", value="supplied-when-opened")


if __name__ == "__main__":
    for network_architecture, graphs in WEIGHT_PREFIXES.items():
        for name in graphs:
            export_graph(network_architecture, name, GRAPHS_DIRECTORY / f"{name}.onnx")
