"""The value of a `ProtectedImageField`: a photo, with its sizes, original and report."""

import logging
from dataclasses import dataclass
from typing import IO, Any

from django.core.files.base import ContentFile, File
from django.core.files.storage import Storage
from django.db import router
from django.db.models.fields.files import ImageFieldFile

from atfs_sdk.errors import BadImage
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.django import files, names, rendering, stored_files
from atfs_sdk.integrations.django.field_store import FieldStore
from atfs_sdk.integrations.django.internals import ImageFieldFileBase, is_committed
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.gate.inspection import Inspection, inspect_with_keys
from atfs_sdk.report import Report

logger = logging.getLogger("atfs_sdk")


@dataclass(frozen=True)
class SizeFile:
    """One stored size of a photo. `report` is set only on the instance that saved it."""

    storage: Storage
    name: str
    report: Report | None = None

    @property
    def url(self) -> str:
        return str(self.storage.url(self.name))

    def open(self) -> IO[bytes]:
        file: IO[bytes] = self.storage.open(self.name)
        return file


class ProtectedFieldFile(ImageFieldFileBase):
    """An `ImageFieldFile` that protects a photo when it is saved."""

    @property
    def file(self) -> File:
        file = super().file
        if is_committed(self) and getattr(file, "atfs_originals", None) is None:
            stored_files.mark_as_stored(file, self._store.create_gate().originals)
        return file

    @file.setter
    def file(self, file: File) -> None:
        ImageFieldFile.file.fset(self, file)

    @file.deleter
    def file(self) -> None:
        ImageFieldFile.file.fdel(self)

    @property
    def sizes(self) -> dict[str, SizeFile]:
        """Each declared size by its label. Its name follows from the photo's, with no query."""
        size_names = self._store.get_size_names(self.name) if self else {}
        return {
            label: SizeFile(self._store.storage, name, self._reports.get(name))
            for label, name in size_names.items()
        }

    @property
    def report(self) -> Report | None:
        """The report of the protection, on the instance that saved the photo. Otherwise None."""
        return self._reports.get(self.name)

    def original(self) -> ContentFile | None:
        """Return the upload that this photo was made from, if it was kept."""
        if not self:
            return None
        originals = self._store.create_gate().originals
        return stored_files.read_original(originals, self.storage, self.name)

    def has_original(self) -> bool:
        """Whether `original` would return a file. This does not read the original."""
        originals = self._store.create_gate().originals
        if not (self and originals):
            return False
        return originals.find(stored_files.read_file(self.storage, self.name)) is not None

    def inspect(self) -> Inspection | None:
        """Return the stored photo's record, with its seal verified against the site's keys."""
        if not self:
            return None
        with self.storage.open(self.name) as file:
            return inspect_with_keys(file, self._store.create_gate().keys)

    def save(self, name: str, content: Any, save: bool = True) -> None:
        """Protect and store a photo. Every way of saving the field calls this, `Model.save` too."""
        gate, upload = self._store.create_gate(), self.describe_upload(name, content)
        file = files.make_seekable(content, name)
        processor = files.DjangoUploadProcessor(
            gate, self._find_original(gate, file) or file, upload
        )
        with processor.track_save():
            photo, sizes = rendering.render_photo(processor, self.field.sizes)
            name = self.field.generate_filename(self.instance, processor.name)
            name = names.make_unique_name(name, photo.format, self.field.max_length)
            name = self._write_files(name, photo, sizes)
        size_names = self._store.get_size_names(name)
        self.instance.__dict__[self._reports_key] = {name: photo.report} | {
            size_names[label]: size.report for label, size in sizes.items()
        }
        self.mark_committed(name, photo)
        if save:
            self.instance.save()

    def make_sizes(self) -> None:
        """Make the sizes of a stored photo: from its original, if that was kept."""
        if not (self and self.field.sizes):
            return
        store, upload = self._store, self.describe_upload(self.name, None)
        with self.original() or self.storage.open(self.name) as source:
            sizes = rendering.render_sizes(
                store.create_gate(), source, upload, self.name, store.sizes
            )
        for label, name in store.get_size_names(self.name).items():
            stored_files.write_atomically(store.storage, name, sizes[label], names.make_token())

    make_sizes.alters_data = True  # type: ignore[attr-defined]

    def delete(self, save: bool = True) -> None:
        """Delete the photo, its sizes and its original."""
        if self:
            stored_files.delete_files(self._store.storage, self._store.find_size_files(self.name))
            self._store.delete_originals(self.name)
        super().delete(save)

    def describe_upload(self, name: str, content: Any) -> Upload:
        return files.describe_upload(
            content, name, "django.field", instance=self.instance, field=self.field.name
        )

    def measure_upload(self) -> tuple[int | None, int | None]:
        """Use our own readers, because Django would try every Pillow plugin on the upload."""
        self.file = files.make_seekable(self.file, self.name)
        try:
            survey = self._store.create_gate().protector.survey(self.file)
        except BadImage:
            return None, None
        return survey.width, survey.height

    @property
    def _store(self) -> FieldStore:
        return FieldStore(self.field)

    @property
    def _reports_key(self) -> str:
        return f"_atfs_reports_{self.field.attname}"

    @property
    def _reports(self) -> dict[str, Report | None]:
        reports: dict[str, Report | None] = vars(self.instance).get(self._reports_key, {})
        return reports

    def _find_original(self, gate: Gate, content: File) -> ContentFile | None:
        """Return the original if `content` is a stored photo, or a copy of this row's photo."""
        if original := stored_files.find_original_of_copy(content):
            return original
        if gate.originals is None or self.instance.pk is None:
            return None
        rows = self._store.get_rows(
            router.db_for_write(type(self.instance), instance=self.instance)
        )
        name = rows.filter(pk=self.instance.pk).values_list(self.field.attname, flat=True).first()
        storage = self._store.storage
        if not (name and storage.exists(name) and storage.size(name) == content.size):
            return None
        if b"".join(content.chunks()) != stored_files.read_file(storage, name):
            return None
        return stored_files.find_original_of_copy(content, gate.originals)

    def _write_files(
        self, name: str, photo: files.OutputFile, sizes: dict[str, files.OutputFile]
    ) -> str:
        """Store the photo and its sizes, or none of them. Returns the photo's stored name."""
        store = self._store
        try:
            name = str(
                self.field.target_storage.save(name, photo, max_length=self.field.max_length)
            )
            for label, size_name in store.get_size_names(name).items():
                stored_files.save_exactly(store.storage, size_name, sizes[label])
        except Exception:
            logger.exception("Could not store %r for %s.", name, store.label)
            try:
                stored_files.delete_files(
                    store.storage, [name, *store.get_size_names(name).values()]
                )
            except Exception:
                logger.exception("Could not delete the incomplete files of %r.", name)
            raise
        return name
