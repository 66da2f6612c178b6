"""One row's state as it passes through a backfill."""

from dataclasses import dataclass, field
from enum import StrEnum

from django.db import models

from atfs_sdk.integrations.django.files import OutputFile


class Status(StrEnum):
    """A row's result, as the command prints it."""

    PROTECTED = "protected"
    REDONE = "redone"
    CLEANED = "cleaned"  # A hook skipped it, so only its metadata was removed.
    SIZES_MADE = "sizes made"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    NO_ORIGINAL = "no original"  # It is outdated, and cannot be redone.
    STRONGER = "stronger"  # It is outdated, but redoing it would weaken it.
    SUPERSEDED = "superseded"  # Its row changed while it was being processed.
    RECOVERED = "recovered"  # An interrupted run had left files behind.
    FAILED = "failed"


@dataclass
class Task:
    """A stored photo, and what to do with it.

    Attributes:
        name: The name that the row had when it was read.
        instance: The row, or None for the files of an interrupted run.
        warning: Why the old file stays public although the row no longer refers to it.
        source: The bytes to make outputs from. None if there is nothing to write.
        has_original: `source` is the kept original, not the served file.
        missing_sizes: The labels of declared sizes that are not stored.
        token: Identifies the journal entry, and is part of `new_name`.
        new_name: The name of the replacement, or "" if only sizes are added.
        original_name: The name of the replacement's original, or "" if none is kept.
        columns: The values of the row's dimension columns for the replacement.
        writes, deletes: The files that a dry run would write and delete.
    """

    name: str
    instance: models.Model | None = None
    status: Status = Status.UNCHANGED
    message: str = ""
    warning: str = ""
    source: bytes | None = field(default=None, repr=False)
    has_original: bool = False
    missing_sizes: list[str] = field(default_factory=list)
    format: str = ""
    photo: OutputFile | None = None
    sizes: dict[str, OutputFile] = field(default_factory=dict)
    token: str = ""
    new_name: str = ""
    original_name: str = ""
    columns: dict[str, int] = field(default_factory=dict)
    writes: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)

    @property
    def replaces_photo(self) -> bool:
        return self.status in (Status.PROTECTED, Status.REDONE, Status.CLEANED)

    def stop(self, status: Status, message: str = "") -> None:
        """Give the task its final status, and release its data."""
        self.status, self.message = status, message
        self.source, self.photo, self.sizes = None, None, {}
