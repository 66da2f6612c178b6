"""Encoding and decoding a photo: an img2img edit at strength 0, in which no denoiser takes part."""

import torch
from PIL import Image

from atfs_sdk import process
from atfs_sdk.errors import ConfigurationError, ProtectionFailed
from atfs_sdk.evaluate.metrics import to_image, to_tensor
from atfs_sdk.extractors import Extractor
from atfs_sdk.gradient.backends.selection import limit_threads
from atfs_sdk.gradient.cpu_kernels.replacement import replace_with_cpu_kernels
from atfs_sdk.gradient.device import resolve_device


def run_round_trip(image: Image.Image, model: Extractor, device: str | None = None) -> Image.Image:
    """Return the output of `model` for `image`, after its editor's framing."""
    return run_editor(model.framed(image), model, device)


@torch.no_grad()
def run_editor(image: Image.Image, model: Extractor, device: str | None = None) -> Image.Image:
    """Return the output of `model` for `image` at exactly this size."""
    torch_device = resolve_device(device)
    module = process.get_or_load(
        ("round trip", model, torch_device), lambda: _load_editor(model, torch_device)
    )
    decoded = module(to_tensor(image).to(torch_device))
    if not decoded.isfinite().all():
        raise ProtectionFailed(f"The round trip through {model.name!r} is not finite.")
    return to_image(decoded)


def _load_editor(model: Extractor, device: torch.device) -> torch.nn.Module:
    limit_threads()
    module = model.round_trip()
    if module is None:
        raise ConfigurationError(f"{model.name!r} has no decoder, so it has no output image.")
    if device.type == "cpu":
        replace_with_cpu_kernels(module)
    return module.to(device)
