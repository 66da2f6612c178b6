"""Checks for optional packages. Their error names the command that installs the extra."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from atfs_sdk.errors import ConfigurationError

# The CPU and GPU builds of ONNX Runtime install into one directory, and overwrite each other.
SWAP_TO_GPU_RUNTIME = (
    "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
)

_MODULES = {
    "torch": ("torch", "diffusers"),
    "onnx": ("torch", "diffusers", "onnx", "onnxscript"),
    "tensorrt": ("torch", "diffusers", "onnx", "onnxscript", "tensorrt_libs"),
    "faces": ("skimage",),
    "identity": ("torch", "onnx", "huggingface_hub"),
    "vision": ("torch", "transformers"),
}


def has_extra(extra: str, *, diffusers: bool = True) -> bool:
    """Whether the packages of `extra` are installed. None of them is imported."""
    required = (name for name in _MODULES[extra] if diffusers or name != "diffusers")
    return all(map(importlib.util.find_spec, required))


def require_extra(extra: str, feature: str, *, diffusers: bool = True) -> None:
    """Raise unless `extra` is installed for `feature`. With `diffusers=False`, that is optional."""
    if not has_extra(extra, diffusers=diffusers):
        raise _make_missing_extra_error(extra, f"{feature} needs packages that are not installed")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to the error for the missing `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise _make_missing_extra_error(extra, f"{error.name} is not installed") from error


def _make_missing_extra_error(extra: str, error_message: str) -> ConfigurationError:
    return ConfigurationError(
        f'{error_message}. Add atfs-sdk\'s `{extra}` extra: pip install "atfs-sdk[{extra}]"'
    )


def import_onnxruntime() -> Any:
    try:
        import onnxruntime

        onnxruntime.InferenceSession  # noqa: B018  Removing one build leaves an empty package.
    except (ImportError, AttributeError) as error:
        raise ConfigurationError(
            f"ONNX Runtime does not load: {error}. Run: pip install --force-reinstall onnxruntime"
        ) from error
    return onnxruntime
