"""A training run's state on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.files import replace_atomically

FORMAT_VERSION = 3


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"version": FORMAT_VERSION} | state, file)


@contextmanager
def open_checkpoint(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the state in the current format. An error in the block is attributed to the file."""
    try:
        state = torch.load(path, "cpu", weights_only=True)
        if state["version"] == 1:
            state["identity"]["distinct"] = 0.0
        elif state["version"] not in (2, FORMAT_VERSION):  # Format 2 only lacks the origins.
            raise ValueError(f"format {state['version']} needs a newer atfs-sdk")
        yield state
    except Exception as error:
        raise ConfigurationError(
            f"Cannot resume from {path}: {error}. Delete it to start again."
        ) from error


def read_run_config(path: Path) -> dict[str, Any]:
    """Return the target and the recipe that a run started with, whatever the current defaults."""
    with open_checkpoint(path) as state:
        return dict(state["identity"])
