"""Selecting the precision and the back end for an extractor."""

import os
from typing import Protocol

import torch
from torch import Tensor

from atfs_sdk import process
from atfs_sdk.extractors import Extractor
from atfs_sdk.gradient.backends.pytorch import TorchBackend
from atfs_sdk.gradient.encoder import Encoder


class Backend(Protocol):
    """Computes an encoder's features, and the gradient of their squared distance from a target."""

    name: str
    precision: str
    digest: str
    max_side: int | None

    def extract_features(self, pixels: Tensor) -> Tensor:
        """Return the extractor's output in float32."""

    def compute_gradient(self, pixels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the squared distance from the features to `target`, and its gradient.

        `target` can also be a single number for all features, or (1, C, 1, 1) for their channels.
        """


def limit_threads() -> None:
    """Limit torch to the container's CPU quota, which it does not detect."""
    if torch.get_num_threads() > (thread_count := process.get_thread_count()):
        torch.set_num_threads(thread_count)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware runs bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    is_limited_to_avx2 = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")
    return not is_limited_to_avx2 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def load_backend(extractor: Extractor, name: str, precision: str, device: torch.device) -> Backend:
    """Return the back end for these settings, loaded once in each process."""
    extractor.validate_precision(precision)
    limit_threads()
    key = ("backend", extractor, name, precision, device)
    return process.get_or_load(key, lambda: _create_backend(extractor, name, precision, device))


def _create_backend(
    extractor: Extractor, name: str, requested_precision: str, device: torch.device
) -> Backend:
    precision = requested_precision
    if requested_precision == "auto":
        uses_bfloat16 = (
            name != "onnx" and "bfloat16" in extractor.precisions and has_bfloat16(device)
        )
        precision = "bfloat16" if uses_bfloat16 else "float32"
    encoder, exact = Encoder(extractor), requested_precision == "float32"
    may_be_faster = device.type == "cuda"  # On a CPU, ONNX Runtime gains little on torch.
    if name in ("onnx", "tensorrt") or (name == "auto" and may_be_faster):
        from atfs_sdk.gradient.backends import runtime

        if name == "auto":
            name = runtime.find_cached_backend(extractor, encoder, precision, device)
        if name != "torch":
            return runtime.RuntimeBackend(extractor, encoder, name, precision, device, exact)
    return TorchBackend(encoder, device, precision, exact)
