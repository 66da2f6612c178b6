"""Starting Ray, or joining a cluster."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from atfs_sdk.extras import needs_extra


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the `ray` module. For "local", Ray runs on loopback and contacts nothing."""
    is_local = address == "local"
    local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    local |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    with _set_environment(local if is_local else {}), tempfile.TemporaryDirectory() as home:
        with needs_extra("ray"):
            import ray
        options = {"logging_level": "ERROR", "log_to_driver": False}
        if not is_local:
            ray.init(address, **options)
        else:
            # Even with usage statistics off, Ray asks the cloud metadata addresses where it runs,
            # and has no setting against that. It asks only where it finds no cluster file in the
            # home directory, so it gets a home with one. Its workers get the real home back.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            workers = {"env_vars": {"HOME": str(Path.home())}}
            with _set_environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
                ray.init("local", include_dashboard=False, runtime_env=workers, **options)
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Ray takes these settings only from the environment, which its processes inherit."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
