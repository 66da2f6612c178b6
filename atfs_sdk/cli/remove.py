"""The `atfs remove` command."""

import json
from typing import TYPE_CHECKING

import click

from atfs_sdk.cli import options, s3_options
from atfs_sdk.cli.progress import Progress
from atfs_sdk.errors import ProtectionFailed

if TYPE_CHECKING:
    from atfs_sdk.integrations.s3 import S3Handler


@click.command("remove")
@click.argument("uploads", nargs=-1, required=True)
@click.option("-o", "--output", help="s3://bucket/prefix/, as the handler was given it.")
@s3_options.strip_prefix
@click.option("--in-place", is_flag=True, hidden=True)  # so that the error can explain
@options.dry_run
@click.option("--undo", is_flag=True, help="Let the next event or backfill publish it again.")
@click.option("--json", "as_json", is_flag=True, help="Print each outcome as one line of JSON.")
def command(
    uploads: tuple[str, ...],
    output: str | None,
    strip_prefix: str,
    in_place: bool,
    dry_run: bool,
    undo: bool,
    as_json: bool,
) -> None:
    """Take down every output of each upload, given as s3://bucket/key. The upload is kept.

    Exits with 1 if a removal failed, or if an upload never had an output under --output.
    """
    from atfs_sdk.integrations.s3 import S3Handler
    from atfs_sdk.integrations.s3.bucket import split_url
    from atfs_sdk.integrations.s3.handler import NO_REMOVAL_IN_PLACE

    if in_place:
        raise click.UsageError(NO_REMOVAL_IN_PLACE)
    if output is None:
        raise click.UsageError("Specify the outputs' location with --output s3://bucket/prefix/.")
    if undo and (dry_run or as_json):
        raise click.UsageError("--undo cannot be combined with --dry-run or --json.")
    handler = S3Handler(output=output, strip_prefix=strip_prefix)
    locations = {url: split_url(url) for url in uploads}
    failure_count = 0
    with Progress(len(locations)) as progress:
        for url, (bucket, key) in locations.items():
            try:
                if undo:
                    error = None if handler.undo_removal(bucket, key) else "It was not removed."
                else:
                    error = _remove_upload(handler, bucket, key, progress, dry_run, as_json)
                label = "not found"
            except ProtectionFailed as exception:
                label, error = "failed", str(exception)
            if error:
                failure_count += 1
                progress.show_error(label, url, error)
            progress.advance()
    if failure_count:
        raise click.exceptions.Exit(1)


def _remove_upload(
    handler: "S3Handler", bucket: str, key: str, progress: Progress, dry_run: bool, as_json: bool
) -> str | None:
    """Return an error message if the upload never had an output in the handler's location."""
    from atfs_sdk.integrations.s3.mirror import REMOVED

    preview = handler.preview_removal(bucket, key) if dry_run else None
    outcome = preview.outcome if preview else handler.remove(bucket, key)
    if as_json:
        plan = {"writes": preview.writes, "deletes": preview.deletes} if preview else {}
        progress.echo(json.dumps(outcome.as_dict() | plan))
    elif preview:
        progress.show_plan(preview.writes, preview.deletes)
    else:
        for removed_key in outcome.removed_keys:
            progress.echo(f"Removed s3://{outcome.output_bucket}/{removed_key}")
    if outcome.reason == REMOVED:
        return None
    hint = "If it is public, check --output and --strip-prefix."
    if outcome.status == "removed":
        return f"It never had an output in this location, and is now blocked there. {hint}"
    return f"There is no such upload, and no output of it in this location. {hint}"
