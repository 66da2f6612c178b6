"""Device selection. Torch is imported only to use or test a device, so the base install can ask."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extras import has_extra

if TYPE_CHECKING:
    import torch


class DeviceChoice(NamedTuple):
    """A device's name, and why it was selected. `gpu_error` says why a present GPU was not."""

    name: str
    reason: str
    gpu_error: str | None = None


@cache
def has_gpu_driver() -> bool:
    """Loading the driver's library does not start CUDA, so this is safe before a fork."""
    for library in ("libcuda.so.1", "nvcuda.dll"):
        with suppress(OSError):
            return bool(ctypes.CDLL(library))
    return Path("/dev/kfd").exists()  # AMD's GPUs, which torch also calls cuda


def get_gpu_count() -> int:
    """This queries only the driver, so it is safe before a fork."""
    import torch

    return torch.cuda.device_count()


def select_device(name: str | None, *, diffusers: bool = True) -> DeviceChoice:
    """Return the device `name`, or else the first GPU if it works, or else the CPU.

    It may start CUDA, so call it after any fork. A GPU needs the `torch` extra, of which diffusers
    is optional with `diffusers=False`.
    """
    if name:
        return DeviceChoice(name, "as requested")
    if not has_gpu_driver():
        return DeviceChoice("cpu", "as there is no GPU driver")
    has_torch = has_extra("torch", diffusers=diffusers)
    if error := _find_gpu_error("cuda:0") if has_torch else "the `torch` extra is not installed":
        return DeviceChoice("cpu", f"although there is a GPU driver: {error}", error)
    return DeviceChoice("cuda:0", "the best found")


def resolve_device(name: str | None) -> torch.device:
    """Return `select_device(name)` as a torch device. A named GPU that cannot run is an error."""
    import torch

    name = select_device(name, diffusers=False).name
    if name == "cpu":
        return torch.device("cpu")
    if error := _find_gpu_error(name):
        raise ConfigurationError(
            f'{error}. Install a CUDA build of torch that suits the driver, or use device="cpu".'
        )
    return torch.device("cuda", torch.device(name).index or 0)


def _find_gpu_error(name: str) -> str | None:
    """Run a kernel, because a driver that is too old for torch still lists its GPUs."""
    import torch

    if (torch.device(name).index or 0) >= get_gpu_count():
        return f"torch sees no device {name!r}"
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch cannot run on {name!r} ({error})"
    return None
