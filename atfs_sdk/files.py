"""Listing the files under an input directory, and writing files atomically."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from atfs_sdk.errors import ConfigurationError

PARTIAL_PREFIX = ".atfs-partial-"
RECEIPTS_DIRECTORY = ".atfs"  # the subdirectory of an output directory that holds its receipts


@contextmanager
def replace_atomically(path: Path, partial_name: str | None = None) -> Iterator[Path]:
    """Yield a path to write. It replaces `path` only if the block succeeds.

    `partial_name` fixes that path's file name, for a caller that must find it after a crash.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix[:16]  # A long one could exceed the limit on a file name.
    partial = path.with_name(partial_name or f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replace_atomically(path) as partial:
        partial.write_bytes(data)


def iter_files(directory: Path, output_directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield each regular file under `directory` and its relative name, except the outputs."""
    return (entry for entry in iter_entries(directory, output_directory) if entry[0].is_file())


def iter_entries(directory: Path, output_directory: Path) -> Iterator[tuple[Path, str]]:
    """As `walk`, including broken symbolic links, pipes and devices."""

    def raise_listing_error(error: OSError) -> None:
        raise ConfigurationError(f"Cannot list {error.filename}: {error.strerror}.") from error

    visited = {output_directory.resolve(), directory.resolve()}
    entries = os.walk(directory, onerror=raise_listing_error, followlinks=True)
    for parent, subdirectories, file_names in entries:
        for name in sorted(subdirectories):
            if name == RECEIPTS_DIRECTORY or (real_path := Path(parent, name).resolve()) in visited:
                subdirectories.remove(name)
            else:
                visited.add(real_path)
        subdirectories.sort()
        for name in sorted(file_names):
            # "._" files hold macOS's attributes for the file of the same name.
            if not name.startswith((PARTIAL_PREFIX, "._")):
                path = Path(parent, name)
                yield path, path.relative_to(directory).as_posix()
