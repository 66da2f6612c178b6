"""The stored files of one model field: each photo, its sizes and its original."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.files.storage import Storage
from django.db import models

from atfs_sdk.integrations.django import conf, names
from atfs_sdk.integrations.django.stored_files import (
    delete_files,
    delete_original,
    is_protected_storage,
    unwrap_storage,
)
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.photos.sizes import Size


def is_protected_image_field(field: Any) -> bool:
    return hasattr(field, "protection")


def get_protected_fields(model: type[models.Model]) -> list[models.FileField]:
    """Return each `ProtectedImageField`, and each other file field on a `ProtectedStorage`."""
    return [
        field
        for field in model._meta.concrete_fields
        if isinstance(field, models.FileField)
        and (is_protected_image_field(field) or is_protected_storage(field.storage))
    ]


@dataclass(frozen=True)
class FieldStore:
    """Wraps a field that `get_protected_fields` returns."""

    field: models.FileField

    @property
    def label(self) -> str:
        return f"{self.field.model._meta.label}.{self.field.name}"

    @property
    def storage(self) -> Storage:
        """The storage that holds the served files, without any `ProtectedStorage` around it."""
        return unwrap_storage(self.field.storage)

    @property
    def sizes(self) -> dict[str, Size]:
        return self.field.sizes if is_protected_image_field(self.field) else {}

    @property
    def options(self) -> dict[str, Any]:
        """The gate options of the field's storage, overridden by the field's own."""
        return {
            key: value
            for layer in (self.field.storage, self.field)
            for key, value in getattr(layer, "protection", {}).items()
            if value is not None
        }

    @property
    def deletes_served_files(self) -> bool:
        return is_protected_image_field(self.field) and bool(self.field.cleanup)

    @property
    def deletes_originals(self) -> bool:
        return getattr(self.field, "cleanup", True) and self.create_gate().originals is not None

    def create_gate(self, **overrides: Any) -> Gate:
        refusal: dict[str, Any] = (
            {"other_files": "refuse"} if is_protected_image_field(self.field) else {}
        )
        return conf.create_gate(**self.options | refusal | overrides)

    def get_rows(self, using: str) -> models.QuerySet:
        return self.field.model._base_manager.using(using)

    def get_size_names(self, name: str) -> dict[str, str]:
        return {label: names.get_size_name(name, label, size) for label, size in self.sizes.items()}

    def find_size_files(self, name: str) -> Iterator[str]:
        """Yield the names of the declared sizes, and of stored ones whose label was removed."""
        yield from self.get_size_names(name).values()
        if not is_protected_image_field(self.field):
            return
        directory, labels = names.get_sizes_directory(name), []
        with suppress(OSError, NotImplementedError):
            labels, _ = self.storage.listdir(directory)
        extensions = ["", *(file_type.extensions[0] for file_type in WRITABLE_FORMATS.values())]
        for label in sorted(set(labels) - self.sizes.keys()):
            root = posixpath.join(directory, label, posixpath.basename(name))
            yield from filter(self.storage.exists, (root + extension for extension in extensions))

    def delete_originals(self, name: str) -> None:
        """Delete the photo's original from the field's store, and from its storage's if other."""
        stores = [self.create_gate().originals]
        if is_protected_storage(self.field.storage):
            storage_originals = conf.create_gate(**self.field.storage.protection).originals
            stores += [] if storage_originals in stores else [storage_originals]
        for originals in stores:
            delete_original(originals, self.storage, name)

    def delete_photo(self, name: str) -> None:
        """Delete every file of a photo. The photo is last, because it identifies its original."""
        try:
            delete_files(self.storage, self.find_size_files(name))
        finally:
            self.delete_originals(name)
            delete_files(self.storage, [name])

    def clean_up(self, name: str) -> None:
        """Delete the files that the field's `cleanup` option covers, once no row refers to them."""
        if self.deletes_served_files:
            self.delete_photo(name)
        elif self.deletes_originals:
            self.delete_originals(name)
