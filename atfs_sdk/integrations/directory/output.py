"""An output directory in which every file has one input, and finished work is recognized.

Each output's name is claimed with a receipt before the output is written.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from atfs_sdk.files import PARTIAL_PREFIX, RECEIPTS_DIRECTORY, write_atomically
from atfs_sdk.integrations.directory.receipts import (
    DryRunReceipts,
    Receipt,
    Receipts,
    hash_bytes,
    hash_file,
)
from atfs_sdk.integrations.gate.filenames import SOURCE_ID_LENGTH, list_candidate_names
from atfs_sdk.photos.formats import WRITABLE_FORMATS

MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class InputState:
    """An input file as it was when read. `name` is its relative path in the output directory."""

    path: Path
    name: str
    id: str
    content_hash: str
    size_and_time: str

    @classmethod
    def from_path(cls, path: Path, name: str) -> "InputState":
        status = path.stat()
        size_and_time = f"{status.st_size} {status.st_mtime_ns}"
        return cls(path, name, _hash_path(path), hash_file(path) or "", size_and_time)

    @property
    def directory(self) -> Path:
        """The directory to which `name` is relative."""
        return self.path.parents[len(PurePosixPath(self.name).parts) - 1].resolve()

    def matches(self, receipt: Receipt) -> bool:
        return receipt.state == (self.size_and_time if receipt.version == 1 else self.content_hash)


@dataclass(frozen=True)
class FileChanges:
    """The paths that were written and deleted, or that a dry run would write and delete."""

    writes: list[Path] = field(default_factory=list)
    deletes: list[Path] = field(default_factory=list)


class OutputDirectory:
    """`overwrite` allows replacing files that it did not write, except `inputs`."""

    def __init__(
        self,
        root: Path,
        *,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        dry_run: bool = False,
    ) -> None:
        self.root, self._overwrite, self._dry_run = root, overwrite, dry_run
        self._input_inodes = set(map(_get_inode, inputs))
        self._receipts = DryRunReceipts(root) if dry_run else Receipts(root)
        self._dry_run_renames: dict[Path, Path] = {}  # the current path, by the future path

    def find_output(self, source: InputState) -> tuple[Path, str] | None:
        """Return the path and fingerprint of the intact output of `source`'s current content."""
        receipts = self._list_receipts(source)
        if len(receipts) == 1 and source.matches(receipt := receipts[0]):
            path = self.root / receipt.output
            if hash_file(self.locate(path)) == receipt.content:
                return path, receipt.fingerprint
        return None

    def locate(self, path: Path) -> Path:
        """Return where an output is stored. A dry run leaves a renamed one where it was."""
        return self._dry_run_renames.get(path, path)

    def write(self, source: InputState, data: bytes, format: str, fingerprint: str) -> FileChanges:
        extensions = WRITABLE_FORMATS[format].extensions
        needs_extension = not source.name.lower().endswith(extensions)
        receipt = Receipt(source.id, source.content_hash, fingerprint, hash_bytes(data))
        names = _list_file_names(source.name, source.id, extensions[0], needs_extension)
        for name in names:
            with self._receipts.lock(name):
                if self._claim_name(self._assign_source(replace(receipt, output=name), source)):
                    if not self._dry_run:
                        write_atomically(self.root / name, data)
                    break
        else:
            raise FileExistsError(f"Other inputs have taken the names {names}.")
        changes = FileChanges([self.root / name])
        for previous in self._list_receipts(source):
            if previous.output != name:
                self._discard_output(previous, changes)
        return changes

    def prepare(self, inputs: Iterable[tuple[Path, str]]) -> FileChanges:
        """Delete an interrupted run's partial files, and follow input directories that moved."""
        changes, receipts = FileChanges(), list(self._receipts)
        directories = {(self.root / receipt.output).parent for receipt in receipts}
        if (self.root / RECEIPTS_DIRECTORY).is_dir():
            with self._receipts.lock_all():  # A concurrent run writes only while it holds one.
                for directory in sorted({*directories, self.root / RECEIPTS_DIRECTORY}):
                    for path in directory.glob(f"{PARTIAL_PREFIX}*"):
                        self._delete_file(path, changes)
                self._follow_moves(list(inputs), receipts, changes)
        return changes

    def find_orphans(self) -> Iterator[tuple[Path, Path, str]]:
        """Yield the input path, output path and fingerprint of each output whose input is gone."""
        for receipt in self._receipts:
            input_path, path = self._get_input_path(receipt), self.root / receipt.output
            if receipt.name and not input_path.exists() and path.exists():
                yield input_path.resolve(), path, receipt.fingerprint

    def _follow_moves(
        self, inputs: list[tuple[Path, str]], receipts: list[Receipt], changes: FileChanges
    ) -> None:
        """Assign the outputs of a renamed or moved directory to the same inputs at their new path.

        A directory that is gone may instead have been another camera's, with the same file names.
        So it counts as moved only if one of its photos is unchanged, or with `overwrite`.
        """
        moves = defaultdict(list)
        for source, receipt in self._match_moved_inputs(inputs, receipts):
            moves[receipt.folder, source.directory].append((source, receipt))
        transferred = set()
        for (old, new), pairs in moves.items():
            unchanged = any(source.matches(receipt) for source, receipt in pairs)
            if unchanged or (old and (self._overwrite or (self.root / old).resolve() == new)):
                for source, receipt in pairs:
                    if receipt not in transferred:
                        transferred.add(receipt)
                        self._transfer_output(receipt, source, changes)

    def _match_moved_inputs(
        self, inputs: list[tuple[Path, str]], receipts: list[Receipt]
    ) -> Iterator[tuple[InputState, Receipt]]:
        """Pair each input with the receipts of same-named inputs that are no longer there."""
        ids = {_hash_path(path) for path, _ in inputs}
        by_name = defaultdict(list)
        for receipt in receipts:
            if receipt.source not in ids:
                by_name[receipt.name].append(receipt)
        for path, name in inputs:
            matches = [receipt for receipt in by_name[name] if self._has_moved(receipt, path)]
            if by_name[""]:  # Version 1 names no input, so it is found by its output's name.
                candidates = filter(
                    None, map(self._receipts.get, _list_all_names(name, _hash_path(path)))
                )
                matches += [
                    item for item in candidates if item.version == 1 and item.source not in ids
                ]
            if matches:
                with suppress(OSError):  # The job reports an unreadable input.
                    source = InputState.from_path(path, name)
                    yield from ((source, receipt) for receipt in matches)

    def _get_input_path(self, receipt: Receipt) -> Path:
        return self.root / receipt.folder / receipt.name

    def _has_moved(self, receipt: Receipt, new_path: Path) -> bool:
        """Whether the receipt's input is gone, or has moved with the output directory."""
        path = self._get_input_path(receipt)
        return not path.exists() or path.resolve() == new_path.resolve()

    def _transfer_output(self, receipt: Receipt, source: InputState, changes: FileChanges) -> None:
        old_hash, new_hash = (
            f".{source_id[:SOURCE_ID_LENGTH]}" for source_id in (receipt.source, source.id)
        )
        if old_hash not in receipt.output:
            self._receipts.put(self._assign_source(receipt, source))
            return
        # Its name contains a hash of the input's path, so the name changes too.
        new_name = receipt.output.replace(old_hash, new_hash)
        path, new_path = self.root / receipt.output, self.root / new_name
        if not receipt.matches_file(path) or os.path.lexists(new_path):
            self._discard_output(receipt, changes)
            return
        self._receipts.put(self._assign_source(replace(receipt, output=new_name), source))
        if self._dry_run:
            self._dry_run_renames[new_path] = path
        else:
            path.rename(new_path)
        changes.writes.append(new_path)
        changes.deletes.append(path)
        self._receipts.delete(receipt.output)

    def _assign_source(self, receipt: Receipt, source: InputState) -> Receipt:
        try:
            directory = os.path.relpath(source.directory, self.root.resolve())
        except ValueError:  # On Windows, they are on two drives.
            directory = str(source.directory)
        return replace(receipt, source=source.id, folder=directory, name=source.name)

    def _list_receipts(self, source: InputState) -> list[Receipt]:
        candidates = map(self._receipts.get, _list_all_names(source.name, source.id))
        return list(dict.fromkeys(item for item in candidates if item and item.source == source.id))

    def _claim_name(self, receipt: Receipt) -> bool:
        """Store `receipt`, unless another input has the output's name. Needs that name's lock."""
        path = self.root / receipt.output
        if _get_inode(path) in self._input_inodes:
            raise FileExistsError(f"{path} is an input, which is never overwritten.")
        stored = self._receipts.get(receipt.output)
        if stored is not None and stored.source != receipt.source:
            return False
        if stored.matches_file(path) if stored else self._receipts.is_damaged(receipt.output):
            receipt = replace(receipt, replaces=hash_file(path) or "")
        elif os.path.lexists(path) and not self._overwrite:
            raise FileExistsError(
                f"{path} exists, and is not as atfs wrote it. Remove it, or use --overwrite."
            )
        self._receipts.put(receipt)
        return True

    def _discard_output(self, receipt: Receipt, changes: FileChanges) -> None:
        path = self.root / receipt.output
        if _get_inode(path) not in self._input_inodes and receipt.matches_file(self.locate(path)):
            self._delete_file(path, changes)
        self._receipts.delete(receipt.output)

    def _delete_file(self, path: Path, changes: FileChanges) -> None:
        if not self._dry_run:
            path.unlink(missing_ok=True)
        changes.deletes.append(path)


def _list_file_names(name: str, source_id: str, extension: str, needs_extension: bool) -> list[str]:
    """Return the candidate names that fit in `MAX_NAME_BYTES`. The last is shortened to fit."""

    def fits(candidate: str) -> bool:
        return len(os.fsencode(candidate.rpartition("/")[2])) <= MAX_NAME_BYTES

    preferred, hashed = list_candidate_names(name, source_id, extension, needs_extension)
    while not fits(hashed):
        name = name[:-1]
        _, hashed = list_candidate_names(name, source_id, extension, needs_extension)
    return [preferred, hashed] if fits(preferred) else [hashed]


def _list_all_names(name: str, source_id: str) -> list[str]:
    """Return every name that an output of any content of this input could have."""
    extensions = ["", *(format.extensions[0] for format in WRITABLE_FORMATS.values())]
    return [
        candidate
        for extension in extensions
        for candidate in _list_file_names(name, source_id, extension, True)
    ]


def _hash_path(path: Path) -> str:
    return hash_bytes(os.fsencode(path.resolve()))


def _get_inode(path: Path) -> object:
    """Identify a file, whichever of its names or links is given."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path
