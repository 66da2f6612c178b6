"""The `atfs serve` command."""

import os
import secrets
from functools import partial
from pathlib import Path
from typing import Any

import click

from atfs_sdk.cli import options
from atfs_sdk.remote.wire import validate_token

_ARGUMENTS_KEY = "atfs.serve.arguments"


class _ArgumentRecordingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS_KEY] = tuple(args)
        return super().parse_args(ctx, args)


@click.command("serve", cls=_ArgumentRecordingCommand, context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="Any but loopback needs ATFS_TOKEN.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535))
@click.option("--workers", default=1, type=click.IntRange(1), help="Each loads its own models.")
@click.option("--max-in-flight", default=2, type=click.IntRange(1), help="Photos, in each worker.")
@click.option("--max-waiting", default=16, type=click.IntRange(0), help="One more gets a 503.")
@click.option(
    "--profiles",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="ATFS_PROFILES",
    show_envvar=True,
    help="A TOML file with a table of Protector's keywords for each named profile.",
)
@click.option("--log-format", default="text", type=click.Choice(["text", "json"]))
@options.secret
@options.add_protector_options
def command(
    host: str, port: int, workers: int, log_format: str, secret: str | None, **_: Any
) -> None:
    """Serve POST /v1/protect over HTTP, and a page to try it on.

    With the variable ATFS_TOKEN set, every request for work needs it as its bearer token.
    SIGTERM stops the service once the accepted requests are complete.
    """
    from atfs_sdk.integrations.service.server import check_address, serve

    token = validate_token(os.environ.get("ATFS_TOKEN") or None)
    check_address(host, token)
    secret = secret or secrets.token_hex()  # The workers must know each other's seals.
    arguments = click.get_current_context().meta[_ARGUMENTS_KEY]
    serve(partial(_create_app, arguments, token, secret), host, port, workers, log_format)


def _create_app(arguments: tuple[str, ...], token: str | None, secret: str) -> Any:
    """Each worker makes its protector from the command line, since hooks may not pickle."""
    from atfs_sdk.integrations.service import create_app
    from atfs_sdk.integrations.service.profiles import read_profiles

    @options.add_protector_options
    def create(
        protector: Any, profiles: Path | None, max_in_flight: int, max_waiting: int, **_: Any
    ) -> Any:
        return create_app(
            protector,
            profiles=read_profiles(profiles) if profiles else None,
            token=token,
            secret=secret,
            max_in_flight=max_in_flight,
            max_waiting=max_waiting,
        )

    return create(**command.make_context("serve", list(arguments)).params)
