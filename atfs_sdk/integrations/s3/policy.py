"""The handler's options for outputs and uploads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.s3.bucket import Location
from atfs_sdk.photos.sizes import Size
from atfs_sdk.settings import validate_flag

_OUTPUT_ONLY_OPTIONS = (
    "sizes",
    "strip_prefix",
    "copy_other_files",
    "delete_originals",
    "follow_deletes",
    "redo_outdated",
    "copy_metadata",
    "copy_tags",
)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`output` is None to replace in place. `S3Handler` describes the rest."""

    output: Location | None
    sizes: Sequence[Size | None] | None = None
    strip_prefix: str = ""
    copy_other_files: bool = False
    delete_originals: bool = False
    follow_deletes: bool = False
    purge_versions: bool = False
    redo_outdated: bool = False
    allow_downgrade: bool = False
    copy_metadata: tuple[str, ...] = ()
    copy_tags: tuple[str, ...] = ()
    originals: Location | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool:
                validate_flag(field.name, value)
            if (
                self.output is None
                and field.name in _OUTPUT_ONLY_OPTIONS
                and value != field.default
            ):
                raise ConfigurationError(f"{field.name} needs an output, and cannot be in_place.")
        if not isinstance(self.strip_prefix, str):
            raise ConfigurationError(f"strip_prefix must be text, not {self.strip_prefix!r}.")
        if self.originals and self.output:
            raise ConfigurationError("originals needs in_place. With an output, uploads stay.")
        if self.allow_downgrade and not self.redo_outdated:
            raise ConfigurationError("allow_downgrade needs redo_outdated.")
        if self.purge_versions and self.output and not self.delete_originals:
            raise ConfigurationError("purge_versions needs in_place or delete_originals.")
        if self.follow_deletes and self.delete_originals:
            raise ConfigurationError(
                "follow_deletes cannot be combined with delete_originals: deleting each upload "
                "would take its outputs down."
            )


def validate_names(parameter: str, names: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(names, list | tuple | set) or not all(
        isinstance(name, str) for name in names
    ):
        raise ConfigurationError(f'{parameter} must be a list such as ["album"], not {names!r}.')
    return tuple(names)
