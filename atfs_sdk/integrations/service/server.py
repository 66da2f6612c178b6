"""Running the app under uvicorn, in this process or in several workers."""

import copy
import ctypes
import logging
import multiprocessing
import os
import platform
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG, STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from atfs_sdk.errors import AtfsError, ConfigurationError
from atfs_sdk.integrations.logs import JsonFormatter
from atfs_sdk.integrations.service.access import is_loopback
from atfs_sdk.integrations.service.protocol import HeaderTimeoutProtocol

_SHUTDOWN_TIMEOUT_SECONDS = 120
_HEALTH_CHECK_TIMEOUT_SECONDS = 60  # A codec can hold the GIL for longer than uvicorn's 5 s.


def check_address(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise ConfigurationError(
            f"Other machines could reach {host!r}. Set ATFS_TOKEN to a secret, and give it to "
            "the callers as their bearer token."
        )


def serve(
    make_app: Callable[[], ASGIApp], host: str, port: int, workers: int, log_format: str = "text"
) -> None:
    """Return after SIGTERM, once accepted requests are complete. Workers unpickle `make_app`."""
    configure = partial(
        uvicorn.Config,
        host=host,
        port=port,
        workers=workers,
        factory=workers > 1,
        http=HeaderTimeoutProtocol,
        ws="none",
        log_config=_build_log_config(log_format),
        access_log=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=_HEALTH_CHECK_TIMEOUT_SECONDS,
    )
    if workers == 1:
        # Having stopped cleanly, uvicorn raises the signal again.
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: sys.exit(0))
        _reuse_freed_memory()
        config = configure(make_app())
        with _bind_socket(config) as listener:
            uvicorn.Server(config).run([listener])
        return

    config = configure(partial(_start_worker, make_app))
    with _bind_socket(config) as listener, TemporaryDirectory(prefix="atfs-metrics-") as metrics:
        os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", metrics)
        supervisor = _Supervisor(config, sockets=[listener])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise ConfigurationError("A worker could not start. The cause is logged above.")


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While this process holds a worker's end of the pipe too, a health check does not see the
        # worker die, and waits out its timeout.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()  # Otherwise new clients would wait without a response.
        super().terminate_all()


def _bind_socket(config: uvicorn.Config) -> socket.socket:
    try:
        return config.bind_socket()
    except SystemExit as error:
        raise ConfigurationError(f"Cannot listen on {config.host}:{config.port}.") from error


def _start_worker(make_app: Callable[[], ASGIApp]) -> ASGIApp:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    _reuse_freed_memory()
    try:
        return make_app()
    except AtfsError as error:
        logging.getLogger("atfs_sdk").error("%s", error)
        sys.exit(STARTUP_FAILURE)  # Any other status would have it restarted forever.


def _stop_with_parent() -> None:
    """A worker that outlived a killed supervisor would hold the port forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _reuse_freed_memory() -> None:
    """Stop glibc from releasing a photo's buffers, which the next photo would fault in again."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 128 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def _build_log_config(log_format: str) -> dict[str, Any]:
    config = copy.deepcopy(LOGGING_CONFIG)
    config["loggers"]["atfs_sdk"] = {"handlers": ["default"], "level": "INFO", "propagate": False}
    if log_format == "json":
        config["formatters"]["default"] = {"()": JsonFormatter}
    return config
