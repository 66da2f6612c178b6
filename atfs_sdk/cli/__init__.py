"""The `atfs` command. Each subcommand has a file."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click

from atfs_sdk.errors import AtfsError

_NAMES = (
    "backfill",
    "doctor",
    "download",
    "export",
    "inspect",
    "protect",
    "remove",
    "serve",
    "train",
    "verify",
    "worker",
)


class _Failure(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Imports only the subcommand that is run, so that each starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _NAMES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (AtfsError, OSError) as error:
            raise _Failure(str(error)) from error


def _skip_final_collection() -> None:
    """Collecting every module at exit would only delay it.

    Triton, which diffusers imports, reports each of its uncollected objects as a leak on stderr.
    """
    if "triton" not in sys.modules:
        gc.freeze()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="atfs-sdk")
def main() -> None:
    """Protect photos against generative editing."""
    atexit.register(_skip_final_collection)
