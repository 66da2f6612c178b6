"""The `ATFS` setting."""

import inspect
from functools import cache
from typing import Any

from django.conf import settings
from django.core.files.storage import storages
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.django.files import current_request
from atfs_sdk.integrations.gate import (
    WEB_MAX_REQUEST_SECONDS,
    Gate,
    GateOptions,
    get_framework_secret,
)
from atfs_sdk.protector import Protector

_PROTECTOR_KEYS = frozenset(inspect.signature(Protector).parameters)


def merge_options(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the `ATFS` options, overridden by those of one field or storage that are not None."""
    return _load_options() | {key: value for key, value in overrides.items() if value is not None}


def create_gate(*, in_request: bool | None = None, **overrides: Any) -> Gate:
    """Create the gate that the settings and `overrides` describe.

    `in_request` limits the work to what fits a web server's timeout. By default it is True while
    our middleware has a request, so a task or command can protect a slower photo.
    """
    options = merge_options(overrides)
    if current_request.get() is not None if in_request is None else in_request:
        options.setdefault("max_request_seconds", WEB_MAX_REQUEST_SECONDS)
    if options.get("originals") is False:
        options["originals"] = None
    if unknown := options.keys() - GateOptions.__optional_keys__ - {"protector"}:
        raise ConfigurationError(f"Unknown atfs options: {sorted(unknown)}.")
    if options.get("secret") is None:
        options["secret"] = get_framework_secret(settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS)
    if isinstance(alias := options.get("originals"), str):
        if alias not in settings.STORAGES:
            raise ConfigurationError(
                f"originals={alias!r} is not an alias in STORAGES. For a directory, pass a Path."
            )
        options["originals"] = storages[alias]
    if getattr(options.get("originals"), "protects_photos", False):
        raise ConfigurationError("originals must not be a ProtectedStorage.")
    return Gate(_import_object(options.pop("protector")), **options)


@cache
def _load_options() -> dict[str, Any]:
    setting = getattr(settings, "ATFS", {})
    if not isinstance(setting, dict):
        raise ConfigurationError("The ATFS setting must be a dict.")
    options = {str(key).lower(): value for key, value in setting.items()}
    keywords = {key: options.pop(key) for key in options.keys() & _PROTECTOR_KEYS}
    if keywords and "protector" in options:
        raise ConfigurationError(f"ATFS gives a PROTECTOR, so set {sorted(keywords)} on that.")
    if isinstance(keywords.get("hooks"), list | tuple):
        keywords["hooks"] = [_import_object(hook) for hook in keywords["hooks"]]
    options["protector"] = _import_object(options.get("protector") or Protector(**keywords))
    return options


def _import_object(value: Any) -> Any:
    """Return `value`, or the object at that dotted path. A class is instantiated."""
    try:
        value = import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ConfigurationError(f"Cannot import {value!r}: {error}") from error
    return value() if isinstance(value, type) else value


@receiver(setting_changed)
def _clear_options(*, setting: str, **_: Any) -> None:
    if setting == "ATFS":
        _load_options.cache_clear()
