"""Run by `make gpu`. They need nothing from the other tests.

TEST_DEVICE names the device, and without it they run only if there is a GPU.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from atfs_sdk import Protector
from atfs_sdk.gradient.backends import load_backend, providers
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.process import get_cache_directory
from benchmarks import common

DEVICE = os.environ.get("TEST_DEVICE")
pytestmark = pytest.mark.skipif(
    not DEVICE and not torch.cuda.device_count(), reason="needs a CUDA device"
)


def make_photo(width, height):
    return common.make_sample_photo(width, height, Path(__file__).parents[2] / "docs/demo.jpg")


def assert_matches_cpu(backend):
    extractor, device = common.get_extractor("sd", seeded=True), resolve_device(DEVICE)
    on_cpu = load_backend(extractor, "torch", "float32", torch.device("cpu"))
    on_device = load_backend(extractor, backend, "auto", device)
    for size in [(32, 32), (48, 72)]:
        pixels = torch.rand(1, 3, *size)
        target = on_cpu.extract_features(1 - pixels)
        gradient = on_device.compute_gradient(pixels.to(device), target.to(device))[1]
        expected = on_cpu.compute_gradient(pixels, target)[1]
        assert gradient.device == device
        assert torch.cosine_similarity(gradient.cpu().flatten(), expected.flatten(), dim=0) > 0.95
    protector = Protector(
        preset="strong", steps=4, extractors=[extractor], backend=backend, device=DEVICE
    )
    report = protector.protect_file(make_photo(67, 51)).report
    assert (report.backend, torch.device(report.device).type) == (backend, device.type)
    assert 0 < report.largest_change <= protector.settings.levels


def require_provider(provider, *modules):
    for module in ("onnxscript", *modules):
        pytest.importorskip(module)
    if provider not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip(f"needs {provider}")


def test_torch_matches_the_cpu():
    assert_matches_cpu("torch")


def test_torch_matches_the_base_install_for_fast():
    pixels = np.asarray(make_photo(203, 151))
    base = Protector(preset="fast", device="cpu", precision="float32").protect(pixels)
    on_device = Protector(preset="fast", device=DEVICE, backend="torch").protect(pixels)
    assert (np.abs(base.astype(int) - on_device) <= 1).mean() > 0.99


def test_onnx_runtime_matches_the_cpu():
    require_provider(providers.CUDA)
    assert_matches_cpu("onnx")


def test_tensorrt_matches_the_cpu_and_caches_its_engine():
    require_provider(providers.TENSORRT, "tensorrt_libs")
    assert_matches_cpu("tensorrt")
    assert any(get_cache_directory().rglob("*.engine"))
