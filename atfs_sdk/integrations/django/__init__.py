"""Django: middleware, a model field and a storage. Optional settings go in `ATFS = {...}`."""

from atfs_sdk.extras import needs_extra

with needs_extra("django"):
    from atfs_sdk.integrations.django.fields import ProtectedImageField
    from atfs_sdk.integrations.django.forms import ProtectedImageFormField, validate_photo
    from atfs_sdk.integrations.django.middleware import (
        ProtectUploadsMiddleware,
        RefusalMiddleware,
        protection_exempt,
    )
    from atfs_sdk.integrations.django.signals import photo_replaced
    from atfs_sdk.integrations.django.storage import ProtectedStorage

__all__ = [
    "ProtectUploadsMiddleware",
    "ProtectedImageField",
    "ProtectedImageFormField",
    "ProtectedStorage",
    "RefusalMiddleware",
    "photo_replaced",
    "protection_exempt",
    "validate_photo",
]
