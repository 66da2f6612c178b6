"""Storing each unmodified upload in a private store, under the hash of its protected photo."""

import hashlib
import io
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, runtime_checkable

from atfs_sdk.errors import ConfigurationError, ProtectionFailed
from atfs_sdk.files import PARTIAL_PREFIX, replace_atomically
from atfs_sdk.integrations.seals.signing import has_serial

logger = logging.getLogger("atfs_sdk")


@runtime_checkable
class Store(Protocol):
    """Where originals are kept, such as any Django storage.

    `open` and `delete` are needed only to read and delete originals.
    """

    def exists(self, name: str) -> bool: ...

    def save(self, name: str, content: IO[bytes]) -> object: ...


@dataclass(frozen=True)
class DirectoryStore:
    """A directory whose files only their owner can read."""

    root: Path

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def save(self, name: str, content: IO[bytes]) -> None:
        with replace_atomically(self.root / name, self.get_partial_name(name)) as partial:
            partial.touch(0o600)
            partial.write_bytes(content.read())

    def get_partial_name(self, name: str) -> str:
        """Return the temporary file that `save` leaves behind if its process is killed."""
        return PARTIAL_PREFIX + name

    def open(self, name: str) -> IO[bytes]:
        return (self.root / name).open("rb")

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)


def compute_original_name(photo: bytes) -> str:
    """Return the name under which the original of the output `photo` is stored."""
    return hashlib.sha256(photo).hexdigest()


class Originals:
    """The originals in a directory or store. `photo` is always an adapter's output."""

    def __init__(self, location: str | os.PathLike[str] | Store) -> None:
        if not isinstance(location, str | os.PathLike | Store) or location == "":
            raise ConfigurationError("originals must be a directory, or have `exists` and `save`.")
        self.store: Any = (
            DirectoryStore(Path(location)) if isinstance(location, str | os.PathLike) else location
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Originals) and self.store == other.store

    def find(self, photo: bytes) -> str | None:
        """Return the original's name in the store, or None if it is not stored."""
        name = compute_original_name(photo)
        return name if self.store.exists(name) else None

    def read(self, photo: bytes) -> bytes | None:
        if (name := self.find(photo)) is None:
            return None
        with self._get_store_method("open")(name) as file:
            return bytes(file.read())

    def delete(self, photo: bytes) -> bool:
        """Delete the photo's own original, and return whether it had one.

        An original with a version 1 seal stays, because identical uploads shared it.
        """
        if not has_serial(photo) or (name := self.find(photo)) is None:
            return False
        self._get_store_method("delete")(name)
        return True

    def save(self, original: bytes, photo: bytes) -> None:
        try:
            self.store.save(compute_original_name(photo), io.BytesIO(original))
        except Exception as error:
            raise ProtectionFailed(f"The original could not be stored: {error!r}") from error

    def discard(self, name: str) -> None:
        """Undo `save` for a refused request. A failure is logged, not raised."""
        try:
            self._get_store_method("delete")(name)
        except Exception:
            logger.exception("The original %s of a refused request could not be removed.", name)

    def _get_store_method(self, name: str) -> Any:
        if not hasattr(self.store, name):
            raise ConfigurationError(f"The store of originals has no `{name}` method.")
        return getattr(self.store, name)
