"""System checks on the settings, storages and fields."""

from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import models

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.django import conf
from atfs_sdk.integrations.django.field_store import (
    FieldStore,
    get_protected_fields,
    is_protected_image_field,
)
from atfs_sdk.integrations.django.stored_files import is_protected_storage, unwrap_storage
from atfs_sdk.integrations.originals import DirectoryStore, Originals


@checks.register("atfs")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    messages = []
    try:
        conf.create_gate()
        for alias, definition in settings.STORAGES.items():
            if definition.get("BACKEND", "").endswith(".ProtectedStorage"):
                storage = storages[alias]
                storage.check()
                messages += _check_originals(storage.protection, storage, f"STORAGES[{alias!r}]")
    except ConfigurationError as error:
        return [checks.Error(str(error), id="atfs.E001")]
    return messages


@checks.register(checks.Tags.models)
def check_storage_fields(app_configs: Any = None, **_: Any) -> list[checks.CheckMessage]:
    """Check the plain file fields on a `ProtectedStorage`. Our own field checks itself."""
    return [
        message
        for app_config in app_configs or (apps.get_app_configs() if apps.ready else [])
        for model in app_config.get_models()
        for field in get_protected_fields(model)
        if field.model is model and not is_protected_image_field(field)
        for message in check_field(field)
    ]


def check_field(field: models.FileField) -> list[checks.CheckMessage]:
    store = FieldStore(field)
    try:
        if store.sizes and is_protected_storage(field.target_storage):
            raise ConfigurationError(
                "This storage would protect each size again. Set protector and originals on the "
                "field or on its storage, not on both."
            )
        return [*_check_originals(store.options, field.storage, field), *_check_cascades(store)]
    except ConfigurationError as error:
        return [checks.Error(str(error), obj=field, id="atfs.E002")]


def _check_originals(
    options: dict[str, Any], storage: Storage, obj: object
) -> list[checks.CheckMessage]:
    originals = conf.create_gate(**options).originals
    if originals and _is_served(originals, unwrap_storage(storage)):
        raise ConfigurationError(
            "originals must be private, but it is the served storage or a directory inside it."
        )
    if conf.merge_options(options).get("originals") is not None:
        return []
    return [
        checks.Error(
            "originals is not set. Without its original, a photo can never be protected again.",
            hint='Set ATFS["ORIGINALS"], or originals= on the field or storage, to a private '
            "storage alias or a Path. Set it to False to discard each upload after protection.",
            obj=obj,
            id="atfs.E003",
        )
    ]


def _is_served(originals: Originals, storage: Storage) -> bool:
    store = originals.store
    if store == storage:
        return True
    if not (isinstance(storage, FileSystemStorage) and storage.base_location):
        return False
    if isinstance(store, DirectoryStore | FileSystemStorage):
        directory = store.root if isinstance(store, DirectoryStore) else Path(store.location)
        return directory.resolve().is_relative_to(Path(storage.location).resolve())
    return False


def _check_cascades(store: FieldStore) -> list[checks.CheckMessage]:
    """Refuse `DB_CASCADE` (Django 6.1), because the database deletes rows without any signal."""
    if not (store.deletes_served_files or store.deletes_originals):
        return []
    return [
        checks.Error(
            f"{relation.name!r} has on_delete=DB_CASCADE, so the database would delete rows and "
            "leave their photos, sizes and originals in storage.",
            hint="Use on_delete=CASCADE. If you delete the files yourself, use a "
            "ProtectedImageField with cleanup=False.",
            obj=store.field,
            id="atfs.E004",
        )
        for relation in store.field.model._meta.concrete_fields
        if relation.remote_field
        and getattr(relation.remote_field.on_delete, "operation", None) == "CASCADE"
    ]
