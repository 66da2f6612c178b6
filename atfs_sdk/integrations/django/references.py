"""Finding the rows that refer to a stored file, in any model."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from django.apps import apps
from django.db import connections, models, router

from atfs_sdk.integrations.django.stored_files import get_storage_identity


class Reference(NamedTuple):
    """A row's field that holds a name. `pk` is None if the name is the field's default."""

    field: models.FileField
    pk: Any


def find_references(
    field: models.FileField, names: Collection[str], using: str
) -> dict[str, list[Reference]]:
    """Return the references to each of `names` in the storage of `field`, omitting unused names."""
    references = defaultdict(list)
    for other, alias in _find_fields_on_storage(field, using):
        if (default := other.get_default()) and str(default) in names:
            references[str(default)].append(Reference(other, None))
        rows = other.model._base_manager.using(alias).filter(**{f"{other.attname}__in": names})
        for pk, name in rows.order_by().values_list("pk", other.attname):
            references[name].append(Reference(other, pk))
    return dict(references)


def _find_fields_on_storage(
    field: models.FileField, using: str
) -> Iterator[tuple[models.FileField, str]]:
    """Yield each file field on the same storage, with each database that has its table."""
    yield field, using
    identity = get_storage_identity(field.storage)
    table_names: dict[str, list[str]] = {}
    for model in apps.get_models():
        for other in model._meta.local_concrete_fields:
            if not isinstance(other, models.FileField):
                continue
            if get_storage_identity(other.storage) != identity:
                continue
            for alias in {using, router.db_for_write(model)} - (
                {using} if other is field else set()
            ):
                introspection = connections[alias].introspection
                if alias not in table_names:
                    table_names[alias] = introspection.table_names(include_views=True)
                if introspection.identifier_converter(model._meta.db_table) in table_names[alias]:
                    yield other, alias
