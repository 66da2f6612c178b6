"""The loss gradient by ONNX Runtime: on the CPU, CUDA or TensorRT."""

import importlib.util
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors import Extractor
from atfs_sdk.extras import SWAP_TO_GPU_RUNTIME, import_onnxruntime
from atfs_sdk.gradient.backends import providers
from atfs_sdk.gradient.cpu_kernels.replacement import get_transformed_weights
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.gradient.export.cache import (
    ensure_graph,
    get_graph_path,
    prepare_for_cpu,
    validate_gradient,
)
from atfs_sdk.gradient.export.trace import repeats_target
from atfs_sdk.one_pass.runtime import create_session_options
from atfs_sdk.settings import validate_backend

_CPU_MAX_SIDE = 512  # A graph works on whole maps, and so needs more memory than torch.


def find_cached_backend(
    extractor: Extractor, encoder: Encoder, precision: str, device: torch.device
) -> str:
    """Return the back end that `auto` can use on this GPU with no export or engine build."""
    graph = get_graph_path(extractor, encoder)
    if not graph.exists():
        return "torch"
    available = import_onnxruntime().get_available_providers()
    if providers.TENSORRT in available and importlib.util.find_spec("tensorrt_libs"):
        directory = providers.get_engine_directory(
            graph, precision, extractor, providers.get_gpu_stack(device)
        )
        if any(directory.glob("*.engine")):
            return "tensorrt"
    return "onnx" if providers.CUDA in available and precision == "float32" else "torch"


class RuntimeBackend:
    """Runs the exported graph. Torch still computes the features, and validates the graph.

    It modifies `encoder` in place. `exact` excludes Winograd's extra rounding.
    """

    def __init__(
        self,
        extractor: Extractor,
        encoder: Encoder,
        name: str,
        precision: str,
        device: torch.device,
        exact: bool = False,
    ) -> None:
        self.name, self.precision, self.digest = name, precision, encoder.digest
        self.max_side = _CPU_MAX_SIDE if device.type == "cpu" else None
        self._device = device
        self._feature_shape = lru_cache(256)(self._find_feature_shape)
        required_provider = _get_required_provider(name, precision, device)
        if device.type == "cpu" and not exact:
            encoder = prepare_for_cpu(encoder)
        graph = ensure_graph(extractor, encoder)
        self._transformed_weights = get_transformed_weights(encoder)
        self._repeats_target = repeats_target(encoder, resizable=not extractor.fixed_size)
        self._encoder = encoder.to(device)
        provider_chain = (
            [providers.configure_cuda(device)] if device.type == "cuda" else [(providers.CPU, {})]
        )
        if name == "tensorrt":
            directory = providers.get_engine_directory(
                graph, precision, extractor, providers.get_gpu_stack(device)
            )
            directory.mkdir(parents=True, exist_ok=True)
            self.max_side = providers.get_tensorrt_max_side(extractor, self._feature_shape)
            provider_chain.insert(
                0,
                providers.configure_tensorrt(
                    device, directory, precision, extractor, self._feature_shape
                ),
            )
        try:
            self._session = open_session(graph, provider_chain)
            if self._session.get_providers()[0] != required_provider:
                raise RuntimeError(
                    f"{required_provider} did not start; `atfs doctor` lists what is installed"
                )
            validate_gradient(
                extractor, encoder, lambda *feed: self.compute_gradient(*feed)[1], device
            )
        except Exception as error:
            raise ConfigurationError(
                f"The graph {graph} does not run correctly: {error}. If it is damaged or out of "
                "date, delete it or run `atfs export --force`."
            ) from error

    def _find_feature_shape(self, height: int, width: int) -> tuple[int, ...]:
        return tuple(
            self.extract_features(torch.zeros(1, 3, height, width, device=self._device)).shape
        )

    @torch.no_grad()
    def extract_features(self, pixels: Tensor) -> Tensor:
        features: Tensor = self._encoder(pixels)
        return features.float()

    def compute_gradient(self, pixels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The runtime reads and writes torch's own buffers, so nothing leaves the device."""
        is_per_channel = target.shape[2:] == (1, 1)
        if is_per_channel or (not target.dim() and not self._repeats_target):
            target = target.expand(self._feature_shape(*pixels.shape[2:]))
        pixels, target = pixels.contiguous(), target.flatten().contiguous()
        loss, gradient = pixels.new_empty(()), torch.empty_like(pixels)
        binding = self._session.io_binding()
        for bind, name, tensor in [
            (binding.bind_input, "pixels", pixels),
            (binding.bind_input, "target", target),
            *((binding.bind_input, *pair) for pair in self._transformed_weights.items()),
            (binding.bind_output, "loss", loss),
            (binding.bind_output, "gradient", gradient),
        ]:
            location = (self._device.type, self._device.index or 0)
            bind(name, *location, np.float32, tuple(tensor.shape), tensor.data_ptr())
        if pixels.is_cuda:  # The runtime has a stream of its own, and waits only for that.
            torch.cuda.current_stream(self._device).synchronize()
        self._session.run_with_iobinding(binding)
        return loss, gradient


def open_session(graph: Path, provider_chain: list[providers.Provider]) -> Any:
    runtime = import_onnxruntime()
    on_cpu = provider_chain[0][0] == providers.CPU
    if not on_cpu:
        runtime.preload_dlls()  # The CUDA provider links cuRAND, which torch does not load.
    if provider_chain[0][0] == providers.TENSORRT:
        importlib.import_module("tensorrt_libs")  # Importing it loads libnvinfer.
    # The shared arena fragments as it grows, which adds a quarter to the peak memory.
    options = create_session_options(runtime, own_arena=on_cpu)
    # Reuse holds each buffer until the next tensor of its shape, which nearly triples it.
    options.enable_mem_reuse = not on_cpu
    return runtime.InferenceSession(graph, options, providers=provider_chain, enable_fallback=0)


def _get_required_provider(name: str, precision: str, device: torch.device) -> str:
    validate_backend(name, on_gpu=device.type == "cuda")
    if name == "onnx" and precision != "float32":
        raise ConfigurationError(
            f'backend="onnx" runs in float32. For {precision}, use "torch" or "tensorrt".'
        )
    gpu_provider = providers.TENSORRT if name == "tensorrt" else providers.CUDA
    required_provider = providers.CPU if device.type == "cpu" else gpu_provider
    if required_provider not in import_onnxruntime().get_available_providers():
        raise ConfigurationError(
            f"This ONNX Runtime has no {required_provider}. Run: {SWAP_TO_GPU_RUNTIME}"
        )
    return required_provider
