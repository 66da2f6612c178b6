"""The caller's side of `atfs serve`."""

from atfs_sdk.remote.protector import RemoteProtector

__all__ = ["RemoteProtector"]
