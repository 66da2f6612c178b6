"""Reading, writing and deleting a photo's files in a Django storage."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from django.core.files.base import ContentFile, File
from django.core.files.storage import FileSystemStorage, Storage
from django.core.files.uploadedfile import UploadedFile

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.files import PARTIAL_PREFIX
from atfs_sdk.integrations.originals import Originals


def is_protected_storage(storage: Any) -> bool:
    return bool(getattr(storage, "protects_photos", False))


def unwrap_storage(storage: Storage) -> Storage:
    """Return the storage inside a `ProtectedStorage`, or any other storage itself."""
    return unwrap_storage(storage.inner) if is_protected_storage(storage) else storage


def get_storage_identity(storage: Storage) -> tuple[str, ...]:
    """Return a value that is equal for storage instances that hold the same files."""
    storage = unwrap_storage(storage)
    attributes = ("bucket_name", "azure_container", "location")
    return (
        str(isinstance(storage, FileSystemStorage)),
        *(str(getattr(storage, attribute, "")) for attribute in attributes),
    )


def read_file(storage: Storage, name: str) -> bytes:
    with storage.open(name) as file:
        return bytes(file.read())


def save_exactly(storage: Storage, name: str, file: File) -> None:
    """Save `file` as `name`, or raise `ConfigurationError` if the storage picks another name."""
    if (stored_name := storage.save(name, file)) != name:
        storage.delete(stored_name)
        raise ConfigurationError(
            f"The storage saved {name!r} as {stored_name!r}. Sizes and atfs_protect need a storage "
            "that keeps names."
        )


def get_partial_name(name: str, token: str) -> str:
    return posixpath.join(posixpath.dirname(name), PARTIAL_PREFIX + token)


def write_atomically(storage: Storage, name: str, file: File, token: str) -> None:
    """Write `name` so that a reader never gets part of it. `token` names the temporary file."""
    if not isinstance(storage, FileSystemStorage):  # Object stores publish only complete uploads.
        if storage.get_available_name(name) != name:
            storage.delete(name)
        save_exactly(storage, name, file)
        return
    partial_name = get_partial_name(name, token)
    try:
        save_exactly(storage, partial_name, file)
        partial_path = Path(storage.path(partial_name))
        with partial_path.open("rb+") as written:
            os.fsync(written.fileno())
        partial_path.replace(storage.path(name))
    finally:
        storage.delete(partial_name)


def delete_files(storage: Storage, names: Iterable[str]) -> None:
    """Try to delete every file, and then raise the first error."""
    errors = []
    for name in names:
        try:
            storage.delete(name)
        except NotADirectoryError:  # Its directory was never created, so the file does not exist.
            pass
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def read_original(originals: Originals | None, storage: Storage, name: str) -> ContentFile | None:
    data = originals and originals.read(read_file(storage, name))
    return ContentFile(data) if data else None


def delete_original(originals: Originals | None, storage: Storage, name: str) -> None:
    if originals and storage.exists(name):
        originals.delete(read_file(storage, name))


def mark_as_stored(file: File, originals: Originals | None) -> None:
    """Record that the application opened `file` from its storage, and did not receive it."""
    file.atfs_originals = originals


def find_original_of_copy(content: File, originals: Originals | None = None) -> ContentFile | None:
    """Return the original of a stored photo that is being saved again, if it has one.

    Anyone can download a served photo and upload it. So the original is looked up only for a file
    from `mark_as_stored`, or in the `originals` of a caller that has established ownership.
    """
    file = content
    while originals is None and isinstance(file, File):
        originals = getattr(file, "atfs_originals", None)
        file = None if isinstance(file, UploadedFile) else file.file
    if originals is None:
        return None
    content.seek(0)
    data = content.read()
    content.seek(0)
    original = originals.read(data)
    return ContentFile(original) if original else None
