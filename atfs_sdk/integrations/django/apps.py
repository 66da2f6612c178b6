"""The application configuration, which connects models and REST framework to this package."""

from importlib import import_module

from django.apps import AppConfig

from atfs_sdk.integrations.django.field_store import get_protected_fields
from atfs_sdk.integrations.django.lifecycle import connect_signals


class AtfsConfig(AppConfig):
    """Connects the signals of every model that has a protected field."""

    name = "atfs_sdk.integrations.django"
    label = "atfs"

    def ready(self) -> None:
        for model in self.apps.get_models():
            if get_protected_fields(model):
                connect_signals(model)
        if self.apps.is_installed("rest_framework"):
            import_module(f"{self.name}.rest")  # It registers our field with `ModelSerializer`.
