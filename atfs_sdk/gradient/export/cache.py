"""The cache of exported graphs. A graph is written atomically, and only if it matches torch."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors import Extractor
from atfs_sdk.extras import import_onnxruntime, require_extra
from atfs_sdk.files import replace_atomically
from atfs_sdk.gradient.cpu_kernels.replacement import (
    get_transformed_weights,
    has_cpu_kernels,
    replace_with_cpu_kernels,
)
from atfs_sdk.gradient.encoder import Encoder, compute_squared_distance
from atfs_sdk.gradient.export.trace import OPSET, write_graph
from atfs_sdk.process import get_cache_directory

FORMAT_VERSION = 1
_KERNELS_VERSION = 1  # Increment it when the layout of the transformed weights changes.


def prepare_for_cpu(encoder: Encoder) -> Encoder:
    """Give `encoder` the CPU kernels. A graph exported from it then suits no GPU."""
    encoder.digest  # noqa: B018  Cache the digest of the original layers.
    replace_with_cpu_kernels(encoder)
    return encoder


def get_graph_path(extractor: Extractor, encoder: Encoder) -> Path:
    release = torch.__version__.partition("+")[0]  # A graph from a CPU build serves a GPU too.
    shape = extractor.side if extractor.fixed_size else None
    key = hashlib.sha256(repr((encoder.digest, shape, OPSET, release)).encode()).hexdigest()
    name = re.sub(r"[^\w-]+", "-", extractor.name)[-40:]
    variant = f"cpu{_KERNELS_VERSION}" if has_cpu_kernels(encoder) else "float32"
    return get_cache_directory() / f"graphs-v{FORMAT_VERSION}" / f"{name}-{variant}-{key[:20]}.onnx"


def ensure_graph(extractor: Extractor, encoder: Encoder, *, force: bool = False) -> Path:
    """Return the path of the extractor's graph, and export it if it is missing."""
    path = get_graph_path(extractor, encoder)
    if path.exists() and not force:
        return path
    require_extra("onnx", "Exporting a graph", diffusers=False)
    runtime = import_onnxruntime()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if path.exists() and not force:  # Another process was first.
                return path
            with replace_atomically(path) as temporary_path:
                write_graph(
                    encoder,
                    _create_probe(extractor, 9, 11),
                    not extractor.fixed_size,
                    temporary_path,
                )
                session = runtime.InferenceSession(
                    temporary_path, providers=["CPUExecutionProvider"]
                )

                def compute_gradient(pixels: Tensor, target: Tensor) -> Tensor:
                    inputs = {
                        "pixels": pixels,
                        "target": target.flatten(),
                    } | get_transformed_weights(encoder)
                    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
                    return torch.from_numpy(session.run(["gradient"], feed)[0])

                validate_gradient(extractor, encoder, compute_gradient, torch.device("cpu"))
    except OSError as error:
        raise ConfigurationError(
            f"Cannot write {path}: {error}. Set ATFS_CACHE to a writable directory."
        ) from error
    except Exception as error:
        hint = ', or precision="float32" for the plain graph' * has_cpu_kernels(encoder)
        raise ConfigurationError(
            f'{extractor.name!r} cannot be exported. Use backend="torch" for it{hint}. '
            f"Cause: {error}"
        ) from error
    return path


def validate_gradient(
    extractor: Extractor,
    encoder: Encoder,
    gradient: Callable[[Tensor, Tensor], Tensor],
    device: torch.device,
) -> None:
    """Raise ValueError unless `gradient` matches torch at a shape that the export did not use."""
    pixels = _create_probe(extractor, 6, 5).to(device)
    with torch.enable_grad():
        target = encoder(1 - pixels)
        leaf = pixels.clone().requires_grad_()
        expected = torch.autograd.grad(compute_squared_distance(encoder(leaf), target), leaf)[0]
    error = float((gradient(pixels, target) - expected).norm() / expected.norm())
    # GPUs round more, even in float32. So does Winograd, which flips a few ReLUs.
    tolerance = 0.3 if device.type != "cpu" else 0.1 if has_cpu_kernels(encoder) else 0.02
    if not error <= tolerance:
        raise ValueError(f"its gradient differs from torch's by {error:.0%}")


def _create_probe(extractor: Extractor, rows: int, columns: int) -> Tensor:
    cell = extractor.multiple * -(-8 // extractor.multiple)
    size = (extractor.side,) * 2 if extractor.fixed_size else (rows * cell, columns * cell)
    return torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(rows))
