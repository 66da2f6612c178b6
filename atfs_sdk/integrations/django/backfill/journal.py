"""A table that records unfinished replacements, so that a later run can complete or undo them.

The command creates the table when it first needs it, as Django does its table of migrations. It
is in the row's own database, so an entry changes state in the transaction that updates the row.
"""

from enum import StrEnum

from django.apps.registry import Apps
from django.db import connections, models


class State(StrEnum):
    """The stage of a replacement. The values are stored."""

    WRITING = "writing"  # New files may exist, and the row does not refer to them.
    SWITCHED = "switched"  # The row refers to the new files, and the old ones may exist.
    ABORTED = "aborted"  # The row will never be switched, and new files may exist.
    DISCARDED = "discarded"  # No file exists. The entry reserves its token against a late writer.


class Entry(models.Model):
    """One replacement. `old_name` is empty if only sizes are added to the photo `new_name`."""

    token = models.CharField(primary_key=True, max_length=32)
    field_label = models.CharField(max_length=255)
    state = models.CharField(max_length=16)
    old_name = models.TextField(blank=True)
    new_name = models.TextField()
    original_name = models.CharField(max_length=64, blank=True)

    class Meta:
        apps = Apps()  # Keeps the model out of the site's registry and migrations.
        app_label = "atfs"
        db_table = "atfs_journal_v1"


def has_table(using: str) -> bool:
    return Entry._meta.db_table in connections[using].introspection.table_names()


def create_table(using: str) -> None:
    if not has_table(using):
        with connections[using].schema_editor() as editor:
            editor.create_model(Entry)


def get_entries(using: str) -> models.QuerySet:
    return Entry.objects.using(using)


def change_state(entry: Entry, state: State, using: str) -> bool:
    """Move `entry` to `state`, unless another run has changed it. Returns whether it moved."""
    if get_entries(using).filter(token=entry.token, state=entry.state).update(state=state):
        entry.state = state
        return True
    return False
