"""The records in an output directory's `.atfs/` that name each output's input."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.files import RECEIPTS_DIRECTORY, write_atomically

FORMAT_VERSION = 2

_LOCK_NAMES = "0123456789abcdef"  # the first character of a receipt's file name


@dataclass(frozen=True)
class Receipt:
    """The field names are stored. Version 1 has only the first four.

    Attributes:
        source: A hash of the input's absolute path.
        state: A hash of the input. In version 1, its size and modification time.
        fingerprint: The protector's.
        content: A hash of the output.
        replaces: A hash of the previous output, which remains if the write was interrupted.
        folder: The input directory, relative to the output directory.
        name: The input's name in that directory.
        output: The output's name.
    """

    source: str
    state: str
    fingerprint: str
    content: str
    replaces: str = ""
    folder: str = ""
    name: str = ""
    output: str = ""
    version: int = FORMAT_VERSION

    def matches_file(self, path: Path) -> bool:
        """Whether the file at `path` is the recorded output, or the one that it replaces."""
        return hash_file(path) in (self.content, self.replaces)


class Receipts:
    """One receipt for each output, found by the output's name. A damaged one counts as absent."""

    def __init__(self, root: Path) -> None:
        self._directory = root / RECEIPTS_DIRECTORY

    def __iter__(self) -> Iterator[Receipt]:
        return filter(None, map(_read_receipt, self._directory.glob("[!.]*.json")))

    def get(self, output: str) -> Receipt | None:
        receipt = _read_receipt(self._get_path(output))
        return receipt and replace(receipt, output=receipt.output or output)

    def is_damaged(self, output: str) -> bool:
        path = self._get_path(output)
        return path.exists() and _read_receipt(path) is None

    def put(self, receipt: Receipt) -> None:
        write_atomically(self._get_path(receipt.output), json.dumps(asdict(receipt)).encode())

    def delete(self, output: str) -> None:
        self._get_path(output).unlink(missing_ok=True)

    def lock(self, output: str) -> AbstractContextManager[object]:
        """Exclude other processes and threads from this output and its receipt."""
        return self._create_lock(self._get_path(output).name[0])

    @contextmanager
    def lock_all(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name in _LOCK_NAMES:
                stack.enter_context(self._create_lock(name))
            yield

    def _create_lock(self, name: str) -> AbstractContextManager[object]:
        from filelock import FileLock  # It is slow to import, and one photo needs no receipt.

        # Receipts name the originals' paths, which a web server of another user must not serve.
        self._directory.mkdir(0o770, parents=True, exist_ok=True)
        return FileLock(self._directory / f"lock-{name}")

    def _get_path(self, output: str) -> Path:
        # Case-folded, because some file systems treat A.jpg and a.jpg as one file.
        return self._directory / f"{hash_bytes(os.fsencode(output.casefold()))}.json"


class DryRunReceipts(Receipts):
    """Reads the stored receipts, and keeps every change in memory."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._changes: dict[str, Receipt | None] = {}

    def __iter__(self) -> Iterator[Receipt]:
        stored = super().__iter__()
        yield from (item for item in stored if item.output.casefold() not in self._changes)
        yield from filter(None, self._changes.values())

    def get(self, output: str) -> Receipt | None:
        return self._changes.get(output.casefold(), super().get(output))

    def put(self, receipt: Receipt) -> None:
        self._changes[receipt.output.casefold()] = receipt

    def delete(self, output: str) -> None:
        self._changes[output.casefold()] = None

    def _create_lock(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def hash_file(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _read_receipt(path: Path) -> Receipt | None:
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("version")) > FORMAT_VERSION:
            raise ConfigurationError(
                f"The receipt {path} has format version {version}, which needs a newer atfs-sdk."
            )
        receipt = Receipt(**fields, version=version)
    except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
        return None
    return receipt if all(isinstance(value, str) for value in fields.values()) else None
