"""Quantizing the shipped grain networks: `python -m atfs_sdk.gradient.export.quantize PHOTOS`.

Run it after changing their weights or their graph. The photos calibrate the activations' ranges.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from atfs_sdk.geometry.arrays import image_to_array
from atfs_sdk.geometry.random_inputs import sample_noise
from atfs_sdk.geometry.texture_mask import compute_texture_mask
from atfs_sdk.one_pass.metadata import WEIGHTS_DIRECTORY
from atfs_sdk.one_pass.runtime import GRAPHS_DIRECTORY, get_int8_path, rename_graph_inputs

_CALIBRATION_SHAPE = (128, 128)


def _generate_inputs(photo_paths: list[Path]) -> Iterator[dict[str, np.ndarray]]:
    """Every combination of `enlarged` and masking occurs."""
    for index, path in enumerate(photo_paths):
        image = ImageOps.fit(Image.open(path).convert("RGB"), _CALIBRATION_SHAPE)
        inputs = {
            "photo": image_to_array(image),
            "texture_mask": compute_texture_mask(image).clip(min=index % 5 == 0),
            "noise": sample_noise(1, _CALIBRATION_SHAPE, index),
            "enlarged": np.array([index % 2], np.float32),
        }
        yield rename_graph_inputs(inputs)


def quantize_network(weights_path: Path, photo_paths: list[Path]) -> None:
    """Write a graph whose learned layers run in int8. The blurs around them stay in float32."""
    model = onnx.load(GRAPHS_DIRECTORY / "grain.onnx", load_external_data=False)
    weights, nodes = load_file(weights_path), model.graph.node
    for initializer in model.graph.initializer:
        if (name := initializer.name) in weights:
            initializer.CopyFrom(onnx.numpy_helper.from_array(weights[name].astype("f4"), name))
    learned = [index for index, node in enumerate(nodes) if weights.keys() & set(node.input)]
    quantize_static(
        model,
        get_int8_path(weights_path),
        SimpleNamespace(get_next=partial(next, _generate_inputs(photo_paths), None)),
        quant_format=QuantFormat.QOperator,
        op_types_to_quantize=["Conv", "Add", "Relu"],
        nodes_to_quantize=[node.name for node in nodes[learned[0] : learned[-1] + 1]],
        per_channel=True,
        reduce_range=True,  # With 8-bit weights, AVX2's 16-bit sums would saturate.
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )


if __name__ == "__main__":
    for shipped_path in sorted(WEIGHTS_DIRECTORY.glob("grain*.safetensors")):
        quantize_network(shipped_path, sorted(Path(sys.argv[1]).iterdir()))
