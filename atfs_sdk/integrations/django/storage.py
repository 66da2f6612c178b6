"""A storage that protects each photo on its way into another."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any, Unpack

from django.conf import settings
from django.core.files.base import ContentFile, File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.utils.functional import cached_property

from atfs_sdk.base import BaseProtector
from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.django import conf, files, names, stored_files
from atfs_sdk.integrations.gate import GateOptions
from atfs_sdk.integrations.originals import Originals
from atfs_sdk.settings import validate_flag


def _delegate(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.inner, name)(*args, **kwargs)


class ProtectedStorage(Storage):
    """Wraps `storage`: a storage, or its alias in `STORAGES`. The default is `MEDIA_ROOT`.

    Pass `unique_names=False` for a library that ignores the name that `save` returns.
    """

    protects_photos = True

    def __init__(
        self,
        storage: Storage | str | None = None,
        protector: BaseProtector | str | None = None,
        *,
        unique_names: bool = True,
        **options: Unpack[GateOptions],
    ) -> None:
        validate_flag("unique_names", unique_names)
        self._storage, self._unique_names = storage, unique_names
        self.protection: dict[str, Any] = {"protector": protector, **options}

    @cached_property
    def inner(self) -> Storage:
        if not isinstance(self._storage, str):
            return self._storage or FileSystemStorage()
        if self._storage not in settings.STORAGES or storages[self._storage] is self:
            raise ConfigurationError(f"{self._storage!r} must be another alias in STORAGES.")
        return storages[self._storage]

    def check(self) -> None:
        """Raise `ConfigurationError` if saving would."""
        if self._get_originals() == Originals(self.inner):
            raise ConfigurationError("originals must be a private storage, not the one served.")

    def save(self, name: str | None, content: Any, max_length: int | None = None) -> str:
        """Store a file, and return its name. A photo is protected, and gets a unique name."""
        self.check()
        name, gate = str(name or content.name), conf.create_gate(**self.protection)
        upload = files.describe_upload(content, name, "django.storage", storage=self.inner)
        file = files.make_seekable(content, name)
        source = stored_files.find_original_of_copy(file) or file
        processor = files.DjangoUploadProcessor(gate, source, upload)
        with processor.track_save():
            if not (outputs := processor.process()):
                return str(self.inner.save(name, processor.file, max_length=max_length))
            if self._keeps_name(name):
                return self._overwrite(gate.originals, processor.name, outputs[0], max_length)
            name = names.make_unique_name(processor.name, outputs[0].format, max_length)
            return str(self.inner.save(name, outputs[0], max_length=max_length))

    def original(self, name: str) -> ContentFile | None:
        """Return the upload that this file was made from, if it was kept."""
        return stored_files.read_original(self._get_originals(), self.inner, name)

    def delete(self, name: str) -> None:
        """Delete the file, and its kept original."""
        stored_files.delete_original(self._get_originals(), self.inner, name)
        self.inner.delete(name)

    def open(self, name: str, mode: str = "rb") -> Any:
        if set(mode) & set("wax+"):
            raise ConfigurationError("Writing through open() would skip protection. Use save().")
        file = self.inner.open(name, mode)
        stored_files.mark_as_stored(file, self._get_originals())
        return file

    def _get_originals(self) -> Originals | None:
        return conf.create_gate(**self.protection).originals

    def _keeps_name(self, name: str) -> bool:
        """django-imagekit serves a thumbnail under the name that it computed, not the one saved."""
        cache_directory = getattr(settings, "IMAGEKIT_CACHEFILE_DIR", None)
        is_thumbnail = cache_directory and PurePath(name).is_relative_to(cache_directory)
        return not self._unique_names or bool(is_thumbnail)

    def _overwrite(
        self, originals: Originals | None, name: str, file: File, max_length: int | None
    ) -> str:
        """Save under `name`. If the storage overwrites a photo, delete that photo's original."""
        exists = originals is not None and self.inner.exists(name)
        previous = stored_files.read_file(self.inner, name) if exists else None
        stored_name = str(self.inner.save(name, file, max_length=max_length))
        if originals and previous and stored_name == name:
            originals.delete(previous)
        return stored_name

    def deconstruct(self) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
        """Describe the storage for a migration, without its protection settings."""
        return f"{__package__}.ProtectedStorage", (self._storage,), {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    exists = _delegate("exists")
    generate_filename = _delegate("generate_filename")
    get_accessed_time = _delegate("get_accessed_time")
    get_available_name = _delegate("get_available_name")
    get_created_time = _delegate("get_created_time")
    get_modified_time = _delegate("get_modified_time")
    get_valid_name = _delegate("get_valid_name")
    listdir = _delegate("listdir")
    path = _delegate("path")
    size = _delegate("size")
    url = _delegate("url")
