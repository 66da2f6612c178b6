"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from atfs_sdk.base import BaseProtector
from atfs_sdk.extractors import NAMED
from atfs_sdk.keywords import Keywords, get_scalar_type
from atfs_sdk.options import (
    EXTRACTOR_FAMILIES,
    get_parser,
    import_object,
    parse_extractor,
)
from atfs_sdk.protector import Protector

Command = Callable[..., Any]

_EXTRACTOR_HELP = (
    f"{', '.join(NAMED)}, MODULE:OBJECT, or FAMILY=SOURCE with one of "
    f"{', '.join(EXTRACTOR_FAMILIES)}. Add @WEIGHT to weight it. Repeatable. "
    "Default: sface for the identity preset, and otherwise sd and sdxl."
)
_KEYWORDS = {field.name: field for field in fields(Keywords) if field.name != "hooks"}
dry_run = click.option(
    "--dry-run", is_flag=True, help="Print what would be written and deleted, and change nothing."
)
secret = click.option(
    "--secret", envvar="ATFS_SECRET", show_envvar=True, help="Keys the seal on outputs."
)


def make_extractor_option(help_text: str) -> Callable[[Command], Command]:
    """Return the repeatable `-e` option. Its value is None if it is not given."""
    return click.option(
        "-e",
        "--extractor",
        "extractors",
        type=parse_extractor,
        metavar="EXTRACTOR",
        multiple=True,
        callback=lambda _context, _option, values: values or None,
        help=help_text,
    )


def make_keyword_option(name: str) -> Callable[[Command], Command]:
    """Return the option for the `Protector` keyword `name`. Its default is None."""
    if name == "extractors":
        return make_extractor_option(_EXTRACTOR_HELP)
    field, flag = _KEYWORDS[name], name.replace("_", "-")
    value_type, help_text = get_scalar_type(field.type), field.metadata.get("help")
    if value_type is bool:
        flags = f"--{flag}/--no-{flag}" if field.default else f"--{flag}"
        return click.option(flags, is_flag=True, default=None, help=help_text)
    choices = field.metadata.get("choices")
    parser = click.Choice(choices) if choices else get_parser(name, field.type)
    return click.option(
        f"--{flag}",
        type=parser,
        metavar="FRACTION" if value_type is float else None,
        help=help_text,
    )


def drop_none(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def add_protector_options(command: Command) -> Command:
    """Add `Protector`'s keywords as options, and pass the command the `protector` they make."""

    @wraps(command)
    def run_command(protector: str | None, **options: Any) -> Any:
        keywords = drop_none(**{name: options.pop(name) for name in _KEYWORDS})
        if protector and keywords:
            raise click.UsageError(f"With --protector, set {', '.join(keywords)} on that object.")
        instance = import_object(protector) if protector else Protector(**keywords)
        if not isinstance(instance, BaseProtector):
            raise click.UsageError(f"{protector} is not a Protector.")
        return command(protector=instance, **options)

    custom_option = click.option("--protector", metavar="MODULE:OBJECT", help="Your own Protector.")
    decorated: Command = run_command
    for option in reversed([*map(make_keyword_option, _KEYWORDS), custom_option]):
        decorated = option(decorated)
    return decorated
