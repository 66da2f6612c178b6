"""Opening a face model on ONNX Runtime's CPU provider."""

from pathlib import Path
from typing import Any

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extras import import_onnxruntime
from atfs_sdk.one_pass.runtime import create_session_options


def open_session(path: Path) -> Any:
    """An inference session, or a `ConfigurationError` if `path` is not a valid model."""
    runtime = import_onnxruntime()
    try:
        return runtime.InferenceSession(
            path, create_session_options(runtime), providers=["CPUExecutionProvider"]
        )
    except Exception as error:
        raise ConfigurationError(f"Cannot load the ONNX model {path}: {error}") from error
