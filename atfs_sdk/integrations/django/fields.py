"""A model field that holds only protected photos."""

import re
from collections.abc import Mapping
from typing import IO, Any

from django import forms
from django.core.checks import CheckMessage
from django.core.files.storage import Storage
from django.db import models
from django.db.models.fields.files import ImageFileDescriptor

from atfs_sdk.base import validate_size
from atfs_sdk.errors import ConfigurationError
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.django import checks, lifecycle
from atfs_sdk.integrations.django.field_file import ProtectedFieldFile
from atfs_sdk.integrations.django.field_store import FieldStore
from atfs_sdk.integrations.django.forms import ProtectedImageFormField, as_validation_error
from atfs_sdk.integrations.django.internals import is_committed
from atfs_sdk.integrations.django.rendering import plan_sizes
from atfs_sdk.integrations.django.stored_files import is_protected_storage
from atfs_sdk.photos.sizes import Size
from atfs_sdk.settings import validate_flag

_GATE_OPTIONS = ("protector", "secret", "originals", "max_in_flight", "max_waiting")


class _ProtectedFileDescriptor(ImageFileDescriptor):
    def __set__(self, instance: models.Model, value: Any) -> None:
        if isinstance(value, ProtectedFieldFile) and value.field is self.field:
            lifecycle.copy_loaded_name(value.instance, instance, self.field)
        if isinstance(value, str) and lifecycle.is_unchanged(instance, self.field, value):
            # The database returned the column for `pre_save`'s expression. Do not open the file.
            vars(instance)[self.field.attname] = value
        else:
            super().__set__(instance, value)


class ProtectedImageField(models.ImageField):
    """An `ImageField` that also takes `protector`, `secret` and `originals`.

    Args:
        sizes: The further sizes to serve, by label.
        cleanup: Whether to delete the photo, its sizes and its original once its row is deleted, or
            it is replaced or cleared. The default is True.

    None of these enters a migration.
    """

    attr_class = ProtectedFieldFile
    descriptor_class = _ProtectedFileDescriptor

    def __init__(
        self,
        *args: Any,
        sizes: Mapping[str, int | tuple[int, int] | Size] | None = None,
        cleanup: bool = True,
        **kwargs: Any,
    ) -> None:
        self.protection = {key: kwargs.pop(key) for key in _GATE_OPTIONS if key in kwargs}
        self.sizes = _validate_sizes({} if sizes is None else sizes)
        validate_flag("cleanup", cleanup)
        self.cleanup = cleanup
        super().__init__(*args, **kwargs)

    @property
    def target_storage(self) -> Storage:
        """Where the photo is saved.

        If the field's storage is a `ProtectedStorage` with the same options, the field protects the
        photo itself, and saves directly to the storage inside.
        """
        if not is_protected_storage(self.storage):
            return self.storage
        options = FieldStore(self).options
        options_match = all(
            self.storage.protection.get(key) in (None, options.get(key))
            for key in ("protector", "originals")
        )
        return self.storage.inner if options_match else self.storage

    def check_photo(self, file: IO[bytes], upload: Upload) -> None:
        """Raise the `BadImage` that saving `file` would, without protecting it."""
        gate = FieldStore(self).create_gate(in_request=True)
        gate.check_photo(file, upload, [None, *plan_sizes(gate, file, self.sizes).values()])

    def validate(self, value: Any, model_instance: models.Model) -> None:
        super().validate(value, model_instance)
        if isinstance(value, ProtectedFieldFile) and value and not is_committed(value):
            with as_validation_error():
                self.check_photo(value.file, value.describe_upload(value.name, value.file))

    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        """Leave an unchanged column alone, so that a concurrent replacement is not reverted."""
        file = getattr(model_instance, self.attname)
        if not add and lifecycle.is_unchanged(model_instance, self, file):
            return models.F(self.attname)
        is_new_upload = file and not is_committed(file)
        file = super().pre_save(model_instance, add)
        if is_new_upload and not add:  # Protection took long enough for the row to have changed.
            lifecycle.record_previous_name(model_instance, self)
        return file

    def deconstruct(self) -> tuple[Any, ...]:
        name, path, args, kwargs = super().deconstruct()
        return name, path.replace(__name__, __package__), args, kwargs

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        return [*super().check(**kwargs), *checks.check_field(self)]

    def formfield(self, **kwargs: Any) -> forms.Field:
        kwargs.setdefault("form_class", ProtectedImageFormField)
        if issubclass(kwargs["form_class"], ProtectedImageFormField):
            kwargs["protection"] = self.protection
            kwargs.setdefault("max_length", None)  # A long name is shortened when it is stored.
        return super().formfield(**kwargs)


def _validate_sizes(sizes: Any) -> dict[str, Size]:
    if not isinstance(sizes, Mapping) or not all(
        isinstance(label, str) and re.fullmatch(r"[\w-]+", label) for label in sizes
    ):
        raise ConfigurationError(f'sizes must be a dict such as {{"small": 320}}, not {sizes!r}.')
    return {label: validate_size(size) for label, size in sizes.items()}
