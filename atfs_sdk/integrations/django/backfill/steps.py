"""The steps for one row that use only storages and the protector, and so can run in any thread."""

import io
import sys
from dataclasses import dataclass
from typing import IO

from django.core.files.base import ContentFile
from django.core.files.storage import Storage

from atfs_sdk.errors import Skipped
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.django import names, rendering, stored_files
from atfs_sdk.integrations.django.backfill.journal import Entry
from atfs_sdk.integrations.django.backfill.task import Status, Task
from atfs_sdk.integrations.django.field_store import FieldStore, is_protected_image_field
from atfs_sdk.integrations.django.files import DjangoUploadProcessor
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.gate.inspection import inspect_with_keys
from atfs_sdk.integrations.gate.sniffing import reject_wrapped_image
from atfs_sdk.integrations.originals import DirectoryStore, Originals, compute_original_name
from atfs_sdk.integrations.seals.signing import has_serial, read_seal
from atfs_sdk.photos.formats import identify_format, may_be_image
from atfs_sdk.report import Setup

ORIGINAL_PREFIX = "originals:"  # marks a name in the store of originals, in a dry run's lists


class _NullStore:
    """Makes the gate give every output a new serial, while `Steps.write` stores the original."""

    def exists(self, name: str) -> bool:
        return True

    def save(self, name: str, content: IO[bytes]) -> None:
        pass

    def delete(self, name: str) -> None:
        pass


@dataclass(frozen=True)
class Steps:
    """`setup` is the protector's if outdated photos are to be redone, and otherwise None."""

    store: FieldStore
    gate: Gate
    originals: Originals | None
    setup: Setup | None
    allow_downgrade: bool

    @classmethod
    def create(
        cls, store: FieldStore, *, outdated: bool, allow_downgrade: bool, worker_count: int
    ) -> "Steps":
        gate = store.create_gate(
            max_in_flight=worker_count, max_waiting=worker_count, max_request_seconds=sys.maxsize
        )
        originals, gate.originals = gate.originals, gate.originals and Originals(_NullStore())
        setup = gate.protector.warm_up() if outdated else None
        return cls(store, gate, originals, setup, allow_downgrade)

    def inspect(self, task: Task) -> None:
        """Decide from the stored files what the row needs, and load its source."""
        if task.name == self.store.field.get_default():
            return task.stop(Status.SKIPPED, "It is the field's default file.")
        with self.store.storage.open(task.name) as file:
            if not (is_protected_image_field(self.store.field) or may_be_image(file, task.name)):
                reject_wrapped_image(file)
                return task.stop(Status.SKIPPED, "It is not a photo.")
            data = self.gate.protector.limits.read(file)
        task.missing_sizes = [
            label
            for label, name in self.store.get_size_names(task.name).items()
            if not self.store.storage.exists(name)
        ]
        inspection = inspect_with_keys(io.BytesIO(data), self.gate.keys)
        if inspection is None or not inspection.sealed:  # An unsigned record excuses nothing.
            task.status = Status.PROTECTED
        elif self.setup and self.setup.fingerprint != inspection.fingerprint:
            task.status = Status.REDONE
        elif task.missing_sizes:
            task.status = Status.SIZES_MADE
        else:
            return None
        original = self.originals and self.originals.read(data)
        task.source, task.has_original = original or data, bool(original)
        if task.status == Status.REDONE and self._is_sealed(task.source):
            self._retain_photo(task, Status.NO_ORIGINAL, "It is outdated, but has no original.")
        elif task.status == Status.REDONE and not self.allow_downgrade and self._is_stronger(data):
            message = "It has a larger epsilon or gradient steps. See --allow-downgrade."
            self._retain_photo(task, Status.STRONGER, message)
        return None

    def apply_hooks(self, task: Task) -> None:
        """Apply an opt-out. It never removes protection that a photo already has."""
        try:
            self.gate.protector.hooks.approve(self._describe_upload(task))
        except Skipped as skip:
            is_cleaned = task.has_original or names.has_token(task.name)
            if task.status == Status.PROTECTED and not is_cleaned:
                task.status, task.message = Status.CLEANED, skip.reason
            elif task.replaces_photo:
                status = Status.SIZES_MADE if task.missing_sizes else Status.SKIPPED
                self._retain_photo(task, status, skip.reason)

    def predict_format(self, task: Task) -> None:
        """Decode the source as `render` would, without protecting it."""
        assert task.source is not None
        upload = self._describe_upload(task)
        task.format = self.gate.protector.clean_file(task.source, upload=upload).format

    def render(self, task: Task) -> None:
        """Make the outputs in memory."""
        upload, source = self._describe_upload(task), ContentFile(task.source)
        if not task.replaces_photo:
            sizes = {label: self.store.sizes[label] for label in task.missing_sizes}
            task.sizes = rendering.render_sizes(self.gate, source, upload, task.name, sizes)
            return
        processor = DjangoUploadProcessor(self.gate, source, upload)
        with processor.track_save():
            task.photo, task.sizes = rendering.render_photo(processor, self.store.sizes)
        data, task.format = task.photo.read(), task.photo.format
        if task.photo.report is None and not self._is_sealed(data):  # A hook skipped it.
            if task.status == Status.REDONE:
                return task.stop(Status.SKIPPED, "A hook skipped it.")
            task.status = Status.CLEANED
        task.original_name = compute_original_name(data) if self.originals else ""
        for dimension in ("width", "height"):
            if column := getattr(self.store.field, f"{dimension}_field", None):
                task.columns[column] = getattr(self.gate.protector.survey(data), dimension)

    def write(self, task: Task) -> None:
        """Store the outputs and the original. No row refers to a replacement yet."""
        files = {
            name: task.sizes[label]
            for label, name in self.store.get_size_names(task.new_name or task.name).items()
            if label in task.sizes
        }
        if task.photo:
            files[task.new_name] = task.photo
        for name, file in files.items():
            file.seek(0)
            stored_files.write_atomically(self.store.storage, name, file, task.token)
        if self.originals and task.original_name:
            store, original = self.originals.store, ContentFile(task.source)
            if isinstance(store, Storage):
                stored_files.write_atomically(store, task.original_name, original, task.token)
            else:
                store.save(task.original_name, original)

    def list_writes(self, task: Task) -> list[str]:
        if not task.new_name:
            size_names = self.store.get_size_names(task.name)
            return [size_names[label] for label in task.missing_sizes]
        original = [f"{ORIGINAL_PREFIX}(for {task.new_name})"] if self.originals else []
        return [task.new_name, *self.store.get_size_names(task.new_name).values(), *original]

    def list_photo_files(self, name: str) -> list[str]:
        """Return the files that `FieldStore.delete_photo` would delete."""
        storage = self.store.storage
        files = list(filter(storage.exists, [name, *self.store.find_size_files(name)]))
        if self.originals and name in files:
            data = stored_files.read_file(storage, name)
            if has_serial(data) and (original := self.originals.find(data)):
                files.append(ORIGINAL_PREFIX + original)
        return files

    def list_incomplete_files(self, entry: Entry) -> list[str]:
        """Return the stored files of an entry whose row was never switched."""
        outputs = [entry.new_name, *self.store.find_size_files(entry.new_name)]
        partials = [stored_files.get_partial_name(name, entry.token) for name in outputs]
        candidates = [*partials, *outputs] if entry.old_name else partials
        files = list(filter(self.store.storage.exists, dict.fromkeys(candidates)))
        if self.originals and (name := entry.original_name):
            store = self.originals.store
            partial = (
                store.get_partial_name(name)
                if isinstance(store, DirectoryStore)
                else stored_files.get_partial_name(name, entry.token)
            )
            files += [ORIGINAL_PREFIX + name for name in filter(store.exists, [partial, name])]
        return files

    def delete_incomplete_files(self, entry: Entry) -> None:
        for name in self.list_incomplete_files(entry):
            if self.originals and name.startswith(ORIGINAL_PREFIX):
                self.originals.store.delete(name.removeprefix(ORIGINAL_PREFIX))
            else:
                self.store.storage.delete(name)

    def _retain_photo(self, task: Task, status: Status, message: str) -> None:
        """Leave the served photo as it is, and only add any missing sizes."""
        task.status, task.message = status, message
        if not task.missing_sizes:
            task.stop(status, message)

    def _is_stronger(self, data: bytes) -> bool:
        """Catch a run on a machine where `auto` chose a weaker preset than the site's servers."""
        terms = read_seal(io.BytesIO(data), identify_format(data) or "", self.gate.keys)
        assert terms is not None and self.setup is not None
        return terms.levels > self.setup.levels or (terms.steps > 0 and self.setup.steps == 0)

    def _is_sealed(self, data: bytes) -> bool:
        inspection = inspect_with_keys(io.BytesIO(data), self.gate.keys)
        return inspection is not None and inspection.sealed

    def _describe_upload(self, task: Task) -> Upload:
        context = {"instance": task.instance, "field": self.store.field.name, "backfill": True}
        return Upload(task.name, "django.field", context)
