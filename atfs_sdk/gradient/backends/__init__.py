"""Back ends turn pixels and target features into a loss and its gradient, and do nothing else."""

from atfs_sdk.gradient.backends.selection import Backend, load_backend

__all__ = ["Backend", "load_backend"]
