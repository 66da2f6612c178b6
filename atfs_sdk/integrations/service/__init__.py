"""`atfs serve`: an HTTP service over the same gate as the adapters."""

from atfs_sdk.extras import needs_extra

with needs_extra("serve"):
    import prometheus_client  # noqa: F401
    import uvicorn  # noqa: F401

    from atfs_sdk.integrations.service.app import create_app

__all__ = ["create_app"]
