"""Named sets of `Protector` keywords, which the operator defines and a request selects."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.service.parameters import Overrides
from atfs_sdk.keywords import Keywords
from atfs_sdk.options import get_parser
from atfs_sdk.photos.limits import Limits
from atfs_sdk.protector import Protector

ProfileKeywords = Mapping[str, Mapping[str, Any]]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Profiles:
    """The default protector, and a copy of it with each profile's keywords."""

    def __init__(self, default: Protector, profiles: ProfileKeywords) -> None:
        self.default, self.names = default, tuple(profiles)
        self._protectors: dict[str | None, Protector] = {None: default}
        for name, keywords in profiles.items():
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise ConfigurationError(f"The profile name {name!r} must match {_NAME.pattern}.")
            if not isinstance(keywords, Mapping):
                raise ConfigurationError(f"Profile {name!r} must map keywords to their values.")
            try:
                self._protectors[name] = default.replace(**keywords)
            except ConfigurationError as error:
                raise ConfigurationError(f"Profile {name!r}: {error}") from error
        # A form can name its profile after its file, so the body has the highest limit of all.
        self.limits = Limits(max_bytes=max(p.limits.max_bytes for p in self._protectors.values()))
        self._get_with_levels = cache(
            lambda name, levels: self._protectors[name].replace(epsilon=levels / 255)
        )

    def warm_up(self) -> None:
        for protector in self._protectors.values():
            protector.warm_up()

    def get_protector(self, overrides: Overrides) -> Protector:
        """Return the protector for a request, or raise status 400 for a wrong parameter."""
        if (protector := self._protectors.get(overrides.profile)) is None:
            message = f"profile must be one of {list(self.names)}, not {overrides.profile!r}."
            raise HTTPException(400, message)
        if protector.max_side and (overrides.max_side or 0) > protector.max_side:
            raise HTTPException(400, f"max_side must be at most {protector.max_side}.")
        keywords: dict[str, Any] = {
            "output_format": overrides.format,
            "quality": overrides.quality,
            "max_side": overrides.max_side,
        }
        try:
            if overrides.levels not in (None, protector.levels):
                protector = self._get_with_levels(overrides.profile, overrides.levels)
            return protector.replace(**{k: v for k, v in keywords.items() if v is not None})
        except ConfigurationError as error:
            raise HTTPException(400, str(error)) from error


def read_profiles(path: Path) -> ProfileKeywords:
    """Read a TOML file with a table for each profile. Text is parsed as command options are."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return {name: _parse_table(name, table) for name, table in tables.items()}
    except (ConfigurationError, OSError, ValueError) as error:
        raise ConfigurationError(f"Cannot read the profiles in {path}: {error}") from error


def _parse_table(name: str, table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{name} is outside any [profile] table.")
    parsers = {field.name: get_parser(field.name, field.type) for field in fields(Keywords)}
    keywords = {}
    for key, value in table.items():
        keyword = key.replace("-", "_")
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        parser = parsers.get(keyword)
        keywords[keyword] = parser(text) if parser and isinstance(text, str) else value
    return keywords
