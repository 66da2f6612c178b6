"""Model signals that delete a photo's files with its row, and keep stale instances harmless."""

from functools import partial
from typing import Any

from django.db import models, transaction
from django.db.models import signals
from django.dispatch import receiver

from atfs_sdk.integrations.django.field_store import (
    FieldStore,
    get_protected_fields,
    is_protected_image_field,
)
from atfs_sdk.integrations.django.files import add_hook_context
from atfs_sdk.integrations.django.internals import is_committed
from atfs_sdk.integrations.django.references import find_references
from atfs_sdk.integrations.django.stored_files import is_protected_storage


def connect_signals(model: type[models.Model]) -> None:
    """Connect the signals of one model. A proxy or a child model sends its own."""
    signals.post_init.connect(_record_loaded_names, model)
    signals.pre_save.connect(_before_save, model)
    signals.post_save.connect(_after_save, model)
    signals.pre_delete.connect(_before_delete, model)


@receiver(signals.class_prepared)
def _connect_new_model(sender: type[models.Model], **_: Any) -> None:
    """Connect without creating the lazy default storage, which `AtfsConfig.ready` inspects.

    A migration's historical model lacks the field's options, and must not delete files.
    """
    if sender.__module__ != "__fake__" and any(
        is_protected_image_field(field) or is_protected_storage(type(getattr(field, "storage", 0)))
        for field in sender._meta.fields
    ):
        connect_signals(sender)


def get_dimension_field_names(field: models.FileField) -> list[str]:
    return [name for key in ("width_field", "height_field") if (name := getattr(field, key, None))]


def copy_loaded_name(source: models.Model, target: models.Model, field: models.FileField) -> None:
    """Follow `refresh_from_db`, which assigns the file of a newer instance of the same row."""
    key = _get_loaded_key(field)
    if key in vars(source) and not source._state.adding and source == target:
        vars(target)[key] = vars(source)[key]


def is_unchanged(instance: models.Model, field: models.FileField, value: Any) -> bool:
    """Whether a save is in progress, and `value` is the photo that the instance was loaded with."""
    unchanged_name = vars(instance).get(_get_unchanged_key(field))
    if not isinstance(value, str):
        value = None if value and not is_committed(value) else value.name or ""
    return unchanged_name is not None and value == unchanged_name


def record_previous_name(instance: models.Model, field: models.FileField) -> None:
    """Read the row again during a save, so that the photo it has now is cleaned up as well."""
    using, previous_names = vars(instance).get(_get_previous_key(field), (None, set()))
    if using and (row := _read_row(instance, field, using)):
        previous_names.add(row[field.attname])


def _get_loaded_key(field: models.FileField) -> str:
    return f"_atfs_loaded_{field.attname}"


def _get_unchanged_key(field: models.FileField) -> str:
    return f"_atfs_unchanged_{field.attname}"


def _get_previous_key(field: models.FileField) -> str:
    return f"_atfs_previous_{field.attname}"


def _record_loaded_name(instance: models.Model, field: models.FileField) -> None:
    if field.attname in vars(instance):
        value = vars(instance)[field.attname]
        name = value if isinstance(value, str) else getattr(value, "name", None)
        pk = vars(instance).get(instance._meta.pk.attname)
        vars(instance)[_get_loaded_key(field)] = (pk, name or "")


def _record_loaded_names(instance: models.Model, **_: Any) -> None:
    for field in get_protected_fields(type(instance)):
        _record_loaded_name(instance, field)


def _get_saved_fields(
    instance: models.Model, update_fields: frozenset[str] | None
) -> list[models.FileField]:
    fields = get_protected_fields(type(instance))
    return [field for field in fields if update_fields is None or field.name in update_fields]


def _read_row(instance: models.Model, field: models.FileField, using: str) -> dict[str, Any] | None:
    """Return the photo's name and dimensions as the database has them now."""
    rows = FieldStore(field).get_rows(using).filter(pk=instance.pk)
    row: dict[str, Any] | None = rows.values(
        field.attname, *get_dimension_field_names(field)
    ).first()
    return row


def _before_save(
    instance: models.Model, using: str, raw: bool, update_fields: frozenset[str] | None, **_: Any
) -> None:
    for field in _get_saved_fields(instance, update_fields):
        file = getattr(instance, field.attname)
        is_new_upload = file and not is_committed(file)
        if is_new_upload and is_protected_storage(field.storage):  # A storage gets only the file.
            add_hook_context(file.file, instance=instance, field=field.name)
        row = None if raw or instance.pk is None else _read_row(instance, field, using)
        stored_name = row[field.attname] or "" if row else ""
        current = (vars(instance).get(instance._meta.pk.attname), file.name or "")
        unchanged = (
            row is not None
            and not is_new_upload
            and not instance._state.adding
            and instance._state.db == using
            and vars(instance).get(_get_loaded_key(field)) == current
        )
        if row and unchanged and stored_name != current[1]:
            vars(instance).update(row)  # The photo was replaced after this instance was loaded.
        vars(instance)[_get_unchanged_key(field)] = stored_name if unchanged else None
        vars(instance)[_get_previous_key(field)] = (using, {stored_name})


def _after_save(
    instance: models.Model, using: str, raw: bool, update_fields: frozenset[str] | None, **_: Any
) -> None:
    for field in _get_saved_fields(instance, update_fields):
        previous_names = vars(instance).pop(_get_previous_key(field), (using, set()))[1]
        file = getattr(instance, field.attname)
        unchanged = is_unchanged(instance, field, file)
        vars(instance).pop(_get_unchanged_key(field), None)
        _record_loaded_name(instance, field)
        if raw or unchanged:
            continue
        for name in previous_names - {file.name, "", None}:
            _clean_up_on_commit(field, name, using)
        _update_dimension_columns(instance, field, using, update_fields)


def _update_dimension_columns(
    instance: models.Model,
    field: models.FileField,
    using: str,
    update_fields: frozenset[str] | None,
) -> None:
    """Write the dimension columns that Django read before the photo was resized, or omitted."""
    fields = field.model._meta.fields
    earlier_names = {other.name for other in fields[: fields.index(field)]}
    values = {
        name: getattr(instance, name)
        for name in get_dimension_field_names(field)
        if name in earlier_names or (update_fields is not None and name not in update_fields)
    }
    if values:
        FieldStore(field).get_rows(using).filter(pk=instance.pk).update(**values)


def _before_delete(instance: models.Model, using: str, **_: Any) -> None:
    for field in get_protected_fields(type(instance)):
        if (row := _read_row(instance, field, using)) and row[field.attname]:
            _clean_up_on_commit(field, row[field.attname], using)


def _clean_up_on_commit(field: models.FileField, name: str, using: str) -> None:
    store = FieldStore(field)
    if store.deletes_served_files or store.deletes_originals:
        transaction.on_commit(partial(_clean_up_if_unused, store, name, using), using)


def _clean_up_if_unused(store: FieldStore, name: str, using: str) -> None:
    if not find_references(store.field, [name], using):
        store.clean_up(name)
