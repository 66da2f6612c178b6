"""State that belongs to one process: loaded models, its cache and its share of the CPU."""

import _imp
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from atfs_sdk.errors import ConfigurationError

_MAX_LOADED_OBJECTS = 16
_FORK_TIMEOUT_SECONDS = 60

_lock = threading.RLock()
_is_locked_for_fork = False
_loaded: LRUCache[Hashable, Any] = LRUCache(_MAX_LOADED_OBJECTS)
_inherited: list[object] = []


def get_load_lock() -> AbstractContextManager[bool]:
    """Return the lock that is held while anything loads."""
    return _lock


def get_or_load[T](key: Hashable, load: Callable[[], T]) -> T:
    """Return the object for `key`, which threads share. `load` runs once in each process."""
    with _lock:
        if key not in _loaded:
            _loaded[key] = load()
        loaded: T = _loaded[key]
        return loaded


def get_core_count() -> int:
    """Return the number of cores that this process may use, within its container's quota."""
    import loky

    return int(loky.cpu_count())


def get_thread_count() -> int:
    """Return the number of threads for one photo: `OMP_NUM_THREADS`, or else the core count."""
    configured = os.environ.get("OMP_NUM_THREADS", "")
    return int(configured) if configured.isdecimal() and int(configured) else get_core_count()


def get_cache_directory() -> Path:
    """Return the directory of exported graphs and TensorRT's engines."""
    from platformdirs import user_cache_path

    try:
        return Path(os.environ.get("ATFS_CACHE") or user_cache_path("atfs-sdk"))
    except RuntimeError as error:
        raise ConfigurationError(
            "This user has no home directory for the cache. Set ATFS_CACHE or HOME to a writable "
            "directory."
        ) from error


def _is_importing_in_another_thread() -> bool:
    for thread_id, top_frame in sys._current_frames().items():
        modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(top_frame)]
        is_in_sdk = any(str(name).startswith("atfs_sdk") for name in modules)
        if thread_id != threading.get_ident() and is_in_sdk and "importlib._bootstrap" in modules:
            return True
    return False


def _prepare_fork() -> None:
    """Wait until no other thread loads a model or imports a module for the SDK.

    A child would inherit that module's import lock with no thread to release it. The global import
    lock stays held until after the fork, so that no new import starts.
    """
    global _is_locked_for_fork
    end_time = time.monotonic() + _FORK_TIMEOUT_SECONDS
    while True:
        _imp.acquire_lock()
        _is_locked_for_fork = not _is_importing_in_another_thread() and _lock.acquire(False)
        if _is_locked_for_fork or time.monotonic() > end_time:
            return
        _imp.release_lock()
        time.sleep(0.01)


def _resume_parent() -> None:
    if _is_locked_for_fork:
        _lock.release()
    _imp.release_lock()


def _reset_child() -> None:
    global _lock, _loaded
    _imp.release_lock()
    if _loaded and (torch := sys.modules.get("torch")):
        # The parent has started thread pools. Their threads are gone, and using them would hang.
        torch.set_num_threads(1)
        torch.backends.nnpack.set_flags(False)
    _inherited.append(_loaded)  # Even destroying an inherited ONNX Runtime session can crash.
    _lock, _loaded = threading.RLock(), LRUCache(_MAX_LOADED_OBJECTS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_prepare_fork, after_in_parent=_resume_parent, after_in_child=_reset_child
    )
