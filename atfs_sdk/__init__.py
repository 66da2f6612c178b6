"""Protect uploaded photos against generative editing. Importing this does not load torch."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Huge pages avoid most page faults in a gradient step. Torch reads this once, on first use.
if os.path.exists("/sys/kernel/mm/transparent_hugepage"):  # noqa: PTH110
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# ONNX Runtime sends telemetry to Microsoft, unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# huggingface-hub reads its timeouts on import, and raises OverflowError for one of several weeks.
os.environ.update(
    (name, str(min(int(os.environ[name]), 24 * 60 * 60)))
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
    if os.environ.get(name, "").isdecimal()
)

from atfs_sdk.batch import Outcome
from atfs_sdk.errors import (
    AtfsError,
    BadImage,
    ConfigurationError,
    ImageTooLarge,
    NotAPhoto,
    Overloaded,
    ProtectionFailed,
    Skipped,
)
from atfs_sdk.hooks import Skip, Upload
from atfs_sdk.photos.sizes import Size
from atfs_sdk.protector import Protector
from atfs_sdk.report import Cleaned, Report, Result
from atfs_sdk.version import __version__

if TYPE_CHECKING:
    from atfs_sdk.integrations.gate.inspection import Inspection, inspect_file
    from atfs_sdk.remote import RemoteProtector
else:
    # Imported on first use, to keep start-up short.
    _LAZY_EXPORTS = {
        "Inspection": "atfs_sdk.integrations.gate.inspection",
        "RemoteProtector": "atfs_sdk.remote",
        "inspect_file": "atfs_sdk.integrations.gate.inspection",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY_EXPORTS[name]), name)


__all__ = [
    "AtfsError",
    "BadImage",
    "Cleaned",
    "ConfigurationError",
    "ImageTooLarge",
    "Inspection",
    "NotAPhoto",
    "Outcome",
    "Overloaded",
    "ProtectionFailed",
    "Protector",
    "RemoteProtector",
    "Report",
    "Result",
    "Size",
    "Skip",
    "Skipped",
    "Upload",
    "__version__",
    "inspect_file",
]
