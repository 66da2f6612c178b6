"""ONNX Runtime's execution providers, and TensorRT's engine cache."""

import hashlib
import math
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from atfs_sdk.extractors import Extractor
from atfs_sdk.extras import import_onnxruntime
from atfs_sdk.geometry.shapes import round_down
from atfs_sdk.process import get_cache_directory

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_MAX_SIDE = 1024
# Attention pairs every feature cell with every other, and a tensor holds under 2**31 values.
_MAX_FEATURE_SIDE = 215

Provider = tuple[str, dict[str, Any]]
FeatureShape = Callable[[int, int], tuple[int, ...]]  # for an input of this height and width


def get_gpu_stack(device: torch.device) -> tuple[str, ...]:
    """Return everything besides the graph that an engine depends on."""
    versions = import_onnxruntime().__version__, metadata.version("tensorrt-cu13-libs")
    return *versions, torch.cuda.get_device_name(device)


def get_engine_directory(
    graph: Path, precision: str, extractor: Extractor, stack: tuple[str, ...]
) -> Path:
    """Return a directory for one graph: TensorRT's own key ignores differences in weights."""
    key = hashlib.sha256(repr((stack, extractor.side, extractor.multiple)).encode()).hexdigest()
    return get_cache_directory() / "engines" / f"{graph.stem}-{precision}-{key[:12]}"


def configure_cuda(device: torch.device) -> Provider:
    # The default search benchmarks every convolution again for each new shape.
    return CUDA, {"device_id": device.index, "cudnn_conv_algo_search": "HEURISTIC"}


def get_tensorrt_max_side(extractor: Extractor, feature_shape: FeatureShape) -> int:
    """Return the longest side that an engine is built for. Larger inputs are tiled."""
    probe_side = extractor.side if extractor.fixed_size else 8 * extractor.multiple
    shape = feature_shape(probe_side, probe_side)
    stride = probe_side / shape[-1] if len(shape) == 4 else extractor.multiple
    max_side = min(_MAX_SIDE, 2 * extractor.side, int(_MAX_FEATURE_SIDE * stride))
    return round_down(max_side, extractor.multiple)


def configure_tensorrt(
    device: torch.device,
    directory: Path,
    precision: str,
    extractor: Extractor,
    feature_shape: FeatureShape,
) -> Provider:
    """Use one optimization profile for every tile, so that no photo causes a rebuild."""
    options: dict[str, Any] = {
        "device_id": device.index,
        "trt_fp16_enable": precision == "float16",
        "trt_bf16_enable": precision == "bfloat16",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(directory),
        "trt_timing_cache_enable": True,
        "trt_timing_cache_path": str(directory),
    }
    if not extractor.fixed_size:
        max_side = get_tensorrt_max_side(extractor, feature_shape)
        sides = {"min": extractor.multiple, "opt": min(extractor.side, max_side), "max": max_side}
        for bound, length in sides.items():
            side = round_down(length, extractor.multiple)
            shapes = f"pixels:1x3x{side}x{side},target:{math.prod(feature_shape(side, side))}"
            options[f"trt_profile_{bound}_shapes"] = shapes
    return TENSORRT, options
