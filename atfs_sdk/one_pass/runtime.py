"""Running a network on ONNX Runtime. The shipped graphs hold no weights, so they serve any file."""

import os
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from atfs_sdk import process
from atfs_sdk.extras import import_onnxruntime
from atfs_sdk.one_pass.metadata import (
    WEIGHTS_DIRECTORY,
    NetworkMetadata,
    create_corrupt_network_error,
)

_CORES_PER_RUN = 2  # More concurrent runs would only use more memory.

GRAPHS_DIRECTORY = Path(__file__).with_name("graphs")
# Each architecture's graphs, with the name prefix of the weights that each one reads.
WEIGHT_PREFIXES: dict[str, dict[str, str | None]] = {
    "masked-grain": {"grain": "", "constrain": None},
    "grain": {"grain": ""},
    "pattern": {"coarse": "coarse.", "enlarge": None, "fine": "fine."},
}
# The released graphs' names for those inputs that the code names differently.
GRAPH_INPUT_NAMES = {
    "texture_mask": "detail",
    "target_image": "decoy",
    "tile_coordinates": "places",
}


def rename_graph_inputs[T](inputs: Mapping[str, T]) -> dict[str, T]:
    """Key `inputs` by the names that the graphs use."""
    return {GRAPH_INPUT_NAMES.get(name, name): value for name, value in inputs.items()}


def get_int8_path(weights_path: Path) -> Path:
    """Return the path of a shipped grain network's quantized graph, which embeds its weights."""
    return weights_path.with_suffix(".int8.onnx")


class OnnxRunner:
    """Runs in int8 if `allow_int8` is set and the network is shipped with a quantized graph."""

    name = "onnx"

    def __init__(self, path: Path, metadata: NetworkMetadata, *, allow_int8: bool) -> None:
        is_int8 = allow_int8 and path.parent == WEIGHTS_DIRECTORY and get_int8_path(path).exists()
        self.precision = "int8" if is_int8 else "float32"
        self._runtime = import_onnxruntime()
        self._semaphore = threading.Semaphore(max(process.get_thread_count() // _CORES_PER_RUN, 1))
        try:
            # The runtime may read these arrays for as long as its sessions live.
            self._weights = {
                name: self._runtime.OrtValue.ortvalue_from_numpy(array.astype(np.float32))
                for name, array in load_file(path).items()
            }
            self._sessions = {
                graph: self._open_session(get_int8_path(path), None)
                if is_int8 and prefix is not None
                else self._open_session(GRAPHS_DIRECTORY / f"{graph}.onnx", prefix)
                for graph, prefix in WEIGHT_PREFIXES[metadata.architecture].items()
            }
        except Exception as error:
            raise create_corrupt_network_error(path, error) from error

    def _open_session(self, path: Path, prefix: str | None) -> Any:
        options = create_session_options(self._runtime)
        if prefix is not None:
            names = [name for name in self._weights if name.startswith(prefix)]
            options.add_external_initializers(names, [self._weights[name] for name in names])
        # The blocked layout pads a one-channel blur to eight channels. Only wide float layers gain.
        disabled = ["NchwcTransformer"] if prefix is None else []
        return self._runtime.InferenceSession(
            path, options, providers=["CPUExecutionProvider"], disabled_optimizers=disabled
        )

    def run(self, graph: str, **inputs: np.ndarray) -> np.ndarray:
        with self._semaphore:
            output: np.ndarray = self._sessions[graph].run(None, rename_graph_inputs(inputs))[0]
        return output


def create_session_options(runtime: Any, *, own_arena: bool = False) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = process.get_thread_count()
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # It would keep a plan for every shape that it meets.
    # Idle threads would spin, against the threads that decode and encode.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # All sessions share one arena, because each would retain its own peak. A forked child must
    # not use its parent's, whose mutex another thread may have held at the fork.
    if not own_arena and _register_shared_arena(runtime) == os.getpid():
        options.add_session_config_entry("session.use_env_allocators", "1")
    return options


@cache
def _register_shared_arena(runtime: Any) -> int:
    """Register the shared arena, and return the ID of the process that owns it."""
    allocator_type = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory_type = runtime.OrtMemType.DEFAULT
    arena_config = runtime.OrtArenaCfg({"arena_extend_strategy": 1})
    runtime.create_and_register_allocator(
        runtime.OrtMemoryInfo("Cpu", allocator_type, 0, memory_type), arena_config
    )
    return os.getpid()
