"""What `atfs protect` and `atfs backfill` do with each file. Every step can be repeated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from atfs_sdk.errors import AtfsError, BadImage, ConfigurationError
from atfs_sdk.files import iter_entries
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.backfill.jobs import Row, create_orphan_row
from atfs_sdk.integrations.directory.output import FileChanges, InputState, OutputDirectory
from atfs_sdk.integrations.gate import NOT_A_PHOTO, Cleaned, Gate
from atfs_sdk.integrations.gate.dry_run import create_dry_run_gate
from atfs_sdk.integrations.gate.filenames import SOURCE_ID_LENGTH
from atfs_sdk.integrations.seals.signing import read_seal
from atfs_sdk.photos.formats import HEAD_BYTES, WRITABLE_FORMATS, identify_format, may_be_image
from atfs_sdk.remote.wire import serialize_report

_SKIPPED = "skipped"  # stored as the fingerprint of an output that is cleaned but not protected
_NAME_TAKEN = (
    "Another input's output has its name, so a hash was added. If that input is gone, --overwrite "
    "gives the name to this one."
)
_NAME_SHORTENED = "The output's name would be too long, so it was shortened and a hash was added."


@dataclass(frozen=True)
class InputFile:
    """One task of a `DirectoryJob`.

    Attributes:
        name: The path relative to its input directory.
        label: Its name in rows and for hooks.
        is_explicit: It is an argument itself, so it is refused if it is not a photo.
    """

    path: Path
    name: str
    label: str
    is_explicit: bool = False

    def __str__(self) -> str:
        return self.label


class DirectoryJob:
    """Protects files and directories into one output directory.

    Args:
        is_backfill: Label files relative to their directory, and write a cleaned copy of a photo
            that a hook skips. Otherwise such a photo gets no output.
        redo_outdated: Also redo an output that has another fingerprint, or lacks the gate's seal.
        overwrite: Replace files in `output_directory` that no job wrote.
    """

    def __init__(
        self,
        gate: Gate,
        inputs: Sequence[Path],
        output_directory: Path,
        *,
        is_backfill: bool = True,
        redo_outdated: bool = False,
        overwrite: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.gate = create_dry_run_gate(gate) if dry_run else gate
        self._is_backfill, self._redo_outdated, self._dry_run = is_backfill, redo_outdated, dry_run
        self._files = list(self._find_files(inputs, output_directory))
        self._output = OutputDirectory(
            output_directory,
            overwrite=overwrite,
            inputs=[file.path for file in self._files],
            dry_run=dry_run,
        )

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_files": []}  # A worker gets each file as a task.

    def list_tasks(self) -> list[InputFile]:
        return self._files

    def prepare(self) -> tuple[list[str], list[str]]:
        changes = self._output.prepare((file.path, file.name) for file in self._files)
        return list(map(str, changes.writes)), list(map(str, changes.deletes))

    def run(self, task: InputFile) -> Row:
        try:
            return self._protect_file(task)
        except BadImage as error:
            return Row(task.label, "refused", reason=str(error))
        except (AtfsError, OSError) as error:
            return Row(task.label, "failed", reason=str(error))

    def find_orphans(self) -> Iterator[Row]:
        for input_path, output_path, fingerprint in self._output.find_orphans():
            is_outdated = fingerprint != self._get_fingerprint()
            if is_outdated or self._dry_run:
                yield create_orphan_row(str(input_path), [str(output_path)], is_outdated)

    def _find_files(self, inputs: Sequence[Path], output_directory: Path) -> Iterator[InputFile]:
        visited = set()
        for root in inputs:
            if not (is_directory := root.is_dir()):
                entries = iter([(root, root.name)])
            elif root.resolve() == output_directory.resolve():
                raise ConfigurationError("The output directory must not be an input.")
            else:
                entries = iter_entries(root, output_directory)
            for path, name in entries:
                if (key := (path.resolve(), name)) not in visited:
                    visited.add(key)
                    label = name if self._is_backfill else str(path)
                    yield InputFile(path, name, label, not is_directory)

    def _protect_file(self, file: InputFile) -> Row:
        upload_source = "backfill" if self._is_backfill else "direct"
        upload = Upload(file.label, upload_source, {"path": file.path})
        if file.path.is_symlink() and not file.path.exists():
            raise FileNotFoundError(f"It is a broken symbolic link to {file.path.readlink()}.")
        if not file.is_explicit and not _may_be_photo(file.path):
            self.gate.protector.hooks.notify("on_skipped", upload, NOT_A_PHOTO)
            return Row(file.label, "other", reason=NOT_A_PHOTO)
        source = InputState.from_path(file.path, file.name)
        if path := self._find_current_output(source):
            return Row(file.label, "done", str(path), outputs=[str(path)])
        (photo,) = self.gate.protect_sizes(file.path, [None], upload=upload)
        if isinstance(photo, Cleaned):
            row, fingerprint = Row(file.label, "skipped", reason=photo.reason), _SKIPPED
            if not self._is_backfill:
                return row
        else:
            row, fingerprint = Row(file.label, "done"), self._get_fingerprint()
            if self._dry_run:
                row = replace(row, status="pending")
            elif report := photo.report:
                notes = list(report.notes)
                row = replace(row, status="protected", notes=notes, report=serialize_report(report))
        changes = self._output.write(source, photo.data, photo.format, fingerprint)
        return _add_changes(replace(row, format=photo.format), source, changes)

    def _get_fingerprint(self) -> str:
        return self.gate.protector.warm_up().fingerprint

    def _find_current_output(self, source: InputState) -> Path | None:
        path, fingerprint = self._output.find_output(source) or (None, _SKIPPED)
        if path is None or fingerprint == _SKIPPED:
            return None
        if self._redo_outdated and (
            fingerprint != self._get_fingerprint()
            or (self.gate.has_secret and not self._is_sealed(self._output.locate(path)))
        ):
            return None
        return path

    def _is_sealed(self, path: Path) -> bool:
        with path.open("rb") as file:
            format = identify_format(file.read(HEAD_BYTES)) or ""
            return (
                format in WRITABLE_FORMATS and read_seal(file, format, self.gate.keys) is not None
            )


def _may_be_photo(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe would block.
        return False
    with path.open("rb") as file:
        return may_be_image(file, path.name)


def _add_changes(row: Row, source: InputState, changes: FileChanges) -> Row:
    (path,), notes = changes.writes, list(row.notes)
    if source.id[:SOURCE_ID_LENGTH] in path.name:
        notes.append(_NAME_TAKEN if path.name.startswith(source.path.name) else _NAME_SHORTENED)
    outputs, deletes = [str(path)], list(map(str, changes.deletes))
    return replace(
        row, output=str(path), outputs=outputs, notes=notes, writes=outputs, deletes=deletes
    )
